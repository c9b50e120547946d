"""Scoring the EMA weights during a run, exactly as `yolotf evaluate` would score them."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, takewhile

import numpy as np

from yolo.darknet.network import Network
from yolo.darknet.weights import Arrays
from yolo.datasets.records import Split
from yolo.inference.detector import Detector
from yolo.inference.evaluation import detect_split, prepare_split
from yolo.inference.tensorflow_engines import NetworkEngine
from yolo.metrics.boxes import ImageBoxes
from yolo.metrics.coco import coco_scores
from yolo.metrics.match_table import MatchTable
from yolo.metrics.voc import voc_scores
from yolo.runs.export_info import ModelInfo
from yolo.training.distributed import hosts
from yolo.training.distributed.devices import Devices
from yolo.training.planning.description import Scores


class Validator:
    """Each device of each host takes its own stretch of the split's first `images` images."""

    def __init__(
        self,
        network: Network,
        arrays: Arrays,
        names: list[str],
        split: Split,
        images: int,
        devices: Devices,
        cache: bool,
    ) -> None:
        self.split, self._names, self._images, self._cluster = split, names, images, devices.cluster
        self._labels = {name: label for label, name in enumerate(split.classes)}
        self._label_map = np.array([self._labels.get(name, -1) for name in names])
        self._engines = [NetworkEngine(network, arrays, device) for device in devices.names]
        self._parts = []
        for engine, numbers in zip(self._engines, devices.own_slices(images), strict=True):
            detector = Detector(engine, ModelInfo.of(network, names))
            self._parts.append((detector, numbers, list(prepare_split(detector, split, numbers)) if cache else None))

    def load(self, arrays: Arrays) -> None:
        for engine in self._engines:
            engine.load(arrays)

    def detect(self, should_stop: Callable[[], bool] = bool) -> list[ImageBoxes] | None:
        """All hosts' images in the split's order, or None if one of them was told to stop."""

        def detect_part(number: int) -> list[ImageBoxes]:
            detector, numbers, cached = self._parts[number]
            prepared = takewhile(lambda _: not should_stop(), cached or prepare_split(detector, self.split, numbers))
            return detect_split(detector, prepared, self._label_map)

        with ThreadPoolExecutor(len(self._parts)) as pool:
            own = list(chain.from_iterable(pool.map(detect_part, range(len(self._parts)))))
        images = list(chain.from_iterable(hosts.gather(self._cluster, own)))
        return images if len(images) == self._images else None

    def estimate_seconds(self) -> float:
        """For one validation, from a few images on this host's first device."""
        detector, numbers, _ = self._parts[0]
        sample = list(prepare_split(detector, self.split, numbers[: 2 * detector.engine.batch_size]))
        for _ in range(2):  # The first pass traces the network.
            started = time.perf_counter()
            detect_split(detector, sample, self._label_map)
        return (time.perf_counter() - started) * len(numbers) / max(len(sample), 1)

    def score(self, images: list[ImageBoxes]) -> Scores:
        """For the model's classes that the records have, in the model's order."""
        pool = MatchTable.of(images)
        voc, (_, coco) = voc_scores(pool, len(self._labels)), coco_scores(pool, len(self._labels))
        labels = {name: self._labels[name] for name in self._names if name in self._labels}
        return {
            "ap": {name: coco[label]["ap"] if coco[label]["ap"] >= 0 else None for name, label in labels.items()},
            "ap50": {name: voc[label].ap50 for name, label in labels.items()},
        }
