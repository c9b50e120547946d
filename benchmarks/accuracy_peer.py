"""The peer's side of the accuracy benchmark. It is the slow half, so its results are kept between runs."""

import hashlib
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from benchmarks import coco_scoring
from benchmarks.measure import OFFLINE, SHARED, Run, run_worker
from benchmarks.peers import write_text_labels
from yolo.datasets.records import Split
from yolo.support.files import read_json, write_json

SIZES = (160, 224, 256, 320, 416, 512, 640, 800)  # Few, so that a kept result serves when our input size moves.
MAX_EXTRA_TIME = 1.25  # A kept result serves if it had at least the time that is asked for, and at most this much more.


class DataSet(NamedTuple):
    name: str
    train: Split
    reported: Split  # The split whose score counts.
    val: Split  # The split that settings are chosen on. It may be the same.


def sizes_for(our_size_wh: tuple[int, int]) -> list[int]:
    """The long side that is nearest to our input's, and the next smaller one."""
    nearest = min(range(1, len(SIZES)), key=lambda place: abs(SIZES[place] - max(our_size_wh)))
    return [SIZES[nearest], SIZES[nearest - 1]]


@dataclass(frozen=True)
class Peer:
    python: Path
    folder: Path  # It holds the converted weights and the kept results.

    def kept_runs(self, data: DataSet, seconds: float) -> list[Run]:
        runs = [read_json(file, "a kept result") for file in sorted(self._results_folder(data).glob("*.json"))]
        return [run for run in runs if seconds <= run["budget"] <= seconds * MAX_EXTRA_TIME]

    def run(self, data: DataSet, model: str, size: int, seconds: float) -> Run:
        for kept in self.kept_runs(data, seconds):
            if (kept["model"], kept["size"]) == (model, size):
                return kept
        splits = {split.name: split for split in (data.reported, data.val) if not split.shares_shards_with(data.train)}
        with tempfile.TemporaryDirectory() as scratch:
            for name, split in (splits | {"train": data.train}).items():
                write_text_labels(split, Path(scratch, name))
            job = {"classes": data.train.classes, "splits": list(splits), "weights": self._weights(model), "size": size}
            run = run_worker(self.python, "accuracy_ultralytics", Path(scratch), folder=scratch, seconds=seconds, **job)
        scores = {
            name: max((coco_scoring.score(splits[name], each) for each in by_iou.values()), key=lambda x: x["ap"])
            for name, by_iou in run.pop("detections").items()
        }
        run |= scores[data.reported.name] | {"model": model, "size": size, "budget": seconds, "scores": scores}
        write_json(self._results_folder(data) / f"{model}-{size}-{seconds:.0f}.json", run)
        return run

    def _results_folder(self, data: DataSet) -> Path:
        shards = [shard.sha256 for split in (data.train, data.reported) for shard in split.shards]
        folder = self.folder / "accuracy" / f"{data.name}-{hashlib.sha256(repr(shards).encode()).hexdigest()[:12]}"
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def _weights(self, model: str) -> Path:
        """A COCO checkpoint for its trainer, made once from the 8-bit ONNX file."""
        path = self.folder.absolute() / f"{model}.pt"
        if not path.exists():
            source, photos = SHARED / "models" / f"{model}_int8.onnx", SHARED / "datasets" / "VOC2012-sample"
            command = [self.python, SHARED / "tools" / "peer_weights.py", source, f"{model}.yaml", photos, path]
            environment = os.environ | OFFLINE | {"YOLO_CONFIG_DIR": str(self.folder.absolute())}
            subprocess.run(list(map(str, command)), env=environment, check=True, stdout=sys.stderr)
        return path
