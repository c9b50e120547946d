"""The benchmark command. Run it in a checkout, on an idle machine."""

import logging
import platform
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import PositiveInt

from benchmarks import convert, detect, metrics, pipeline, step
from benchmarks.measure import ROOT
from yolo.config.command import run_command
from yolo.config.settings import RecordsSettings
from yolo.config.values import Commas, LocalPath, Settings
from yolo.console import table
from yolo.datasets.compiler import compile_records
from yolo.files import write_json
from yolo.runtime import cpu_count

logger = logging.getLogger("yolo.benchmarks")

Row = Literal["pipeline", "step", "convert", "detect", "metrics"]
SHARED = ROOT.parent / "shared"


class BenchmarkSettings(Settings):
    """Time yolotf beside its peers, in alternating repeats."""

    only: Annotated[tuple[Row, ...], Commas] = get_args(Row)
    """The rows to run, with commas between."""
    data_dir: LocalPath = SHARED / "datasets" / "BCCD"
    """A VOC folder to measure on."""
    output: LocalPath | None = None
    """A JSON file for the figures."""
    images: PositiveInt = 5000
    """How many pictures to convert: copies of those in --data_dir."""
    model: LocalPath = SHARED / "darknet" / "pretrained" / "yolo-fastest-1.1.cfg"
    """The cfg to detect with, and one of those to train. Its weights lie beside it."""
    photos_dir: LocalPath = SHARED / "datasets" / "VOC2012-sample"
    """A folder of JPEG photos to detect in."""
    photos: PositiveInt = 2000
    """How many to detect in: copies of those."""
    repeats: PositiveInt = 3
    """How often to run each side. The median counts."""
    peers_dir: LocalPath = ROOT / ".venv-peers"
    """The peers' own environment, which is made on first use."""


def _install_peers(folder: Path) -> Path:
    python = folder.absolute() / "bin" / "python"
    if not python.exists():
        logger.info(f"Installing the peers in {folder}. PyTorch takes several gigabytes.")
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", ROOT / "benchmarks" / "peers.txt"], check=True)
    return python


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return match[1] if match else platform.processor()


def _rows(settings: BenchmarkSettings, scratch: Path) -> Iterator[dict[str, Any]]:
    if {"pipeline", "step"}.intersection(settings.only):
        records = compile_records(RecordsSettings(data_dir=settings.data_dir, output_dir=scratch / "records"))
        python = _install_peers(settings.peers_dir)
    if "pipeline" in settings.only:
        yield from pipeline.rows(records, python, scratch, settings.repeats)
    if "step" in settings.only:
        cases = {
            "yolov3-tiny": (416, 8),
            "yolov4-tiny": (416, 8),
            "yolotf-nano": (320, 8),
            str(settings.model): (320, 16),
        }
        yield from step.rows(records, cases, python, scratch, settings.repeats)
    if "convert" in settings.only:
        yield from convert.rows(settings.data_dir, scratch, settings.images, settings.repeats)
    if "detect" in settings.only:
        yield from detect.rows(settings.model, settings.photos_dir, scratch, settings.photos, settings.repeats)
    if "metrics" in settings.only:
        yield from metrics.rows(settings.repeats)


def run_benchmarks(settings: BenchmarkSettings) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for row in _rows(settings, Path(scratch)):
            logger.info(f"{row['name']}: ours {row['our_repeats']}, theirs {row['their_repeats']}")
            rows.append(row)
    columns = ["name", "peer", "ours", "theirs", "ratio", "must_reach"]
    logger.info(table([columns, *([row[column] for column in columns] for row in rows)]))
    if settings.output:
        machine = {"processor": _processor(), "cores": cpu_count(), "tensorflow": version("tensorflow")}
        write_json(settings.output, {"machine": machine, "data": settings.data_dir.name, "rows": rows})


if __name__ == "__main__":
    run_command("python -m benchmarks.run", BenchmarkSettings, run_benchmarks, None)
