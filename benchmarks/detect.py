"""Photos per second from file to boxes, beside the usual OpenCV loop on the same Darknet files."""

import shutil
import statistics
import sys
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from typing import Any

import cv2

from benchmarks.measure import ROOT, report_row, seconds_of, yolotf
from yolo.darknet.network import read_network
from yolo.datasets.listing import walk_files
from yolo.support.files import read_json

MUST_REACH = 1.5


def _write_folder(source: Path, folder: Path, count: int) -> Path:
    folder.mkdir()
    photos = [file for file in walk_files(source) if file.suffix.lower() in (".jpg", ".jpeg")]
    for number, photo in zip(range(count), cycle(photos), strict=False):
        shutil.copyfile(photo, folder / f"{number:06}.jpg")
    return folder


def rows(cfg: Path, source: Path, scratch: Path, photos: int, repeats: int) -> Iterator[dict[str, Any]]:
    """Both are whole processes. Start-up is the time for one photo, and is taken off that for all."""
    folders = [_write_folder(source, scratch / f"photos-{count}", count) for count in (1, photos + 1)]
    output = scratch / "results"
    ours = yolotf("detect", f"--model={cfg}", f"--output_dir={output}", "--nodraw", "--source")
    size_wh = read_network(cfg).size_wh
    theirs = [sys.executable, str(ROOT / "benchmarks" / "detect_opencv.py"), str(cfg), *map(str, size_wh), str(output)]

    def run(command: list[str]) -> dict[str, Any]:
        one, every = (seconds_of([*command, str(folder)]) for folder in folders)
        boxes = sum(len(entry["detections"]) for entry in read_json(output / "detections.json", "the results"))
        return {"name": f"OpenCV {cv2.__version__}", "value": photos / (every - one), "start": one, "boxes": boxes}

    runs = [(run(ours), run(theirs)) for _ in range(repeats)]
    starts = [round(statistics.median(side["start"] for side in sides), 2) for sides in zip(*runs, strict=True)]
    extras = {"start_seconds": starts, "boxes": [side["boxes"] for side in runs[0]]}
    yield report_row(f"detect, {cfg.stem}", MUST_REACH, runs) | extras
