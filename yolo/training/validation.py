"""Scoring the averaged weights during a run, exactly as `yolotf evaluate` would score them."""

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
from yolo.metrics.boxes import Picture
from yolo.metrics.voc import voc_scores
from yolo.runs.export_info import ModelInfo
from yolo.training import hosts
from yolo.training.devices import Devices


class Validator:
    """Each device of each host takes its own stretch of the split's first `images` pictures."""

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
        self._engines = [NetworkEngine(network, arrays, device) for device in devices.names]
        self._parts = []
        for engine, numbers in zip(self._engines, devices.own_shares(images), strict=True):
            detector = Detector(engine, ModelInfo.of(network, names))
            self._parts.append((detector, numbers, list(prepare_split(detector, split, numbers)) if cache else None))

    def load(self, arrays: Arrays) -> None:
        for engine in self._engines:
            engine.load(arrays)

    def detect(self, should_stop: Callable[[], bool] = bool) -> list[Picture] | None:
        """All hosts' pictures in the split's order, or None if one of them was told to stop."""
        label_map = np.array([self._labels.get(name, -1) for name in self._names])

        def detect_part(number: int) -> list[Picture]:
            detector, numbers, cached = self._parts[number]
            prepared = takewhile(lambda _: not should_stop(), cached or prepare_split(detector, self.split, numbers))
            return detect_split(detector, prepared, label_map)

        with ThreadPoolExecutor(len(self._parts)) as pool:
            own = list(chain.from_iterable(pool.map(detect_part, range(len(self._parts)))))
        pictures = list(chain.from_iterable(hosts.gather(self._cluster, own)))
        return pictures if len(pictures) == self._images else None

    def score(self, pictures: list[Picture]) -> dict[str, float | None]:
        """AP50 for each of the model's classes that the records have, by name and in the model's order."""
        scores = voc_scores(pictures, len(self._labels))
        return {name: scores[self._labels[name]].ap50 for name in self._names if name in self._labels}
