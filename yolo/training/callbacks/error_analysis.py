"""findings.json: what a model gets right and wrong. It lets a resumed run still report on an earlier best model."""

from collections import Counter
from collections.abc import Sequence
from pathlib import PureWindowsPath

import numpy as np
from PIL import Image
from pydantic import BaseModel, ValidationError

from yolo.config.settings import SCORE_THRESHOLD
from yolo.datasets.images import decode_pixels
from yolo.datasets.records import Split
from yolo.metrics.boxes import ImageBoxes
from yolo.metrics.confusion import above, outcomes
from yolo.metrics.voc import OperatingPoint, rank_detections
from yolo.support import pages
from yolo.support.storage import Location

RECALL_POINTS = 51
WORST_IMAGES = 8
IMAGE_SIDE = 300
SHOWN_BOXES = 300

Box = tuple[list[float], str, int]  # As `pages.boxed_image` takes it.


class ClassAnalysis(BaseModel):
    label: int
    truths: int
    ap50: float
    precisions: list[float]  # At even recalls from 0 to 1.
    best_f1: OperatingPoint | None


class Shown(BaseModel):
    filename: str
    address: str
    size_wh: tuple[int, int]
    mistakes: int
    truths: list[Box]
    predictions: list[Box]


class ErrorAnalysis(BaseModel):
    step: int
    split: str
    images: int
    names: list[str]  # By the records' labels.
    best_f1: OperatingPoint | None
    threshold: float  # Of the confusions and the images.
    classes: list[ClassAnalysis]  # Those that have ground truth.
    confusions: list[tuple[int, int, int]]  # The true label, the predicted one, and how often.
    worst: list[Shown]


def read_analysis(path: Location) -> ErrorAnalysis | None:
    try:
        return ErrorAnalysis.model_validate_json(path.read_bytes())
    except FileNotFoundError, ValidationError:
        return None


def examine(step: int, split: Split, images: Sequence[ImageBoxes]) -> ErrorAnalysis:
    """Takes the split's first images, in order."""
    ranking = rank_detections(images, len(split.classes))
    point = ranking.best_f1()
    threshold = point.threshold if point else SCORE_THRESHOLD
    images = [above(image, threshold) for image in images]
    pairs = list(map(outcomes, images))
    mistakes = np.array([np.count_nonzero(rows[:, 0] != rows[:, 1]) for rows in pairs])
    counts = Counter(map(tuple, np.concatenate(pairs).tolist()))
    worst = [number for number in np.argsort(-mistakes, kind="stable")[:WORST_IMAGES].tolist() if mistakes[number]]
    return ErrorAnalysis(
        step=step,
        split=split.name,
        images=len(images),
        names=split.classes,
        best_f1=point,
        threshold=threshold,
        classes=[
            ClassAnalysis(
                label=label,
                truths=score.truths,
                ap50=score.ap50,
                precisions=ranking.precisions(label, RECALL_POINTS).round(3).tolist(),
                best_f1=ranking.best_f1(label),
            )
            for label, score in enumerate(ranking.class_scores())
            if score.ap50 is not None
        ],
        confusions=[(true, predicted, count) for (true, predicted), count in counts.items()],
        worst=[_show(split, number, images[number], int(mistakes[number])) for number in worst],
    )


def _show(split: Split, number: int, image: ImageBoxes, mistakes: int) -> Shown:
    (record,) = split.read(range(number, number + 1))
    width, height = (max(1, round(side * IMAGE_SIDE / max(record.size_wh))) for side in record.size_wh)

    def boxes(corners: np.ndarray, labels: np.ndarray, notes: Sequence[str]) -> list[Box]:
        rows = zip((corners / (record.size_wh * 2)).round(4).tolist(), labels.tolist(), notes, strict=True)
        return [(box, split.classes[label] + note, label) for box, label, note in rows][:SHOWN_BOXES]

    return Shown(
        filename=PureWindowsPath(record.filename).name,  # Other tools store whole paths.
        address=pages.jpeg_address(
            Image.fromarray(decode_pixels(record.encoded, upright=False)).resize((width, height), reducing_gap=2)
        ),
        size_wh=(width, height),
        mistakes=mistakes,
        truths=boxes(
            image.gt_boxes, image.gt_labels, [(" (ignored)" if flag else "") for flag in image.ignored.tolist()]
        ),
        predictions=boxes(image.boxes, image.labels, [f" {score:.2f}" for score in image.scores]),
    )
