"""Images scored per second, beside pycocotools. Ours also gives the VOC figures and those of each class."""

import contextlib
import io
import time
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np

from benchmarks.measure import report_row
from yolo.inference.evaluation import score_images
from yolo.metrics.boxes import ImageBoxes

MUST_REACH = 5.0
IMAGES, DETECTIONS, CLASSES = 5000, 100, 80


def _draw_image(random: np.random.Generator) -> ImageBoxes:
    """Much as in COCO: about seven objects of a few classes, several near misses for each, and stray boxes."""

    def boxes(count: int) -> np.ndarray:
        corners = random.uniform(0, 500, (count, 2))
        return np.hstack([corners, corners + np.exp(random.uniform(2, 5.5, (count, 2)))])

    truths, near = boxes(random.geometric(1 / 7)), DETECTIONS // 2
    gt_labels = random.choice(random.integers(CLASSES, size=3), len(truths))
    aims = random.integers(len(truths), size=near)
    errors = random.normal(0, 0.15, (near, 4)).clip(-0.45, 0.45) * np.tile(truths[aims, 2:] - truths[aims, :2], 2)
    found = np.vstack([truths[aims] + errors, boxes(DETECTIONS - near)])
    labels = np.concatenate([gt_labels[aims], random.integers(CLASSES // 4, size=DETECTIONS - near)])
    scores = np.sort(random.random(DETECTIONS))[::-1]
    return ImageBoxes(truths, gt_labels, np.zeros(len(truths), bool), found, scores, labels)


def _ours(images: Sequence[ImageBoxes]) -> dict[str, Any]:
    started = time.perf_counter()
    ap = score_images(images, list(map(str, range(CLASSES))))["coco"]["ap"]
    return {"value": len(images) / (time.perf_counter() - started), "ap": ap}


def _theirs(images: Sequence[ImageBoxes]) -> dict[str, Any]:
    """Building its index is not timed."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    def entries(number: int, boxes: np.ndarray, labels: np.ndarray) -> Iterator[dict[str, Any]]:
        for (x1, y1, x2, y2), label in zip(boxes.tolist(), labels.tolist(), strict=True):
            place = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1)}
            yield {"image_id": number, "category_id": label, "iscrowd": 0} | place

    truths = [entry for n, each in enumerate(images) for entry in entries(n, each.gt_boxes, each.gt_labels)]
    found = [
        entry | {"score": score}
        for n, each in enumerate(images)
        for entry, score in zip(entries(n, each.boxes, each.labels), each.scores.tolist(), strict=True)
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        reference = COCO()
        listed, categories = ([{"id": number} for number in range(count)] for count in (len(images), CLASSES))
        annotations = [entry | {"id": number} for number, entry in enumerate(truths, 1)]
        reference.dataset = {"info": {}, "images": listed, "categories": categories, "annotations": annotations}
        reference.createIndex()
        evaluator = COCOeval(reference, reference.loadRes(found), "bbox")
        started = time.perf_counter()
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
    rate = len(images) / (time.perf_counter() - started)
    return {"value": rate, "ap": float(evaluator.stats[0]), "name": f"pycocotools {version('pycocotools')}"}


def rows(repeats: int) -> Iterator[dict[str, Any]]:
    random = np.random.default_rng(0)
    images = [_draw_image(random) for _ in range(IMAGES)]
    runs = [(_ours(images), _theirs(images)) for _ in range(repeats)]
    yield report_row("metrics", MUST_REACH, runs) | {"coco_ap": [side["ap"] for side in runs[0]]}
