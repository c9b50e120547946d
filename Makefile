PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
PARALLEL ?= --numprocesses=2 --dist=loadfile

.PHONY: demo test test-full lint generated install install-dev

demo: install
	$(BIN)/yolotf demo

test: install-dev
	$(BIN)/pytest $(PARALLEL) -m "not slow"

test-full: install-dev
	$(BIN)/pytest $(PARALLEL)

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

generated: install-dev
	$(BIN)/yolotf configure reference > docs/reference.md
	$(BIN)/yolotf configure stub > yolo/api/__init__.pyi
	$(BIN)/ruff format --quiet yolo/api/__init__.pyi

install: $(VENV)/.installed

install-dev: $(VENV)/.installed-dev

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: setup.cfg pyproject.toml | $(BIN)/python
	@echo "Installing yolotf and TensorFlow in $(VENV). This takes a minute or two."
	$(BIN)/python -m pip install --quiet --editable ".[onnx,opencv]"
	@touch $@

$(VENV)/.installed-dev: setup.cfg pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	@touch $(VENV)/.installed $@
