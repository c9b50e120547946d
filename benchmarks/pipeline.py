"""Images per CPU-second through the input pipeline, beside Ultralytics' and Model Garden's on the same images."""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.measure import Row, report_row, run_worker
from benchmarks.peers import write_text_labels
from yolo.datasets.records import open_records

MUST_REACH = {416: 2.0, 640: 1.7}
MUST_REACH_GARDEN = 20.0
MUST_SCALE = 1.8
BATCH_SIZE = 16
BATCHES = 100


def rows(records: Path, peer_python: Path, garden_python: Path, scratch: Path, repeats: int) -> Iterator[Row]:
    split = open_records(records).split("train")
    folder = write_text_labels(split, scratch / "pipeline")
    for size, must_reach in MUST_REACH.items():
        run = partial(run_worker, scratch=scratch, size=size, batch_size=BATCH_SIZE)
        ours = partial(run, sys.executable, "pipeline_ours", records=records, batches=BATCHES)
        theirs = partial(
            run, peer_python, "pipeline_ultralytics", images=folder, classes=split.classes, batches=BATCHES
        )
        garden = partial(run, garden_python, "pipeline_garden", images=folder, batches=BATCHES // 20)

        runs = [(ours(cache=False), theirs(cache=False), garden()) for _ in range(repeats)]
        yield report_row(f"pipeline {size}", must_reach, [each[:2] for each in runs])
        yield report_row(f"pipeline {size}", MUST_REACH_GARDEN, [each[::2] for each in runs])
        cached = [(ours(cache=True), theirs(cache=True)) for _ in range(repeats)]
        yield report_row(f"pipeline {size} cached", must_reach, cached)

    ours = partial(ours, size=min(MUST_REACH), cache=False)
    pairs = [[ours(cores=cores) for cores in (2, 1)] for _ in range(repeats)]
    by_clock = [[{"value": each["per_second"], "name": "ours on one core"} for each in pair] for pair in pairs]
    yield report_row("pipeline on two cores", MUST_SCALE, by_clock)
