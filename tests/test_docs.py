import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import yolo
from benchmarks.run import BenchmarkSettings
from tests.helpers import ROOT, TINY_CFG, user_environment
from yolo import api
from yolo.config.flags import parse_flags
from yolo.config.resolving import flat_options
from yolo.config.settings import COMMANDS, SHORT_NAMES, ConfigureSettings, TrainSettings

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
RUNTIMES = ROOT / "docs/runtimes.md"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def prose(page):
    return re.sub("(?s)```.*?```", "", page.read_text())


EXAMPLES = {f"{page.stem}-{number}": text for page in PAGES for number, text in enumerate(blocks(page, "python"))}


@pytest.fixture
def project(trained, exported, shapes_folder, tmp_path):
    shutil.copytree(trained[0], tmp_path / "runs/mine")
    shutil.copytree(exported, tmp_path / "runs/mine/export")
    shutil.copy(shapes_folder / "JPEGImages/val/val_0001.jpg", tmp_path / "photo.jpg")
    return tmp_path


TRAINING_EXAMPLES = {name: EXAMPLES.pop(name) for name in list(EXAMPLES) if "api.train(" in EXAMPLES[name]}


@pytest.mark.parametrize("name", TRAINING_EXAMPLES)
def test_python_examples_that_train(name, shapes_folder, shapes_records, tmp_path, monkeypatch, capsys):
    """As written, but with a tiny network, short runs and fewer trials."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    shutil.copytree(shapes_records, "tfrecords/mine")
    shutil.copy(shapes_folder / "JPEGImages/val/val_0001.jpg", "photo.jpg")
    Path("my_images").symlink_to(shapes_folder)
    Path("net.cfg").write_text(TINY_CFG)
    train, runs = api.train, []

    def train_briefly(**settings):
        runs.append(train(**settings | {"model": "net.cfg", "steps": 60, "time": None}))
        return runs[-1]

    monkeypatch.setattr(api, "train", train_briefly)
    exec(TRAINING_EXAMPLES[name].replace("n_trials=10", "n_trials=2"), {})
    best = max(metrics.ap for run in runs for metrics in run.history)
    if "mlflow" in TRAINING_EXAMPLES[name]:
        assert Path("mlflow.db").exists()  # The example compares what was logged with the run.
    else:
        assert float(capsys.readouterr().out.split()[-1]) == pytest.approx(best, abs=1e-4)
    if name.startswith("README"):
        assert Image.open("found.jpg").size == Image.open("photo.jpg").size


@pytest.mark.parametrize("name", EXAMPLES)
def test_python_examples_run(project, name):
    result = subprocess.run([sys.executable, "-c", EXAMPLES[name]], cwd=project, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert re.search(r"\d", result.stdout)
    if name.startswith(RUNTIMES.stem):
        # Each runtime decodes and resizes in its own way, so a score near the examples' 0.25 may fall on either side.
        detector = yolo.load(project / "runs/mine/export")
        (found,) = detector.detect(project / "photo.jpg", 0.2)
        # Some examples print only each box's best class.
        _, best = np.unique(found.boxes, axis=0, return_index=True)
        clear, possible = {found.names[row] for row in best if found.scores[row] > 0.3}, set(found.names)
        assert clear and clear <= {line.split()[0] for line in result.stdout.splitlines()} <= possible
        assert not re.search(r"(import|from) yolo", EXAMPLES[name])


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("g++"), reason="it needs Linux and g++")
def test_the_cpp_program_finds_the_best_box(project):
    detector = yolo.load(project / "runs/mine/export")
    (project / "best_box.cpp").write_text(*blocks(RUNTIMES, "cpp"))
    (project / "photo.rgb").write_bytes(detector.prepare(project / "photo.jpg").pixels.tobytes())
    environment = user_environment() | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    result = subprocess.run(
        ["sh", "-ec", *blocks(RUNTIMES, "sh")], cwd=project, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    label, score, *box = map(float, result.stdout.split())
    (expected,), size = detector.detect(project / "photo.jpg"), Image.open(project / "photo.jpg").size
    assert (label, score) == (expected.labels[0], pytest.approx(expected.scores[0], abs=1e-4))
    np.testing.assert_allclose(np.clip(box, 0, 1) * (size * 2), expected.boxes[0], atol=0.01)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", prose(target))
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_readme_lists_every_page():
    assert [
        page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in prose(ROOT / "README.md")
    ] == []


@pytest.mark.parametrize("page", [page for page in PAGES if page.name != "CHANGELOG.md"], ids=lambda page: page.name)
def test_the_flags_in_the_text_exist(page):
    classes = [*COMMANDS.values(), ConfigureSettings, BenchmarkSettings]
    known = {name for cls in classes for name, _ in flat_options(cls)} | {*SHORT_NAMES, "help", "flagfile", "config"}
    known |= {name.partition(".")[0] for name in known} | {"components", "logdir"}  # The last is TensorBoard's.
    text = re.sub(r"(?m)^\|[^|]*", "", prose(page)) if page.name == "migrating.md" else prose(page)
    named = re.findall(r"(?<=[` ])--((?:augment\.|blob\.)?\w+)", text)
    assert [name for name in named if name not in known and name.removeprefix("no") not in known] == []


def test_the_settings_page_says_one_thing_twice(tmp_path):
    page = ROOT / "docs/settings.md"
    (tmp_path / "run.yaml").write_text(*blocks(page, "yaml"))
    flags = blocks(page, "sh")[0].replace("\\\n", "").splitlines()[0].split()[2:]
    assert parse_flags(TrainSettings, flags) == parse_flags(TrainSettings, [f"--config={tmp_path / 'run.yaml'}"])
