"""Scoring by pycocotools, so that neither side of a comparison is judged by its own evaluator."""

import io
from contextlib import redirect_stdout
from typing import Any

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import yolo
from yolo.config.settings import SCORING_THRESHOLD
from yolo.datasets.images import decode_pixels
from yolo.datasets.records import Split
from yolo.support.storage import Location

Results = list[dict[str, Any]]  # COCO's result format. An image's id is its position in the split.


def _result(number: int, label: int, box_xyxy: list[float]) -> dict[str, Any]:
    x1, y1, x2, y2 = box_xyxy
    return {"image_id": number, "category_id": label, "bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1)}


def score(split: Split, results: Results) -> dict[str, float]:
    """mAP50-95 as `ap`, and mAP50 as `ap50`."""
    if not results:
        return {"ap": 0.0, "ap50": 0.0}
    boxes = [
        _result(number, int(label), (box * (record.size_wh * 2)).tolist()) | {"iscrowd": int(is_crowd)}
        for number, record in enumerate(split)
        for label, box, is_crowd in zip(record.labels, record.boxes, record.is_crowd, strict=True)
    ]
    with redirect_stdout(io.StringIO()):
        ground_truth = COCO()
        ground_truth.dataset = {
            "images": [{"id": number} for number in range(split.images)],
            "categories": [{"id": label} for label in range(len(split.classes))],
            "annotations": [box | {"id": number} for number, box in enumerate(boxes, 1)],
        }
        ground_truth.createIndex()
        evaluation = COCOeval(ground_truth, ground_truth.loadRes(results), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return {"ap": round(float(evaluation.stats[0]), 4), "ap50": round(float(evaluation.stats[1]), 4)}


def detect_with_last_model(run_dir: Location, split: Split) -> Results:
    detector = yolo.load(str(run_dir), checkpoint="last")
    images = (decode_pixels(record.encoded, upright=False) for record in split)
    return [
        _result(number, split.classes.index(name), box) | {"score": confidence}
        for number, found in enumerate(detector.detect(images, SCORING_THRESHOLD))
        for name, box, confidence in zip(found.names, found.boxes.tolist(), found.scores.tolist(), strict=True)
    ]
