"""Images per CPU-second through the input pipeline, beside Ultralytics' loader on the same pictures."""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.measure import compare, run_worker
from yolo.datasets.records import Split, open_records

MUST_REACH = {416: 2.0, 640: 1.7}
BATCH_SIZE = 16
BATCHES = 100


def _write_ultralytics_folder(split: Split, folder: Path) -> Path:
    images, labels = folder / "images", folder / "labels"
    images.mkdir(parents=True)
    labels.mkdir()
    for number, record in enumerate(split):
        (images / f"{number}.jpg").write_bytes(record.encoded)
        rows = zip(record.labels, record.boxes, strict=True)
        lines = [f"{label} {(x1 + x2) / 2} {(y1 + y2) / 2} {x2 - x1} {y2 - y1}\n" for label, (x1, y1, x2, y2) in rows]
        (labels / f"{number}.txt").write_text("".join(lines))
    return images


def rows(records: Path, peer_python: Path, scratch: Path, repeats: int) -> Iterator[dict[str, Any]]:
    split = open_records(records).split("train")
    images = _write_ultralytics_folder(split, scratch / "ultralytics")
    for size, must_reach in MUST_REACH.items():
        for cache in (False, True):
            run = partial(run_worker, scratch=scratch, size=size, cache=cache, batch_size=BATCH_SIZE, batches=BATCHES)
            ours = partial(run, sys.executable, "pipeline_ours", records=records)
            theirs = partial(run, peer_python, "pipeline_ultralytics", images=images, classes=split.classes)
            yield compare(f"pipeline {size}{' cached' * cache}", must_reach, ours, theirs, repeats)
