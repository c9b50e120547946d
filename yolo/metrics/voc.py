"""Pascal VOC's average precision at IoU 0.5, by the rules of its development kit, and the best F1 by the same."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from yolo.metrics.boxes import ImageBoxes, precision_envelope
from yolo.metrics.match_table import MatchTable


class ClassScore(NamedTuple):
    ap50: float | None  # All points. None for a class with no ground truth.
    ap50_voc07: float | None  # Eleven points.
    truths: int


class OperatingPoint(NamedTuple):
    """What the detections that score above a threshold achieve."""

    threshold: float
    precision: float
    recall: float
    f1: float


class Ranking(NamedTuple):
    """The D detections that count, best first."""

    scores: np.ndarray  # [D]
    labels: np.ndarray  # [D]
    is_hit: np.ndarray  # bool [D]
    truths: np.ndarray  # [classes]: how many there are to find.

    def precisions(self, label: int, points: int) -> np.ndarray:
        """The best precision at or past each of `points` even recalls from 0 to 1."""
        truths = int(self.truths[label])
        # Whole numbers, since 0.1 * 3 overshoots a recall of exactly 0.3.
        hits_needed = np.maximum(-(-np.arange(points) * truths // (points - 1)), 1)
        return np.pad(precision_envelope(self.is_hit[self.labels == label]), (0, truths))[hits_needed - 1]

    def class_scores(self) -> list[ClassScore]:
        def score(label: int, truths: int) -> ClassScore:
            if not truths:
                return ClassScore(None, None, 0)
            area = precision_envelope(self.is_hit[self.labels == label]).sum() / truths
            return ClassScore(float(area), float(self.precisions(label, 11).mean()), truths)

        return [score(label, truths) for label, truths in enumerate(self.truths.tolist())]

    def best_f1(self, label: int | None = None) -> OperatingPoint | None:
        """Of one class, or of all detections together. None if nothing was found."""
        chosen = slice(None) if label is None else self.labels == label
        truths = self.truths.sum() if label is None else self.truths[label]
        scores, hits = self.scores[chosen].astype(np.float64), np.cumsum(self.is_hit[chosen])
        if not hits.any():
            return None
        # A threshold lies midway to the next score, so it cannot part equal ones.
        lower = np.append(scores[1:], scores[-1] * 0.999)
        f1 = 2 * hits / (np.arange(1, len(hits) + 1) + truths)
        last = int(np.argmax(f1 * (lower < scores)))
        figures = (scores[last] + lower[last]) / 2, hits[last] / (last + 1), hits[last] / truths, f1[last]
        return OperatingPoint(*map(float, figures))


def rank_detections(images: Sequence[ImageBoxes] | MatchTable, classes: int) -> Ranking:
    """Each detection looks only at the ground-truth box that it overlaps most."""
    pool = MatchTable.of(images)
    # A crowd takes only what fits no single object, or the objects in front of it could not be found.
    pairs = np.lexsort((-pool.near_overlaps, pool.crowds[pool.near_gt], pool.near_detections))
    matched, firsts = np.unique(pool.near_detections[pairs], return_index=True)
    truths = pool.near_gt[pairs[firsts]]
    is_hit, counts = np.zeros(len(pool.scores), bool), np.ones(len(pool.scores), bool)
    is_hit[matched[np.unique(truths, return_index=True)[1]]] = True
    counts[matched[pool.ignored[truths]]] = False
    order, totals = (
        pool.best_first[counts[pool.best_first]],
        np.bincount(pool.gt_labels[~pool.ignored], minlength=classes),
    )
    return Ranking(pool.scores[order], pool.labels[order], is_hit[order], totals)


def voc_scores(images: Sequence[ImageBoxes] | MatchTable, classes: int) -> list[ClassScore]:
    return rank_detections(images, classes).class_scores()


def mean_score(values: Sequence[float | None]) -> float | None:
    """The mean over the classes that have ground truth."""
    defined = [value for value in values if value is not None]
    return sum(defined) / len(defined) if defined else None
