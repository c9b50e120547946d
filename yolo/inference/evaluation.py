"""Scoring a detector on a split of records."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from yolo.config.settings import SCORE_THRESHOLD, SCORING_THRESHOLD, EvaluateSettings
from yolo.datasets.foreign import open_any_records
from yolo.datasets.images import decode_pixels
from yolo.datasets.problems import UnusableError
from yolo.datasets.records import Record, Records, Split
from yolo.inference.detector import Detector
from yolo.inference.loading import open_detector
from yolo.inference.resizing import Prepared
from yolo.metrics.boxes import ImageBoxes
from yolo.metrics.coco import USUAL_LIMIT, coco_scores, detection_limit
from yolo.metrics.match_table import MatchTable
from yolo.metrics.voc import mean_score, rank_detections
from yolo.runs.folder import run_of
from yolo.runs.locate import Model, locate_from_settings
from yolo.runs.training_images import require_records, trained_keys
from yolo.support.errors import YoloError, listed
from yolo.support.files import format_json, read_json
from yolo.support.ownership import Ledger
from yolo.support.progress import progress
from yolo.support.storage import Location
from yolo.support.tables import class_table
from yolo.support.threads import map_ahead

logger = logging.getLogger(__name__)


def prepare_split(detector: Detector, split: Split, numbers: range | None = None) -> Iterator[tuple[Record, Prepared]]:
    """All images at the network's size, or those with these numbers."""

    def prepare(record: Record) -> tuple[Record, Prepared]:
        try:
            return record._replace(encoded=b""), detector.prepare(decode_pixels(record.encoded, upright=False))
        except UnusableError as error:
            raise YoloError(
                f"{split.folder}: the image {record.filename} is {error}. Make the records again."
            ) from None

    return map_ahead(prepare, split if numbers is None else split.read(numbers), detector.ahead)


def detect_split(
    detector: Detector,
    prepared: Iterable[tuple[Record, Prepared]],
    label_map: np.ndarray,
    score_threshold: float = SCORING_THRESHOLD,
    iou_threshold: float | None = None,
) -> list[ImageBoxes]:
    """Ground truth beside detections. `label_map` gives the records' label for each of the model's, or -1."""
    images = []
    for record, found in detector.detect_prepared(prepared, score_threshold, iou_threshold):
        labels = label_map[found.labels]
        known = labels >= 0
        truths = record.boxes * np.array(record.size_wh * 2, np.float32), record.labels, record.difficult
        images.append(
            ImageBoxes(*truths, found.boxes[known], found.scores[known], labels[known], record.is_crowd, record.areas)
        )
    return images


def format_score(score: float | None) -> str:
    return "-" if score is None else f"{score:.3f}"


def claim_scores(path: Path) -> Ledger:
    """The ledger to write the scores through, unless a file of the user's is there."""

    def is_scores(file: Location) -> bool:
        with suppress(YoloError):
            content = read_json(file, "scores")
            has_our_keys = isinstance(content, dict) and content.keys() >= {"ap50_voc07", "per_class", "split"}
            return has_our_keys and file.read_bytes() == format_json(content).encode(errors="backslashreplace")
        return False

    if path.is_dir():
        raise YoloError(f"{path}: this is a folder. Give --output the name of a JSON file.")
    ledger = Ledger(path.parent, "evaluate", is_scores)
    ledger.require_free(path)
    return ledger


def evaluate_model(settings: EvaluateSettings) -> dict[str, Any]:
    """Prints the figures, writes them if asked, and returns them."""
    ledger = claim_scores(settings.output) if settings.output else None
    data = settings.data or require_records(settings.model, "a model is scored on labelled images")
    records = open_any_records(data)
    named = records.split(settings.split) if settings.split else None
    model = locate_from_settings(settings)
    split, overlap = _choose_images(records, model, named)
    label_map = map_labels(_names_as_in(split, model, is_renamed=bool(settings.labels)), split)
    with open_detector(model, settings) as detector:
        iou_threshold = detector.iou_limit(settings.iou_threshold)
        prepared = progress(prepare_split(detector, split), split.images, "evaluating")
        images = detect_split(detector, prepared, label_map, settings.score_threshold, iou_threshold)

    is_known = np.isin(np.arange(len(split.classes)), label_map)
    images = [image._replace(difficult=image.difficult | ~is_known[image.gt_labels]) for image in images]
    report = score_images(images, split.classes) | {
        "split": split.name,
        "images": split.images,
        **overlap,
        "classes_not_in_model": [name for name, known in zip(split.classes, is_known, strict=True) if not known],
        "score_threshold": settings.score_threshold,
        "iou_threshold": iou_threshold,
        "score_floor": detector.score_floor,
    }
    if report["ap50"] is None:
        raise YoloError(f"{data}: the {split.name} split has no boxes of the model's classes. Use another --split.")
    logger.info(_describe(report))
    if ledger and settings.output:
        ledger.write(settings.output, format_json(report))
    return report


def _names_as_in(split: Split, model: Model, is_renamed: bool) -> list[str]:
    """A class that the user has renamed in the run's labels.txt is still the records' class of its first name."""
    names, run = model.info.classes, None if is_renamed else run_of(model.path)
    trained, known = run.trained_classes() if run else None, set(split.classes)
    if not trained or len(trained) != len(names):
        return names
    return [name if name in known else first for name, first in zip(names, trained, strict=True)]


