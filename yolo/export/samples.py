"""The real pictures that an export is calibrated, checked and scored on."""

import logging
from collections import Counter
from itertools import chain
from typing import Any

import numpy as np

from yolo.config.settings import FreezeSettings
from yolo.console import progress, table
from yolo.datasets.foreign import open_any_records
from yolo.datasets.images import decode_pixels
from yolo.datasets.problems import UnusableError
from yolo.datasets.records import Record, Records, Split
from yolo.errors import YoloError
from yolo.inference.detector import Detector
from yolo.inference.evaluation import detect_split, format_score, map_labels, prepare_split
from yolo.inference.resizing import prepare
from yolo.metrics.voc import mean_score, voc_scores
from yolo.runs.export_info import ModelInfo
from yolo.runs.locate import records_of_run

logger = logging.getLogger(__name__)

SPREAD_PICTURES = 100  # For calibration, from all over the split...
PICTURES_PER_CLASS = 5  # ...and then more, until each class is in this many.


def open_samples(settings: FreezeSettings) -> Records | None:
    data = settings.data
    if data is None and settings.precision == "int8":
        data = records_of_run(settings.model, "int8 is calibrated and scored on your pictures")
    return open_any_records(data) if data else None


def spread(split: Split, count: int) -> dict[int, Record]:
    """By their numbers."""
    numbers = np.unique(np.linspace(0, split.images - 1, count).astype(int)).tolist()
    return {number: record for number in numbers for record in split.read(range(number, number + 1))}


def calibration_records(split: Split, names: list[str]) -> list[Record]:
    chosen = spread(split, SPREAD_PICTURES)
    seen = Counter(chain.from_iterable(set(record.labels.tolist()) for record in chosen.values()))
    short = {label for label in map_labels(names, split).tolist() if label >= 0 and seen[label] < PICTURES_PER_CLASS}
    for number, record in enumerate(split if short else ()):
        if number not in chosen and short.intersection(labels := set(record.labels.tolist())):
            chosen[number] = record
            seen.update(labels)
            if not (short := {label for label in short if seen[label] < PICTURES_PER_CLASS}):
                break
    if absent := [split.classes[label] for label in sorted(short) if not seen[label]]:
        logger.warning(f"{split.folder}: {split.name} has no picture of {', '.join(absent)} to calibrate on.")
    return list(chosen.values())


def input_pixels(records: list[Record], split: Split, info: ModelInfo) -> np.ndarray:
    """uint8 [N, H, W, 3]"""
    try:
        return np.stack([prepare(decode_pixels(record.encoded, upright=False), info).pixels for record in records])
    except UnusableError as error:
        raise YoloError(f"{split.folder}: a picture is {error}. Make the records again.") from None


def compare_scores(model: Detector, reduced: Detector, split: Split, limit: float) -> dict[str, Any]:
    """Prints and returns each class's AP50 before and after quantisation, or fails if one has lost too much."""
    before, after = (_class_scores(detector, split) for detector in (model, reduced))
    if not before:
        raise YoloError(f"{split.folder}: the {split.name} split has no boxes to score int8 on. Use another --split.")
    per_class: dict[str, Any] = {name: {"float32": before[name], "int8": after[name]} for name in before}
    means = {"float32": mean_score(list(before.values())), "int8": mean_score(list(after.values()))}
    rows = [[name, *map(format_score, pair.values())] for name, pair in [*per_class.items(), ("all", means)]]
    logger.info(f"AP50 on the {split.images:,} images of {split.name}:\n{table([['', 'float32', 'int8'], *rows])}")
    worst = max(before, key=lambda name: before[name] - after[name])
    if (drop := before[worst] - after[worst]) > limit:
        raise YoloError(
            f"in int8, {worst} loses {drop:.3f} of its AP50, which is past --max_ap50_drop={limit}. "
            "Nothing was exported. Use --precision=float16, or raise the limit."
        )
    return {"split": split.name, **means, "per_class": per_class}


def _class_scores(detector: Detector, split: Split) -> dict[str, float]:
    prepared = progress(prepare_split(detector, split), split.images, "scoring")
    pictures = detect_split(detector, prepared, map_labels(detector.names, split))
    scores = zip(split.classes, voc_scores(pictures, len(split.classes)), strict=True)
    return {name: score.ap50 for name, score in scores if score.ap50 is not None}
