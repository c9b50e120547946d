"""Images per second through make_tfrecords, beside the usual conversion script."""

import shutil
import sys
import time
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from typing import Any

from benchmarks.measure import report_row, run_worker, seconds_of, yolotf
from yolo.config.settings import RecordsSettings
from yolo.datasets.layout import find_sources

MUST_REACH = 2.5


def _write_folder(source: Path, folder: Path, images: int) -> None:
    """Copies of the source's images, in one folder and with no lists, so that a split has to be drawn too."""
    folder.mkdir()
    pairs = find_sources(RecordsSettings(data_dir=source, format="voc"))[0].found.pairs
    for number, pair in zip(range(images), cycle(pairs), strict=False):
        (folder / f"{number}.jpg").write_bytes(pair.image.read_bytes() + str(number).encode())  # Its own hash.
        shutil.copyfile(pair.label_file, folder / f"{number}.xml")


def _ours(folder: Path, output: Path, images: int) -> dict[str, Any]:
    """The whole process, with its start-up and its report."""
    seconds = seconds_of(yolotf("make_tfrecords", f"--data_dir={folder}", f"--output_dir={output}"))
    shutil.rmtree(output)
    return {"value": images / seconds}


def _theirs(folder: Path, scratch: Path, images: int) -> dict[str, Any]:
    started = time.perf_counter()
    run = run_worker(sys.executable, "convert_script", scratch, folder=folder, output=scratch / "a.record")
    return run | {"whole_rate": images / (time.perf_counter() - started)}


def rows(source: Path, scratch: Path, images: int, repeats: int) -> Iterator[dict[str, Any]]:
    """Our whole process against the script's loop alone, and against its whole process, which imports TensorFlow."""
    folder = scratch / "convert"
    _write_folder(source, folder, images)
    runs = [(_ours(folder, scratch / "converted", images), _theirs(folder, scratch, images)) for _ in range(repeats)]
    yield report_row("convert", MUST_REACH, runs)
    whole = [(ours, theirs | {"value": theirs["whole_rate"]}) for ours, theirs in runs]
    yield report_row("convert, with the peer's start-up", MUST_REACH, whole)
