"""The peers' environments, and our records in the form that they read."""

import logging
import subprocess
import sys
from functools import cache
from pathlib import Path

from benchmarks.measure import ROOT
from yolo.datasets.records import Split

logger = logging.getLogger("yolo.benchmarks")


@cache
def install(folder: Path, requirements: str) -> Path:
    """The interpreter of an environment that has what a file in benchmarks/requirements lists."""
    python, listed = folder.absolute() / "bin" / "python", ROOT / "benchmarks" / "requirements" / f"{requirements}.txt"
    if not python.exists():
        logger.info(f"Installing {requirements} in {folder}. It takes several gigabytes.")
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", listed], check=True)
    return python


def write_text_labels(split: Split, folder: Path) -> Path:
    """The folder of images, 0.jpg and so on, beside one of labels as Darknet and Ultralytics read them."""
    images, labels = folder / "images", folder / "labels"
    images.mkdir(parents=True)
    labels.mkdir()
    for number, record in enumerate(split):
        (images / f"{number}.jpg").write_bytes(record.encoded)
        rows = zip(record.labels, record.boxes, strict=True)
        lines = [f"{label} {(x1 + x2) / 2} {(y1 + y2) / 2} {x2 - x1} {y2 - y1}\n" for label, (x1, y1, x2, y2) in rows]
        (labels / f"{number}.txt").write_text("".join(lines))
    return images
