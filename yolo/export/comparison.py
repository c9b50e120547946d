"""How far a file's outputs lie from those of its model."""

import numpy as np
from PIL import Image

from yolo.inference.engine import Outputs
from yolo.metrics.boxes import pairwise_iou
from yolo.runs.export_info import Suppression

IOU_SLACK = 10  # A small error in a box makes up to this many times as much in an IoU.
TRIAL_CANDIDATES = 50


def probe_images(size_wh: tuple[int, int]) -> np.ndarray:
    """uint8 [2, H, W, 3]: noise, and blobs. They stand in where no real images are at hand."""
    random = np.random.default_rng(0)
    grids = (random.integers(0, 256, (*shape, 3), np.uint8) for shape in (size_wh[::-1], (8, 8)))
    return np.stack([np.asarray(Image.fromarray(grid).resize(size_wh)) for grid in grids])


def relative_errors(found: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Relative above 1, since a box that is far too large is never exact."""
    return np.abs(found - expected) / np.maximum(np.abs(expected), 1)


def raw_difference(found: Outputs, expected: Outputs) -> float:
    """The largest in any box or score."""
    if any(found[name].shape != expected[name].shape for name in ("boxes", "scores")):
        return np.inf
    return float(np.max([relative_errors(found[name], expected[name]).max() for name in ("boxes", "scores")]))


def trial_suppression(scores: np.ndarray, suppression: Suppression) -> Suppression | None:
    """If nothing in the probes passes its threshold, the same NMS with one that a few dozen do pass."""
    if (scores > suppression.score_threshold).any():
        return None
    best = np.sort(scores, axis=None)[-TRIAL_CANDIDATES:]
    return suppression.model_copy(update={"score_threshold": max(0.0, 0.999 * float(best[0]))})


def nms_difference(
    found: Outputs, expected: Outputs, size_wh: tuple[int, int], suppression: Suppression, slack: float
) -> float:
    """The largest difference between a row and its box and score, or infinity if NMS could not have given these rows.

    Nearly equal scores may be taken in either order, so this tests what any right result has in common.

    Args:
        found: `detections` and `batch_index`.
        expected: `boxes` and `scores`, from before NMS.
        size_wh: The input's.
        suppression: What the file should have done.
        slack: How far a box may be off, and a score as a fraction of the best.
    """
    if not set(found["batch_index"].tolist()) <= set(range(len(expected["scores"]))):
        return np.inf
    differences, margin = [0.0], slack * float(expected["scores"].max(initial=0))
    for number, (boxes, scores) in enumerate(zip(expected["boxes"], expected["scores"], strict=True)):
        rows = found["detections"][found["batch_index"] == number] / [*size_wh, *size_wh, 1, 1]
        floor = rows[:, 4].min() if len(rows) == suppression.max_detections else suppression.score_threshold
        if (rows[:, 4] < suppression.score_threshold - margin).any() or not np.isin(
            rows[:, 5], range(scores.shape[1])
        ).all():
            return np.inf
        for label, own in enumerate(scores.T):
            kept = rows[rows[:, 5] == label, :5]
            own_floor = max(floor, kept[:, 4].min()) if len(kept) == suppression.max_per_class else floor
            slots = np.flatnonzero(own > own_floor - margin)
            candidates = np.column_stack([boxes[slots], own[slots]])
            differences.append(_class_difference(kept, candidates, own_floor, suppression.iou_threshold, margin, slack))
    return float(np.max(differences))


def _class_difference(
    kept: np.ndarray, candidates: np.ndarray, floor: float, iou_threshold: float, margin: float, slack: float
) -> float:
    """Both are rows of x1, y1, x2, y2 and score."""
    is_open = candidates[:, 4] > floor + margin  # It must be kept, or beaten by one that is.
    if len(kept) > len(candidates) or (np.triu(_iou(kept, kept), 1) > iou_threshold + IOU_SLACK * slack).any():
        return np.inf
    differences = [0.0]
    for row in kept:
        errors = relative_errors(row, candidates).max(axis=1)
        differences.append(errors.min())
        is_beaten = (_iou(row[None], candidates)[0] > iou_threshold - IOU_SLACK * slack) & (
            candidates[:, 4] <= row[4] + margin
        )
        is_open &= ~is_beaten & (errors > slack)
    return np.inf if is_open.any() else float(np.max(differences))


def _iou(these: np.ndarray, those: np.ndarray) -> np.ndarray:
    boxes, others = (np.sort(rows[:, :4].reshape(-1, 2, 2), axis=1).reshape(-1, 4) for rows in (these, those))
    return pairwise_iou(boxes, others)
