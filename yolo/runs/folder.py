"""The files of a run folder, and which of its checkpoints is the best."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any

from pydantic import BaseModel, FiniteFloat, ValidationError

from yolo.support.errors import YoloError
from yolo.support.files import PARTIAL_SUFFIX, format_json, move, read_json, read_text
from yolo.support.ownership import Ledger
from yolo.support.storage import Location

FORMAT_VERSION = 1
CHECKPOINT_NAME = re.compile(r"model\.ckpt-(\d+)(\.meta|\.index|\.data-\d+-of-\d+)?")
_STEP_FILE = re.compile(
    r"(?:(?:model|subset)\.ckpt-(0|[1-9]\d*)\.(?:meta|index|data-00000-of-00001)|model-(0|[1-9]\d*)\.weights)"
)
_HOLE = bytes(4096)  # What a lost block of a disk reads as. Trained weights have no such run of zeros.


class RunInfo(BaseModel):
    """run.json"""

    format_version: int = FORMAT_VERSION
    records_sha256: str  # Of the training split.
    weights_sha256: str | None  # Of the file that it started from.
    picks_best: bool  # Whether the validation scores may choose a model. If not, the best is the last.
    pinned_steps: list[int] = []  # Those that --keep_every_hours keeps for good.
    time_seconds: FiniteFloat | None = None  # The --time that its steps were fitted to.
    # These are absent up to 0.3.0.
    classes: list[str] | None = None  # As trained, whatever labels.txt now calls them.
    val_split: str | None = None
    most_boxes: tuple[int, int] | None = None  # In one training image: of one class, and of all.


class _Metrics(BaseModel):
    """What is read back from a line of metrics.jsonl."""

    step: int
    ap50: FiniteFloat | None
    ap50_per_class: dict[str, FiniteFloat | None]
    ap: FiniteFloat | None = None
    ap_per_class: dict[str, FiniteFloat | None] = {}


def ranking_scores(rows: Sequence[Mapping[str, Any]]) -> list[float | None]:
    """Each row's mAP50-95. A run whose first rows have only AP50 is ranked by that to its end."""
    key = "ap" if all("ap" in row for row in rows) else "ap50"
    return [row[key] for row in rows]


def best_step(rows: Sequence[Mapping[str, Any]], steps: Iterable[int]) -> int:
    """Of these steps, the one with the highest score in the rows. The later wins a tie, or if there is no score."""
    scores = {row["step"]: score for row, score in zip(rows, ranking_scores(rows), strict=True) if score is not None}
    return max(steps, key=lambda step: (scores.get(step, -1), step))


