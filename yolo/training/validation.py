"""Scoring the averaged weights during a run, exactly as `yolotf evaluate` would score them."""

import numpy as np

from yolo.config.settings import EvaluateSettings
from yolo.darknet.network import Network
from yolo.darknet.weights import Arrays
from yolo.datasets.records import Split
from yolo.inference.detector import Detector
from yolo.inference.engines import NetworkEngine
from yolo.inference.evaluation import detect_split, prepare_split
from yolo.metrics.voc import voc_scores


class Validator:
    def __init__(self, network: Network, arrays: Arrays, names: list[str], split: Split, cache: bool) -> None:
        self._split = split
        self._engine = NetworkEngine(network, arrays)
        self._detector = Detector(self._engine, names, network.size_wh, network.letterbox)
        self._cached = list(prepare_split(self._detector, split)) if cache else None

    def load(self, arrays: Arrays) -> None:
        self._engine.load(arrays)

    def score(self) -> dict[str, float | None]:
        """AP50 for each of the model's classes that the records have, by name and in the model's order."""
        names, defaults = self._detector.names, EvaluateSettings.model_fields
        labels = {name: label for label, name in enumerate(self._split.classes)}
        prepared = self._cached or prepare_split(self._detector, self._split)
        thresholds = defaults["score_threshold"].default, defaults["iou_threshold"].default
        label_map = np.array([labels.get(name, -1) for name in names])
        scores = voc_scores(detect_split(self._detector, prepared, label_map, *thresholds), len(labels))
        return {name: scores[labels[name]].ap50 for name in names if name in labels}
