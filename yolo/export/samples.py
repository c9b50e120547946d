"""The real images that an export is calibrated, checked and scored on."""

import logging
from collections import Counter
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np

from yolo.config.settings import FreezeSettings
from yolo.config.values import ImageSize
from yolo.datasets.foreign import open_any_records
from yolo.datasets.images import decode_pixels
from yolo.datasets.problems import UnusableError
from yolo.datasets.records import Record, Records, Split
from yolo.inference.detector import Detector
from yolo.inference.evaluation import detect_split, format_score, map_labels, prepare_split, score_images
from yolo.inference.loading import load_detector
from yolo.inference.resizing import prepare
from yolo.metrics.boxes import ImageBoxes
from yolo.metrics.voc import mean_score, voc_scores
from yolo.runs.export_info import ModelInfo
from yolo.runs.folder import run_of
from yolo.runs.locate import DarknetModel, locate_model
from yolo.runs.training_images import records_of, require_records, trained_keys
from yolo.support.errors import YoloError, listed
from yolo.support.progress import progress
from yolo.support.tables import class_table

logger = logging.getLogger(__name__)

SPREAD_IMAGES = 100  # For calibration, from all over the split...
IMAGES_PER_CLASS = 5  # ...and then more, until each class is in this many.
COUNTED_IMAGES = 2000  # To find how crowded the images are.
MAX_RESIZING_DROP = 0.1  # Of the mAP50-95, before a warning.


def open_samples(settings: FreezeSettings) -> Records | None:
    data = settings.data
    if data is None and settings.precision == "int8":
        data = require_records(settings.model, "int8 is calibrated and scored on your images")
    return open_any_records(data) if data else None


def records_at_hand(model: DarknetModel) -> Records | None:
    """Those of the model's run, if they are still there and whole."""
    with suppress(YoloError):
        if data := records_of(run_of(model.path)):
            records = open_any_records(data)
            return records if all(map(records.split, records.index.splits)) else None
    return None


def scored_split(model: DarknetModel, records: Records, name: str | None) -> Split:
    """Without the images that the model's run trained on, unless there are no others."""
    split, run = records.split(name or records.held_out_name), run_of(model.path)
    if (keys := trained_keys(run, records) if run else None) is None:
        return split
    if not (is_unseen := ~np.isin(split.image_keys(), keys)).any():
        logger.warning(f"the run trained on every image of {split.name}, so its scores are only good for comparing.")
        return split
    return split.only(is_unseen)


def most_boxes(split: Split) -> tuple[int, int]:
    """In one of its first images: of one class, and of all."""
    counts = [
        np.bincount(record.labels, minlength=1) for record in split.read(range(min(split.images, COUNTED_IMAGES)))
    ]
    return int(max(map(np.max, counts))), int(max(map(np.sum, counts)))


def score_resized(model: DarknetModel, settings: FreezeSettings, records: Records | None) -> dict[str, Any] | None:
    """Prints and returns what --image_size does to the scores, since a network suits its training size."""
    own = locate_model(settings.model, settings.weights, settings.labels, None, settings.checkpoint)
    if own.info.size_wh == model.info.size_wh:
        return None
    own_size, size = ImageSize(*own.info.size_wh), ImageSize(*model.info.size_wh)
    records = records or records_at_hand(model)
    has_split = records and (settings.split or records.held_out_name in records.index.splits)
    split = scored_split(model, records, settings.split) if records and has_split else None
    if not (split and split.has_boxes()) or (not settings.data and set(model.names).isdisjoint(split.classes)):
        logger.warning(
            f"the model's own input is {own_size}, and at {size} it may be much less accurate. "
            "Give --data with a validation split to have both scored."
        )
        return None
    reports = [score_images(_detect(load_detector(each), split), split.classes) for each in (own, model)]
    before, after = ({"ap": report["coco"]["ap"], "ap50": report["ap50"]} for report in reports)
    rows = [[str(at), *map(format_score, scores.values())] for at, scores in ((own_size, before), (size, after))]
    logger.info(f"On the {split.images:,} images of {split.name}:\n{class_table(['input', 'mAP50-95', 'AP50'], rows)}")
    if after["ap"] < (1 - MAX_RESIZING_DROP) * before["ap"]:
        logger.warning(
            f"at {size}, mAP50-95 falls from {before['ap']:.3f} to {after['ap']:.3f}. "
            f"To win it back, fine-tune the model with --image_size={size}."
        )
    return {"split": split.name, str(own_size): before, str(size): after}