def _choose_images(records: Records, model: Model, named: Split | None) -> tuple[Split, dict[str, int | None]]:
    """The images to score; how many of the split's were trained on, if that is known; and how many are left out."""
    run = run_of(model.path)
    validated = run.info().val_split if run else None
    split = named or records.split(
        validated if validated and validated in records.index.splits else records.held_out_name
    )
    keys = trained_keys(run, records) if run else None
    if keys is None:
        if run:
            logger.warning(
                f"{run.path}: its records have changed or gone since it was trained, so some of these images may have "
                "been trained on. The scores may then be too good."
            )
        return split, {"trained_on": None, "left_out": 0}
    is_unseen = ~np.isin(split.image_keys(), keys)
    seen = int(np.count_nonzero(~is_unseen))
    told = f"the run trained on {seen:,} of the {split.images:,} images of {split.name}"
    if seen == split.images and not named:
        raise YoloError(f"{records.folder}: {told}. Choose another --split, or name this one to score it all the same.")
    if seen == split.images or split.name in ("train", "trainval"):
        if seen:
            logger.warning(f"{told}, so these scores are no validation.")
        return split, {"trained_on": seen, "left_out": 0}
    if seen:
        logger.warning(f"{told}. They are left out, so that the scores are fair.")
    return split.only(is_unseen), {"trained_on": seen, "left_out": seen}


def score_images(images: Sequence[ImageBoxes], classes: Sequence[str]) -> dict[str, Any]:
    pool = MatchTable.of(images)
    ranking, (coco, coco_per_class) = rank_detections(pool, len(classes)), coco_scores(pool, len(classes))
    scores = ranking.class_scores()

    def best_f1(label: int | None) -> dict[str, float] | None:
        point = ranking.best_f1(label)
        return point._asdict() if point else None

    return {
        "ap50": mean_score([score.ap50 for score in scores]),
        "ap50_voc07": mean_score([score.ap50_voc07 for score in scores]),
        "coco": coco,
        "coco_max_detections": (limit := detection_limit(pool)),
        "coco_cut_detections": int(np.count_nonzero(pool.scores[pool.ranks >= limit] > SCORE_THRESHOLD)),
        "best_f1": best_f1(None),
        "per_class": {
            name: scores[label]._asdict() | {"coco": coco_per_class[label], "best_f1": best_f1(label)}
            for label, name in enumerate(classes)
        },
    }


def _describe(report: dict[str, Any]) -> str:
    def row(name: str, figures: dict[str, Any]) -> list[object]:
        coco, point = figures["coco"]["ap"], figures["best_f1"] or {}
        cells = figures["ap50"], figures["ap50_voc07"], coco if coco >= 0 else None, point.get("f1")
        return [name, figures["truths"], *map(format_score, cells), format_score(point.get("threshold"))]

    truths = sum(figures["truths"] for figures in report["per_class"].values())
    rows = [row(*item) for item in report["per_class"].items() if item[0] not in report["classes_not_in_model"]]
    heading, total = (
        ["", "boxes", "AP50", "VOC07", "COCO AP", "best F1", "at score"],
        row("all", report | {"truths": truths}),
    )
    note = ", which the run trained on" if report["trained_on"] and not report["left_out"] else ""
    lines = [
        f"On the {report['images']:,} images of {report['split']}{note}:",
        class_table(heading, rows, [total], concern=lambda cells: (cells[2] == "-", cells[2])),
        "COCO: AP {ap:.3f}, AP50 {ap50:.3f}, AP75 {ap75:.3f}".format(**report["coco"]),
    ]
    if unknown := report["classes_not_in_model"]:
        lines.append(
            f"The model has no class called {listed(unknown)}, so the figures leave those boxes out. "
            "If it has them under other names, rename its classes with --labels."
        )
    if (limit := report["coco_max_detections"]) != USUAL_LIMIT:
        lines.append(
            f"The images are crowded, so COCO's figures count up to {limit:,} detections of a class in each, "
            f"and not its usual {USUAL_LIMIT}."
        )
    if cut := report["coco_cut_detections"]:
        lines.append(f"COCO's limit of {limit:,} was reached: its figures leave out {cut:,} confident detections.")
    if (floor := report["score_floor"]) > report["score_threshold"]:
        lines.append(
            f"This model has a score floor of {floor:g} built in, which lowers AP. "
            f"To compare another with it, score that with --score_threshold={floor:g}."
        )
    if point := report["best_f1"]:
        advice = "F1 is best at --score_threshold={threshold:.3g}: precision {precision:.3f}, recall {recall:.3f}."
        lines.append(advice.format(**point))
    return "\n".join(lines)


def map_labels(names: Sequence[str], split: Split) -> np.ndarray:
    """Classes are matched by name. A model whose classes are only numbered is taken to have the records' order."""
    labels = {name: label for label, name in enumerate(split.classes)}
    if labels.keys().isdisjoint(names):
        if list(names) == list(map(str, range(len(labels)))):
            return np.arange(len(labels))
        raise YoloError(
            f"{split.folder}: none of these classes ({', '.join(split.classes[:5])}) is among the model's "
            f"({', '.join(names[:5])}). Name the model's classes as the data does, with --labels."
        )
    return np.array([labels.get(name, -1) for name in names])
