"""What the metrics compare: each image's ground truth and detections, as x1, y1, x2, y2 edges in its own pixels."""

from typing import NamedTuple

import numpy as np


class ImageBoxes(NamedTuple):
    gt_boxes: np.ndarray  # [G, 4]
    gt_labels: np.ndarray  # [G]
    difficult: np.ndarray  # bool [G]
    boxes: np.ndarray  # [D, 4], best first.
    scores: np.ndarray  # [D]
    labels: np.ndarray  # [D]
    is_crowd: np.ndarray | None = None  # bool [G]
    gt_areas: np.ndarray | None = None  # [G], where they are not the boxes' own.

    @property
    def crowds(self) -> np.ndarray:
        return np.zeros_like(self.difficult) if self.is_crowd is None else self.is_crowd

    @property
    def ignored(self) -> np.ndarray:
        """bool [G]: the ground-truth boxes that need not be found."""
        return self.difficult | self.crowds


def areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def pairwise_iou(boxes: np.ndarray, others: np.ndarray, is_crowd: np.ndarray | bool = False) -> np.ndarray:
    """[len(boxes), len(others)]. Against a crowd among the others, it is the fraction of the box that lies inside."""
    return paired_iou(boxes[:, None], others[None], is_crowd)


def paired_iou(boxes: np.ndarray, others: np.ndarray, is_crowd: np.ndarray | bool) -> np.ndarray:
    """As `pairwise_iou`, for boxes [..., 4] that broadcast together."""
    a, b = boxes.astype(np.float64, copy=False), others.astype(np.float64, copy=False)
    sides = np.maximum(np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2]), 0)
    overlap = sides[..., 0] * sides[..., 1]
    return overlap / np.maximum(np.where(is_crowd, areas(a), areas(a) + areas(b) - overlap), 1e-30)


def precision_envelope(is_hit: np.ndarray) -> np.ndarray:
    """For ranked detections, the best precision at or after each hit. Entry k belongs to a recall of k + 1 boxes."""
    ranks = np.flatnonzero(is_hit) + 1
    return np.maximum.accumulate((np.arange(1, len(ranks) + 1) / ranks)[::-1])[::-1]
