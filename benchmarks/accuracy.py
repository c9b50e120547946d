"""What our defaults learn in their time, beside Ultralytics from COCO weights in the same time.

The clock is the whole process on both sides, and pycocotools scores the last model of each.
"""

import io
import math
import os
import statistics
import subprocess
import tarfile
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Literal

from benchmarks import coco_scoring
from benchmarks.accuracy_peer import DataSet, Peer, sizes_for
from benchmarks.measure import ROOT, SHARED, Row, Run, report_row, yolotf
from yolo.darknet.backbone import BACKBONE
from yolo.darknet.network import read_network
from yolo.datasets.records import open_records
from yolo.importers.downloads import FOLDER_VARIABLE

Goal = Literal["default", "quarter", "sooner", "imagenet", "long"]
PEER_MODELS = ("yolo11n", "yolo26n")
MEAN_GAINS = {"default": 0.02, "quarter": 0.04, "imagenet": 0.05}  # The floors, in mAP50-95.
WORST_GAIN = -0.02
MUST_BE_SOONER = 1.5
TIME_FRACTIONS = (1 / 4, 1 / 3, 1 / 2, 0.6, 1)  # Of the default time, tried in this order.
LONG_TIME, LONG_AP50 = "2h", {"aquarium": 0.78, "hardhats": 0.87}
RELEASE_0_3_0 = "31cc066"


def data_set(name: str, records: Path) -> DataSet:
    """A set with a test split is scored on that, and trains on all the rest if it lists them as trainval."""
    opened = open_records(records)
    has_test = "test" in opened.index.splits
    train = "trainval" if has_test and "trainval" in opened.index.splits else "train"
    return DataSet(name, opened.split(train), opened.split("test" if has_test else "val"), opened.split("val"))


