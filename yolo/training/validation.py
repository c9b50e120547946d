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
    def __init__(self, network: Network, arrays: Arrays, split: Split, cache: bool) -> None:
        self._split = split
        self._engine = NetworkEngine(network, arrays)
        self._detector = Detector(self._engine, split.classes, network.size_wh, network.letterbox)
        self._cached = list(prepare_split(self._detector, split)) if cache else None

    def score(self, arrays: Arrays) -> dict[str, float | None]:
        """AP50 by class name."""
        self._engine.load(arrays)
        classes, defaults = self._split.classes, EvaluateSettings.model_fields
        prepared = self._cached or prepare_split(self._detector, self._split)
        thresholds = defaults["score_threshold"].default, defaults["iou_threshold"].default
        pictures = detect_split(self._detector, prepared, np.arange(len(classes)), *thresholds)
        return {name: score.ap50 for name, score in zip(classes, voc_scores(pictures, len(classes)), strict=True)}
