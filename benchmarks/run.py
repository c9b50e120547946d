"""The benchmark command. Run it in a checkout, on an idle machine."""

import logging
import platform
import re
import tempfile
from collections.abc import Iterator
from functools import cache, partial
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import PositiveInt

from benchmarks import accuracy, commands, convert, detect, metrics, peers, pipeline, step
from benchmarks.accuracy_peer import Peer
from benchmarks.hard_sets import HARD_SETS, draw_hard_set
from benchmarks.measure import ROOT, SHARED, Row, run_worker
from yolo.cli.command import run_command
from yolo.config.settings import RecordsSettings
from yolo.config.values import Commas, LocalPath, Settings
from yolo.datasets.compiler import compile_records
from yolo.support.files import write_json
from yolo.support.runtime import cpu_count
from yolo.support.tables import table

logger = logging.getLogger("yolo.benchmarks")

Part = Literal["pipeline", "step", "accuracy", "convert", "detect", "metrics", "answers", "commands"]
# Each folder, and the fraction that is held out if it has no lists.
REAL_SETS = {name: (name, 0.2) for name in ("aquarium", "hardhats", "thermal-drone", "BCCD", "raccoon")}
REAL_SETS["boards"] = "boards/train", 0.3


class BenchmarkSettings(Settings):
    """Time yolotf beside its peers, in alternating repeats."""

    only: Annotated[tuple[Part, ...], Commas] = get_args(Part)
    """Of pipeline, step, accuracy, convert, detect, metrics, answers and commands."""
    data_dir: LocalPath = SHARED / "datasets" / "BCCD"
    """A VOC folder to measure speed on."""
    sets: Annotated[tuple[str, ...], Commas] = tuple(REAL_SETS)
    """For accuracy: real sets that lie beside --data_dir; the drawn tiny, twenty and dice; or other folders."""
    goals: Annotated[tuple[accuracy.Goal, ...], Commas] = ("default", "quarter", "sooner", "imagenet")
    """For accuracy: of default, quarter, sooner, imagenet and long."""
    every_peer: bool = True
    """For accuracy: try both of the peer's models at two sizes. Without it, take the kept results, or else try one."""
    output: LocalPath | None = None
    """A JSON file for the figures. With accuracy, a plot goes beside it."""
    images: PositiveInt = 5000
    """How many images to convert: copies of those in --data_dir."""
    model: LocalPath = SHARED / "darknet" / "pretrained" / "yolo-fastest-1.1.cfg"
    """The cfg to detect with, and one of those to train. Its weights lie beside it."""
    large_model: LocalPath = SHARED / "darknet" / "cfg" / "yolov4.cfg"
    """For commands: Darknet's yolov4.cfg."""
    photos_dir: LocalPath = SHARED / "datasets" / "VOC2012-sample"
    """A folder of JPEG photos to detect in."""
    photos: PositiveInt = 2000
    """How many to detect in: copies of those."""
    repeats: PositiveInt = 3
    """How often to run each side. The median counts."""
    peers_dir: LocalPath = ROOT / ".venv-peers"
    """The peers' own environments, which are made on first use, and the peer's kept accuracy results."""


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return match[1] if match else platform.processor()


def _rows(settings: BenchmarkSettings, scratch: Path) -> Iterator[Row]:
    @cache
    def records(folder: Path, val_share: float = 0.2) -> Path:
        output = Path(tempfile.mkdtemp(dir=scratch))
        return compile_records(RecordsSettings(data_dir=folder, output_dir=output, val_share=val_share))

    def records_of_set(name: str) -> Path:
        if name in REAL_SETS:
            return records(settings.data_dir.parent / REAL_SETS[name][0], REAL_SETS[name][1])
        return records(draw_hard_set(name, scratch / name) if name in HARD_SETS else Path(name))

    only, repeats, peer = settings.only, settings.repeats, partial(peers.install, settings.peers_dir, "ultralytics")
    if "pipeline" in only:
        pythons = peer(), peers.install(settings.peers_dir / "model_garden", "model_garden")
        yield from pipeline.rows(records(settings.data_dir), *pythons, scratch, repeats)
    if "step" in only:
        cases = {"yolov3-tiny": (416, 8), "yolov4-tiny": (416, 8), "yolotf-nano": (320, 8)}
        cases[str(settings.model)] = 320, 16
        yield from step.rows(records(settings.data_dir), cases, peer(), scratch, repeats)
    if "accuracy" in only:
        sets = [accuracy.data_set(Path(name).name, records_of_set(name)) for name in settings.sets]
        comparison = accuracy.Comparison(sets, Peer(peer(), settings.peers_dir), settings.every_peer, scratch)
        rows = []
        for row in chain.from_iterable(map(comparison.rows, settings.goals)):
            rows.append(row)
            yield row
        if settings.output and (panels := accuracy.plotted_panels(rows)):
            run_worker(peer(), "plot", scratch, panels=panels, output=settings.output.absolute().with_suffix(".png"))
    if "convert" in only:
        yield from convert.rows(settings.data_dir, scratch, settings.images, repeats)
    if "detect" in only:
        yield from detect.rows(settings.model.absolute(), settings.photos_dir, scratch, settings.photos, repeats)
    if "metrics" in only:
        yield from metrics.rows(repeats)
    if "answers" in only:
        yield from commands.answer_rows(repeats)


def run_benchmarks(settings: BenchmarkSettings) -> None:
    machine = {"processor": _processor(), "cores": cpu_count(), "python": platform.python_version()}
    machine |= {name: version(name) for name in ("yolotf", "tensorflow")}
    report: dict[str, Any] = {"machine": machine, "data": settings.data_dir.name, "rows": [], "commands": []}

    def add(key: str, entry: Row, words: object) -> None:
        logger.info(words)
        report[key].append(entry)
        if settings.output:  # At once, since a whole run takes hours.
            write_json(settings.output, report)

    with tempfile.TemporaryDirectory() as scratch:
        for row in _rows(settings, Path(scratch)):
            add("rows", row, f"{row['name']}: ours {row['our_repeats']}, {row['peer']} {row['their_repeats']}")
        if "commands" in settings.only:
            for costs in commands.costs(settings.large_model.absolute(), Path(scratch)):
                add("commands", costs, costs)
    columns = ["name", "peer", "ours", "theirs", "ratio", "must_reach"]
    if report["rows"]:
        logger.info(table([columns, *([row[column] for column in columns] for row in report["rows"])]))


if __name__ == "__main__":
    run_command("python -m benchmarks.run", BenchmarkSettings, run_benchmarks, None)
