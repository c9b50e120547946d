"""Scoring a detector on a split of records."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from yolo.config.settings import IOU_THRESHOLD, SCORING_THRESHOLD, EvaluateSettings
from yolo.console import progress, table
from yolo.datasets.foreign import open_any_records
from yolo.datasets.images import decode_pixels
from yolo.datasets.problems import UnusableError
from yolo.datasets.records import Record, Split
from yolo.errors import YoloError
from yolo.files import write_json
from yolo.inference.detector import Detector
from yolo.inference.loading import open_detector
from yolo.inference.resizing import Prepared
from yolo.metrics.boxes import ImageBoxes
from yolo.metrics.coco import coco_scores
from yolo.metrics.pool import Pool
from yolo.metrics.voc import mean_score, rank_detections
from yolo.runs.locate import locate_from_settings, records_of_run
from yolo.threads import map_ahead

logger = logging.getLogger(__name__)


def prepare_split(detector: Detector, split: Split, numbers: range | None = None) -> Iterator[tuple[Record, Prepared]]:
    """All pictures at the network's size, or those with these numbers."""

    def prepare(record: Record) -> tuple[Record, Prepared]:
        try:
            return record._replace(encoded=b""), detector.prepare(decode_pixels(record.encoded, upright=False))
        except UnusableError as error:
            raise YoloError(
                f"{split.folder}: the picture {record.filename} is {error}. Make the records again."
            ) from None

    return map_ahead(prepare, split if numbers is None else split.read(numbers), detector.ahead)


def detect_split(
    detector: Detector,
    prepared: Iterable[tuple[Record, Prepared]],
    label_map: np.ndarray,
    score_threshold: float = SCORING_THRESHOLD,
    iou_threshold: float = IOU_THRESHOLD,
) -> list[ImageBoxes]:
    """Truths beside detections. `label_map` gives the records' label for each of the model's, or -1."""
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


def evaluate_model(settings: EvaluateSettings) -> dict[str, Any]:
    """Prints the figures, writes them if asked, and returns them."""
    data = settings.data or records_of_run(settings.model, "a model is scored on labelled pictures")
    split = open_any_records(data).split(settings.split)
    model = locate_from_settings(settings)
    label_map = map_labels(model.info.classes, split)
    if settings.output:
        settings.output.parent.mkdir(parents=True, exist_ok=True)
    with open_detector(model, settings) as detector:
        prepared = progress(prepare_split(detector, split), split.images, "evaluating")
        images = detect_split(detector, prepared, label_map, settings.score_threshold, settings.iou_threshold)

    report = score_images(images, split.classes) | {
        "split": split.name,
        "images": split.images,
        "score_threshold": settings.score_threshold,
        "iou_threshold": settings.iou_threshold,
        "score_floor": detector.score_floor,
    }
    if report["ap50"] is None:
        raise YoloError(f"{data}: the {split.name} split has no boxes to score against. Use another --split.")
    logger.info(_describe(report))
    if settings.output:
        write_json(settings.output, report)
    return report


def score_images(images: Sequence[ImageBoxes], classes: Sequence[str]) -> dict[str, Any]:
    pool = Pool.of(images)
    ranking, (coco, coco_per_class) = rank_detections(pool, len(classes)), coco_scores(pool, len(classes))
    scores = ranking.class_scores()

    def best_f1(label: int | None) -> dict[str, float] | None:
        point = ranking.best_f1(label)
        return point._asdict() if point else None

    return {
        "ap50": mean_score([score.ap50 for score in scores]),
        "ap50_voc07": mean_score([score.ap50_voc07 for score in scores]),
        "coco": coco,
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
    rows = [*(row(*item) for item in report["per_class"].items()), row("all", report | {"truths": truths})]
    lines = [
        f"On the {report['images']:,} images of {report['split']}:",
        table([["", "boxes", "AP50", "VOC07", "COCO AP", "best F1", "at score"], *rows]),
        "COCO: AP {ap:.3f}, AP50 {ap50:.3f}, AP75 {ap75:.3f}".format(**report["coco"]),
    ]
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
    if unknown := sorted(labels.keys() - set(names)):
        logger.warning(f"the model has no class called {', '.join(unknown)}. Each scores 0; --labels can rename them.")
    return np.array([labels.get(name, -1) for name in names])