@dataclass(frozen=True)
class RunFolder:
    path: Location

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.path, "train")

    @property
    def training_images(self) -> Location:
        return self.path / "training_images.bin"

    @property
    def pointer(self) -> Location:
        """Saver's list of the checkpoints."""
        return self.backup / "checkpoint"

    @property
    def info_file(self) -> Location:
        return self.path / "run.json"

    @property
    def cfg(self) -> Location:
        return self.path / "model.cfg"

    @property
    def labels(self) -> Location:
        return self.path / "labels.txt"

    @property
    def settings(self) -> Location:
        return self.path / "settings.flags"

    @property
    def metrics_file(self) -> Location:
        return self.path / "metrics.jsonl"

    @property
    def findings(self) -> Location:
        return self.path / "findings.json"

    @property
    def report(self) -> Location:
        return self.path / "report.html"

    @property
    def damaged(self) -> Location:
        return self.backup / "damaged"

    @property
    def backup(self) -> Location:
        return self.path / "backup"

    @property
    def binaries(self) -> Location:
        return self.path / "binaries"

    def checkpoint(self, step: int) -> Location:
        """The prefix of a step's Saver files."""
        return self.backup / f"model.ckpt-{step}"

    def weights(self, step: int) -> Location:
        return self.binaries / f"model-{step}.weights"

    def info(self) -> RunInfo:
        try:
            info = RunInfo.model_validate(read_json(self.info_file, "the run's description"))
        except ValidationError:
            raise YoloError(f"{self.info_file}: this does not describe a yolotf run. Use another folder.") from None
        if info.format_version > FORMAT_VERSION:
            raise YoloError(f"{self.info_file}: this run has format {info.format_version}. Upgrade yolotf to open it.")
        return info

    def write_info(self, info: RunInfo) -> None:
        self.ledger.write(self.info_file, format_json(info.model_dump()))

    def trained_classes(self) -> list[str] | None:
        """In the order of the head's rows. Up to 0.3.0, only the metrics have it."""
        if classes := self.info().classes:
            return classes
        with suppress(YoloError):
            return next((list(row["ap50_per_class"]) for row in self.metrics() if row["ap50_per_class"]), None)
        return None

    def is_damaged(self, weights: Location) -> bool:
        """For one of its .weights files."""
        return self.ledger.has_changed(weights) if self.ledger.lists(weights) else _HOLE in weights.read_bytes()

    def checkpoint_steps(self) -> list[int]:
        """The steps that have a whole checkpoint, in order. Its index is the last file to be written."""
        return _steps(self.backup.glob("model.ckpt-*.index"))

    def saved_steps(self) -> list[int]:
        """The steps that have a checkpoint or a .weights file: either is enough to detect with."""
        return sorted({*self.checkpoint_steps(), *_steps(self.binaries.glob("model-*.weights"))})

    def metrics(self) -> list[dict[str, Any]]:
        text = read_text(self.metrics_file, "the run's metrics") if self.metrics_file.exists() else ""
        lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
        for number, line in lines:
            try:
                _Metrics.model_validate_json(line, strict=True)
            except ValidationError:
                raise YoloError(f"{self.metrics_file}:{number}: this line is damaged. Mend or remove it.") from None
        return [json.loads(line) for _, line in lines]

    def write_metrics(self, rows: Sequence[dict[str, Any]]) -> None:
        self.ledger.write(self.metrics_file, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))

    def best_step(self, steps: Sequence[int]) -> int:
        return best_step(self.metrics() if self.info().picks_best else [], steps)

    def files_of(self, step: int) -> list[Location]:
        """A checkpoint's files, in an order of removal that never leaves an index without its data."""
        files = [*self.backup.glob(f"*.ckpt-{step}.*"), *self.binaries.glob(self.weights(step).name)]
        files = [file for file in files if step_of(file) == step]
        return sorted(files, key=lambda file: (file.suffix != ".weights", file.suffix != ".index"))

    def rotate(self, keep: int) -> None:
        """Points Saver's `checkpoint` file at the last save. Only the latest `keep`, the best and the pinned stay."""
        steps = self.checkpoint_steps()
        kept = sorted({self.best_step(steps), *steps[-keep:], *set(self.info().pinned_steps).intersection(steps)})
        lines = [f'model_checkpoint_path: "{self.checkpoint(steps[-1]).name}"\n']
        lines += [f'all_model_checkpoint_paths: "{self.checkpoint(step).name}"\n' for step in kept]
        self.ledger.write(self.pointer, "".join(lines))
        for step in set(steps) - set(kept):
            for file in self.files_of(step):
                self.ledger.remove(file)

    def pin(self, step: int) -> None:
        info = self.info()
        info.pinned_steps.append(step)
        self.write_info(info)

    def sweep(self, last_step: int) -> list[int]:
        """Clears the way for a run that carries on from `last_step`.

        What a killed process left half written is removed. Later checkpoints that may once have been whole are moved
        to `damaged`, and their steps are returned.
        """
        whole = self.checkpoint_steps()
        listed = (
            set(map(int, re.findall(rb"ckpt-(\d+)", self.pointer.read_bytes()))) if self.pointer.exists() else set()
        )
        steps = sorted({*self.saved_steps(), *_steps(self.backup.glob("*.ckpt-*.*"))})
        later = [file for step in steps if step > last_step for file in self.files_of(step)]
        self.ledger.require_free(*(file for file in later if not self.ledger.lists(file)))
        for folder in (self.backup, self.binaries):
            # TensorFlow adds .tempstate and a number to a file that it is writing.
            unfinished = (file for file in folder.glob("*.tempstate*") if step_of(file.with_suffix("")) is not None)
            for file in [*unfinished, *folder.glob(f".*{PARTIAL_SUFFIX}*")]:
                file.unlink()
        damaged = []
        for step in steps:
            if step > last_step and (step in whole or step <= max(listed, default=step)):
                damaged.append(step)
                self._set_aside(self.files_of(step))
            elif step > last_step or not (step in whole or step in listed or self.weights(step).exists()):
                for file in self.files_of(step):
                    self.ledger.remove(file)
                self._set_aside(self.files_of(step) if step > last_step else [])
        return damaged

    def _set_aside(self, files: Sequence[Location]) -> None:
        folders = (self.damaged / str(number) if number > 1 else self.damaged for number in count(1))
        folder = next(each for each in folders if not any((each / file.name).exists() for file in files))
        for file in files:
            folder.mkdir(parents=True, exist_ok=True)
            move(file, folder / file.name)


def step_of(file: Location) -> int | None:
    """The step that a file belongs to, if it has exactly the name that a run would give it."""
    match = _STEP_FILE.fullmatch(file.name)
    return int(match[1] or match[2]) if match else None


def _steps(files: Iterable[Location]) -> list[int]:
    return sorted({step for step in map(step_of, files) if step is not None})


def run_of(model: Location) -> RunFolder | None:
    """The run that a path is, or lies in, as its checkpoints and its export do."""
    path = model.absolute()
    for run in map(RunFolder, (path, path.parent, path.parent.parent)):
        with suppress(YoloError):
            if run.info_file.is_file() and run.info():
                return run
    return None
