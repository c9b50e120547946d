"""COCO's twelve figures, by the rules of pycocotools. A difficult object is ignored, like one of another size."""

from collections.abc import Sequence

import numpy as np

from yolo.metrics.boxes import Picture, areas, precision_envelope, same_class_iou

_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_AREA_RANGES = np.array([[0, 1e10], [0, 32**2], [32**2, 96**2], [96**2, 1e10]])
_LIMITS = (1, 10, 100)  # Detections per picture and class.

Figures = dict[str, float]  # In pycocotools' order. One that has no truths to go by is -1.


def _outside_ranges(boxes: np.ndarray, given_areas: np.ndarray | None = None) -> np.ndarray:
    """bool [len(boxes), ranges]"""
    sizes = (areas(boxes.astype(np.float64)) if given_areas is None else given_areas)[:, None]
    return (sizes < _AREA_RANGES[:, 0]) | (sizes > _AREA_RANGES[:, 1])


def _ignored_truths(picture: Picture) -> np.ndarray:
    return _outside_ranges(picture.true_boxes, picture.true_areas) | picture.ignored[:, None]


def _match(picture: Picture) -> tuple[np.ndarray, ...]:
    """Per detection: score, label, rank in its class, and is_hit and counts, both bool [ranges, thresholds]."""
    by_class = np.argsort(picture.labels, kind="stable")
    ranks = np.empty(len(by_class), np.int64)
    ranks[by_class] = np.arange(len(by_class)) - np.searchsorted(picture.labels[by_class], picture.labels[by_class])
    kept = ranks < _LIMITS[-1]
    picture = picture._replace(boxes=picture.boxes[kept], scores=picture.scores[kept], labels=picture.labels[kept])

    iou, ignored, crowds = same_class_iou(picture), _ignored_truths(picture), picture.crowds
    is_hit = np.zeros((len(iou), len(_AREA_RANGES), len(_THRESHOLDS)), bool)
    counts = ~_outside_ranges(picture.boxes)[:, :, None] | is_hit
    is_free = np.ones((len(ignored), *is_hit.shape[1:]), bool)
    ranges, thresholds = np.indices(is_hit.shape[1:])
    for detection in np.flatnonzero((iou >= _THRESHOLDS[0]).any(axis=1)):
        near = np.flatnonzero(iou[detection] >= _THRESHOLDS[0])[::-1]  # Reversed: the last truth wins a tie.
        overlaps = iou[detection, near][:, None, None]
        # Any ordinary truth beats every ignored one.
        merits = (is_free[near] & (overlaps >= _THRESHOLDS)) * (overlaps + ~ignored[near][:, :, None])
        found, truths = merits.any(axis=0), near[merits.argmax(axis=0)]
        is_free[truths, ranges, thresholds] &= ~found | crowds[truths]  # A crowd takes any number.
        is_hit[detection] = found & ~ignored[truths, ranges]
        counts[detection] = np.where(found, is_hit[detection], counts[detection])
    return picture.scores, picture.labels, ranks[kept], is_hit, counts


def coco_scores(pictures: Sequence[Picture], classes: int) -> tuple[Figures, list[Figures]]:
    """The figures of all classes together, and of each."""
    scores, labels, ranks, is_hit, counts = (
        np.concatenate(parts) for parts in zip(*map(_match, pictures), strict=True)
    )
    order = np.argsort(-scores, kind="stable")
    labels = labels[order]
    truths = np.zeros((classes, len(_AREA_RANGES)), np.int64)
    for picture in pictures:
        np.add.at(truths, picture.true_labels, ~_ignored_truths(picture))

    precision = np.full((len(_AREA_RANGES), classes, len(_THRESHOLDS)), np.nan)
    recall = np.full((len(_LIMITS), *precision.shape), np.nan)
    for label in np.flatnonzero(truths[:, 0]):
        rows = order[labels == label]
        for size in np.flatnonzero(truths[label]):
            hits, counted, total = is_hit[rows, size], counts[rows, size], truths[label, size]
            recall[:, size, label] = [hits[ranks[rows] < limit].sum(axis=0) / total for limit in _LIMITS]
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
    figures |= {f"ar{limit}": recall[number, 0] for number, limit in enumerate(_LIMITS)}
    figures |= {f"ar_{name}": recall[-1, size] for size, name in sizes}
    return {name: -1.0 if np.isnan(part).all() else float(np.nanmean(part)) for name, part in figures.items()}
