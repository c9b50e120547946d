"""The files of a run folder, and which of its saves is the best."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from yolo.errors import YoloError
from yolo.files import PARTIAL_SUFFIX, read_json, read_text, write_text

FORMAT_VERSION = 1
CHECKPOINT_NAME = re.compile(r"model\.ckpt-(\d+)(\.meta|\.index|\.data-\d+-of-\d+)?")


class RunInfo(BaseModel):
    """run.json"""

    format_version: int = FORMAT_VERSION
    records_sha256: str  # Of the training split.
    weights_sha256: str | None  # Of the file that it started from.
    picks_best: bool  # Whether the validation scores may choose a model. If not, the best is the last.


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def info_file(self) -> Path:
        return self.path / "run.json"

    @property
    def cfg(self) -> Path:
        return self.path / "model.cfg"

    @property
    def labels(self) -> Path:
        return self.path / "labels.txt"

    @property
    def settings(self) -> Path:
        return self.path / "settings.flags"

    @property
    def metrics_file(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def backup(self) -> Path:
        return self.path / "backup"

    @property
    def binaries(self) -> Path:
        return self.path / "binaries"

    def checkpoint(self, step: int) -> Path:
        """The prefix of a step's Saver files."""
        return self.backup / f"model.ckpt-{step}"

    def weights(self, step: int) -> Path:
        return self.binaries / f"model-{step}.weights"

    def info(self) -> RunInfo:
        try:
            info = RunInfo.model_validate(read_json(self.info_file, "the run's description"))
        except ValidationError:
            raise YoloError(f"{self.info_file}: this does not describe a yolotf run. Use another folder.") from None
        if info.format_version > FORMAT_VERSION:
            raise YoloError(f"{self.info_file}: this run has format {info.format_version}. Upgrade yolotf to open it.")
        return info

    def checkpoint_steps(self) -> list[int]:
        """The steps that have a whole checkpoint, in order. Its index is the last file to be written."""
        return _steps(self.backup.glob("model.ckpt-*.index"))

    def saved_steps(self) -> list[int]:
        """The steps that have a checkpoint or a .weights file: either is enough to detect with."""
        return sorted({*self.checkpoint_steps(), *_steps(self.binaries.glob("model-*.weights"))})

    def metrics(self) -> list[dict[str, Any]]:
        text = read_text(self.metrics_file, "the run's metrics") if self.metrics_file.exists() else ""
        try:
            return [json.loads(line) for line in text.split("\n") if line.strip()]
        except json.JSONDecodeError:
            raise YoloError(f"{self.metrics_file}: a line is not JSON. Mend or remove that line.") from None

    def write_metrics(self, rows: Sequence[dict[str, Any]]) -> None:
        write_text(self.metrics_file, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))

    def best_step(self, steps: Sequence[int]) -> int:
        """Of these steps, the one with the highest validation AP50. The later wins a tie, or if there is no score."""
        rows = self.metrics() if self.info().picks_best else []
        scores = {row["step"]: row["ap50"] for row in rows if row["ap50"] is not None}
        return max(steps, key=lambda step: (scores.get(step, -1), step))

    def rotate(self, keep: int) -> None:
        """Points Saver's `checkpoint` file at the last save, and removes all but the best and the latest `keep`."""
        steps = self.checkpoint_steps()
        kept = sorted({self.best_step(steps), *steps[-keep:]})
        lines = [f'model_checkpoint_path: "{self.checkpoint(steps[-1]).name}"\n']
        lines += [f'all_model_checkpoint_paths: "{self.checkpoint(step).name}"\n' for step in kept]
        write_text(self.backup / "checkpoint", "".join(lines))
        for step in set(steps) - set(kept):
            for file in [*sorted(self.backup.glob(f"model.ckpt-{step}.*"), key=_not_index), self.weights(step)]:
                file.unlink(missing_ok=True)

    def sweep(self) -> None:
        """Removes what a save that was killed halfway left behind."""
        for folder in (self.backup, self.binaries):
            for file in [*folder.glob("model.ckpt-*.tempstate*"), *folder.glob(f".*{PARTIAL_SUFFIX}")]:
                file.unlink()


def _not_index(file: Path) -> bool:
    return file.suffix != ".index"


def _steps(files: Iterable[Path]) -> list[int]:
    numbers = (file.stem.partition("-")[2] for file in files)
    return sorted(int(number) for number in numbers if number.isdecimal())