def spread(split: Split, count: int) -> dict[int, Record]:
    """By their numbers."""
    numbers = np.unique(np.linspace(0, split.images - 1, count).astype(int)).tolist()
    return {number: record for number in numbers for record in split.read(range(number, number + 1))}


def calibration_records(split: Split, names: list[str]) -> list[Record]:
    chosen = spread(split, SPREAD_IMAGES)
    seen = Counter(chain.from_iterable(set(record.labels.tolist()) for record in chosen.values()))
    short = {label for label in map_labels(names, split).tolist() if label >= 0 and seen[label] < IMAGES_PER_CLASS}
    for number, record in enumerate(split if short else ()):
        if number not in chosen and short.intersection(labels := set(record.labels.tolist())):
            chosen[number] = record
            seen.update(labels)
            if not (short := {label for label in short if seen[label] < IMAGES_PER_CLASS}):
                break
    if absent := [split.classes[label] for label in sorted(short) if not seen[label]]:
        logger.warning(f"{split.folder}: {split.name} has no image of {listed(absent)} to calibrate on.")
    return list(chosen.values())


def input_pixels(records: list[Record], split: Split, info: ModelInfo) -> np.ndarray:
    """uint8 [N, H, W, 3]"""
    try:
        return np.stack([prepare(decode_pixels(record.encoded, upright=False), info).pixels for record in records])
    except UnusableError as error:
        raise YoloError(f"{split.folder}: an image is {error}. Make the records again.") from None


def compare_scores(model: Detector, reduced: Detector, split: Split, limit: float) -> dict[str, Any]:
    """Prints and returns each class's AP50 before and after quantisation, or fails if one has lost too much."""
    before, after = (_class_scores(detector, split) for detector in (model, reduced))
    if not before:
        raise YoloError(f"{split.folder}: the {split.name} split has no boxes to score int8 on. Use another --split.")
    per_class: dict[str, Any] = {name: {"float32": before[name], "int8": after[name]} for name in before}
    means = {"float32": mean_score(list(before.values())), "int8": mean_score(list(after.values()))}
    rows = [[name, *map(format_score, pair.values())] for name, pair in [*per_class.items(), ("all", means)]]
    shown = class_table(["", "float32", "int8"], rows[:-1], rows[-1:], lambda row: after[row[0]] - before[row[0]])
    logger.info(f"AP50 on the {split.images:,} images of {split.name}:\n{shown}")
    worst = max(before, key=lambda name: before[name] - after[name])
    if (drop := before[worst] - after[worst]) > limit:
        raise YoloError(
            f"in int8, {worst} loses {drop:.3f} of its AP50, which is past --max_ap50_drop={limit}. "
            "Nothing was exported. Use --precision=float16, or raise the limit."
        )
    return {"split": split.name, **means, "per_class": per_class}


def _detect(detector: Detector, split: Split) -> list[ImageBoxes]:
    prepared = progress(prepare_split(detector, split), split.images, "scoring")
    return detect_split(detector, prepared, map_labels(detector.names, split))


def _class_scores(detector: Detector, split: Split) -> dict[str, float]:
    scores = zip(split.classes, voc_scores(_detect(detector, split), len(split.classes)), strict=True)
    return {name: score.ap50 for name, score in scores if score.ap50 is not None}
