"""COCO's twelve figures, by the rules of pycocotools. A difficult object is ignored, like one of another size."""

from collections.abc import Sequence

import numpy as np

from yolo.metrics.boxes import ImageBoxes, precision_envelope
from yolo.metrics.match_table import MatchTable

_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_AREA_RANGES = np.array([[0, 1e10], [0, 32**2], [32**2, 96**2], [96**2, 1e10]])
USUAL_LIMIT = 100  # Of the detections that count, for each image and class.

Figures = dict[str, float]  # In pycocotools' order. One that has no ground truth to go by is -1.


def _outside_ranges(sizes: np.ndarray) -> np.ndarray:
    """bool [len(sizes), ranges]"""
    return (sizes[:, None] < _AREA_RANGES[:, 0]) | (sizes[:, None] > _AREA_RANGES[:, 1])


def _match(pool: MatchTable, ignored: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Which detections are hits, and which count at all: both bool [D, ranges, thresholds].

    Detections of one rank never compete, so all images and classes take their turn together.
    """
    is_hit = np.zeros((len(pool.ranks), len(_AREA_RANGES), len(_THRESHOLDS)), bool)
    counts = ~_outside_ranges(pool.areas)[:, :, None] | is_hit
    is_free = np.ones((len(ignored), *is_hit.shape[1:]), bool)
    pair_ranks = pool.ranks[pool.near_detections]
    for rank in np.unique(pair_ranks[pair_ranks < limit]):
        pairs = np.flatnonzero(pair_ranks == rank)
        detections, starts, owners = np.unique(pool.near_detections[pairs], return_index=True, return_inverse=True)
        near, overlaps = pool.near_gt[pairs], pool.near_overlaps[pairs, None, None]
        # Any ordinary ground-truth box beats every ignored one, and the last wins a tie.
        merits = (is_free[near] & (overlaps >= _THRESHOLDS)) * (overlaps + ~ignored[near][:, :, None])
        is_best = (merits > 0) & (merits == np.maximum.reduceat(merits, starts)[owners])
        winners = np.maximum.reduceat(is_best * np.arange(1, len(near) + 1, dtype=np.int32)[:, None, None], starts)
        rows, ranges, thresholds = found = np.nonzero(winners)
        truths, cells = near[winners[found] - 1], (detections[rows], ranges, thresholds)
        is_free[truths, ranges, thresholds] = pool.crowds[truths]  # A crowd takes any number.
        is_hit[cells] = counts[cells] = ~ignored[truths, ranges]
    return is_hit, counts


def detection_limit(pool: MatchTable) -> int:
    """COCO's own, unless an image has more boxes of a class than that. Then it is twice their number."""
    return USUAL_LIMIT if pool.most_gt_boxes <= USUAL_LIMIT else 2 * pool.most_gt_boxes


def coco_scores(images: Sequence[ImageBoxes] | MatchTable, classes: int) -> tuple[Figures, list[Figures]]:
    """The figures of all classes together, and of each."""
    pool = MatchTable.of(images)
    ranks, ignored = pool.ranks, _outside_ranges(pool.gt_areas) | pool.ignored[:, None]
    limits = 1, 10, detection_limit(pool)
    is_hit, counts = _match(pool, ignored, limits[-1])
    order = pool.best_first[ranks[pool.best_first] < limits[-1]]
    labels, truths = pool.labels[order], np.zeros((classes, len(_AREA_RANGES)), np.int64)
    np.add.at(truths, pool.gt_labels, ~ignored)

    precision = np.full((len(_AREA_RANGES), classes, len(_THRESHOLDS)), np.nan)
    recall = np.full((len(limits), *precision.shape), np.nan)
    for label in np.flatnonzero(truths[:, 0]):
        rows = order[labels == label]
        for size in np.flatnonzero(truths[label]):
            hits, counted, total = is_hit[rows, size], counts[rows, size], truths[label, size]
            recall[:, size, label] = [hits[ranks[rows] < limit].sum(axis=0) / total for limit in limits]
            positions = np.searchsorted(np.arange(1, total + 1) / total, _RECALLS)
            for column in range(len(_THRESHOLDS)):
                envelope = precision_envelope(hits[counted[:, column], column])
                precision[size, label, column] = envelope[positions[positions < len(envelope)]].sum() / len(_RECALLS)

    each = [_summarise(precision[:, [label]], recall[:, :, [label]]) for label in range(classes)]
    return _summarise(precision, recall), each


def _summarise(precision: np.ndarray, recall: np.ndarray) -> Figures:
    """Takes [ranges, classes, thresholds] and [limits, ranges, classes, thresholds]."""
    sizes = list(enumerate(("small", "medium", "large"), 1))
    figures = {"ap": precision[0], "ap50": precision[0, :, 0], "ap75": precision[0, :, 5]}
    figures |= {f"ap_{name}": precision[size] for size, name in sizes}
    figures |= {f"ar{limit}": recall[number, 0] for number, limit in enumerate((1, 10, USUAL_LIMIT))}
    figures |= {f"ar_{name}": recall[-1, size] for size, name in sizes}
    return {name: -1.0 if np.isnan(part).all() else float(np.nanmean(part)) for name, part in figures.items()}