@dataclass
class Comparison:
    sets: Sequence[DataSet]
    peer: Peer
    tries_every_peer: bool  # If not, a set that has any kept result for a time gets no other.
    scratch: Path
    _runs: dict[tuple[str, ...], Run] = field(default_factory=dict)

    def rows(self, goal: Goal) -> Iterator[Row]:
        match goal:
            case "default" | "quarter":
                fraction = 1 if goal == "default" else 1 / 4
                pairs = ((self._ours_in(data, fraction), self._best_peer(data, fraction)) for data in self.sets)
                yield from self._gain_rows(
                    goal, f"mAP50-95 in {'a quarter of ' if fraction < 1 else ''}our default time", pairs
                )
            case "sooner":
                yield self._sooner_row()
            case "imagenet":
                yield from self._gain_rows(goal, "mAP50-95 from ImageNet", map(self._imagenet_pair, self.sets))
            case "long":
                for data in (data for data in self.sets if data.name in LONG_AP50):
                    ours, floor = self._ours(data, f"--time={LONG_TIME}"), LONG_AP50[data.name]
                    pair = {"value": ours["ap50"]}, {"value": floor, "name": "the floor"}
                    yield report_row(f"AP50 after {LONG_TIME}, {data.name}", 1.0, [pair]) | {"runs": [ours]}

    def _ours(self, data: DataSet, *flags: str, code: Path = ROOT) -> Run:
        if (key := (data.name, str(code), *flags)) not in self._runs:
            run_dir = Path(tempfile.mkdtemp(dir=self.scratch))
            splits = f"--data={data.train.folder}", f"--train_split={data.train.name}"
            environment = {FOLDER_VARIABLE: str(SHARED / "models")} | os.environ
            command, started = yolotf("train", *splits, f"--run_dir={run_dir}", *flags), time.perf_counter()
            subprocess.run(command, cwd=code, env=environment, check=True, stdout=subprocess.DEVNULL)
            seconds, network = round(time.perf_counter() - started, 1), read_network(run_dir / "model.cfg")
            scores = coco_scoring.score(data.reported, coco_scoring.detect_with_last_model(run_dir, data.reported))
            self._runs[key] = scores | {"seconds": seconds, "size_wh": network.size_wh, "flags": flags}
        return self._runs[key]

    def _ours_in(self, data: DataSet, fraction: float) -> Run:
        default = self._ours(data)
        return default if fraction == 1 else self._ours(data, f"--time={fraction * default['seconds']:.0f}s")

    def _best_peer(self, data: DataSet, fraction: float) -> Run:
        ours = self._ours_in(data, fraction)
        runs = self.peer.kept_runs(data, ours["seconds"])
        settings = list(product(PEER_MODELS, sizes_for(ours["size_wh"])))
        for model, size in settings if self.tries_every_peer else [] if runs else settings[:1]:
            runs.append(self.peer.run(data, model, size, math.ceil(ours["seconds"])))
        best, tried = max(runs, key=lambda run: run["ap"]), sorted({f"{run['model']} at {run['size']}" for run in runs})
        return best | {"name": f"Ultralytics {best['version']} from COCO", "tried": tried}

    def _imagenet_pair(self, data: DataSet) -> tuple[Run, Run]:
        release = self.scratch / RELEASE_0_3_0
        if not release.exists():
            archive = subprocess.run(["git", "archive", RELEASE_0_3_0], cwd=ROOT, check=True, capture_output=True)
            with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
                files.extractall(release, filter="data")
        old = self._ours(data, code=release) | {"name": "yolotf 0.3.0"}
        return self._ours(data, f"--weights={BACKBONE}", f"--time={old['seconds']:.0f}s"), old

    def _gain_rows(self, goal: Goal, title: str, pairs: Iterator[tuple[Run, Run]]) -> Iterator[Row]:
        rows: list[Row] = []
        for data, (ours, theirs) in zip(self.sets, pairs, strict=True):
            row = gain_row(f"{title}, {data.name}", ours["ap"], theirs["ap"], theirs["name"], WORST_GAIN)
            rows.append(row | {"set": data.name, "runs": [ours, theirs]})
            yield rows[-1]
        means = (statistics.fmean(row[side] for row in rows) for side in ("ours", "theirs"))
        yield gain_row(f"{title}, mean", next(means), next(means), rows[0]["peer"], MEAN_GAINS[goal])

    def _sooner_row(self) -> Row:
        """A set on which we never reach the peer's score counts as 0 times sooner."""
        factors, runs = {}, {}
        for data in self.sets:
            theirs = self._best_peer(data, 1)
            reached = next((run for x in TIME_FRACTIONS if (run := self._ours_in(data, x))["ap"] >= theirs["ap"]), None)
            factors[data.name] = round(theirs["seconds"] / reached["seconds"], 2) if reached else 0.0
            runs[data.name] = [run for key, run in self._runs.items() if key[0] == data.name]
        pairs = [({"value": factor}, {"value": 1, "name": theirs["name"]}) for factor in factors.values()]
        row = report_row("times sooner to the peer's final mAP50-95, median", MUST_BE_SOONER, pairs)
        return row | {"per_set": factors, "runs": runs}


def gain_row(name: str, ours: float, theirs: float, peer: str, least_gain: float) -> Row:
    """The goal is a difference, and `must_reach` is the ratio that it comes to."""
    row = report_row(
        name, round(1 + least_gain / max(theirs, 1e-9), 3), [({"value": ours}, {"value": theirs, "name": peer})]
    )
    return row | {"gain": round(ours - theirs, 4)}


def plotted_panels(rows: Sequence[Row]) -> Mapping[str, list[Row]]:
    """For each goal that is against Ultralytics, each set's two scores and our seconds."""
    panels: dict[str, list[Row]] = {}
    for row in rows:
        if "set" in row and row["peer"].startswith("Ultralytics"):
            bars = {key: row[key] for key in ("set", "ours", "theirs")} | {"seconds": row["runs"][0]["seconds"]}
            panels.setdefault(row["name"].removesuffix(f", {row['set']}"), []).append(bars)
    return panels
