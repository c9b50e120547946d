"""All images' ground truth and detections in one table each, and the pairs of them that could match."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from yolo.metrics.boxes import ImageBoxes, areas, paired_iou

MIN_IOU = 0.5
PAIRS_AT_ONCE = 1 << 16


class MatchTable(NamedTuple):
    gt_labels: np.ndarray  # [G]
    gt_areas: np.ndarray
    ignored: np.ndarray
    crowds: np.ndarray
    scores: np.ndarray  # [D], image by image.
    labels: np.ndarray
    areas: np.ndarray
    ranks: np.ndarray  # In its image and class, from 0.
    best_first: np.ndarray  # The order of all D.
    near_detections: np.ndarray  # [P]: the pairs of one image and class that reach MIN_IOU, in rising order.
    near_gt: np.ndarray
    near_overlaps: np.ndarray
    most_gt_boxes: int  # Of one class in one image.

    @classmethod
    def of(cls, images: Sequence[ImageBoxes] | MatchTable) -> MatchTable:
        if isinstance(images, MatchTable):
            return images

        def joined(name: str) -> np.ndarray:
            return np.concatenate([getattr(image, name) for image in images])

        def groups(labels: np.ndarray, name: str) -> np.ndarray:
            numbers = np.repeat(np.arange(len(images)), [len(getattr(image, name)) for image in images])
            return numbers << 32 | labels

        gt_labels, labels = (joined(name).astype(np.int64) for name in ("gt_labels", "labels"))
        boxes, scores, crowds = joined("boxes").astype(np.float64), joined("scores"), joined("crowds")
        gt_areas = [areas(x.gt_boxes.astype(np.float64)) if x.gt_areas is None else x.gt_areas for x in images]
        own_groups = groups(labels, "labels")
        true_groups = groups(gt_labels, "gt_labels")
        near = _near_pairs(boxes, own_groups, joined("gt_boxes"), true_groups, crowds)
        by_group, ranks = np.argsort(own_groups, kind="stable"), np.empty(len(labels), np.int64)
        ranks[by_group] = np.arange(len(labels)) - np.searchsorted(own_groups[by_group], own_groups[by_group])
        truths = gt_labels, np.concatenate(gt_areas), joined("difficult") | crowds, crowds
        detections = scores, labels, areas(boxes), ranks, np.argsort(-scores, kind="stable")
        most_gt_boxes = int(np.unique(true_groups, return_counts=True)[1].max(initial=0))
        return cls(*truths, *detections, near[0], near[1], near[2], most_gt_boxes)


def _near_pairs(
    boxes: np.ndarray, groups: np.ndarray, truths: np.ndarray, true_groups: np.ndarray, crowds: np.ndarray
) -> list[np.ndarray]:
    by_group = np.argsort(true_groups, kind="stable")
    firsts, ends = (np.searchsorted(true_groups[by_group], groups, side) for side in ("left", "right"))
    counts, found = ends - firsts, []
    cuts = np.flatnonzero(np.diff(np.cumsum(counts) // PAIRS_AT_ONCE)) + 1
    for part in np.split(np.arange(len(boxes)), cuts):
        detections = np.repeat(part, counts[part])
        starts = np.repeat(firsts[part] + counts[part] - np.cumsum(counts[part]), counts[part])
        others = by_group[starts + np.arange(len(detections))]
        overlaps = paired_iou(boxes[detections], truths[others], crowds[others])
        found.append([column[overlaps >= MIN_IOU] for column in (detections, others, overlaps)])
    return [np.concatenate(columns) for columns in zip(*found, strict=True)]
