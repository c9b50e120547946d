"""Pascal VOC's average precision at IoU 0.5, by the rules of its development kit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from yolo.metrics.boxes import Picture, precision_envelope, same_class_iou


class ClassScore(NamedTuple):
    ap50: float | None  # All points. None for a class with no truths.
    ap50_voc07: float | None  # Eleven points.
    truths: int


def _match(picture: Picture) -> tuple[np.ndarray, np.ndarray]:
    """Which detections are hits, and which count at all. Each looks only at the truth that it overlaps most."""
    is_hit, counts = np.zeros(len(picture.scores), bool), np.ones(len(picture.scores), bool)
    if len(picture.true_labels):
        iou = same_class_iou(picture)
        matched = np.flatnonzero(iou.max(axis=1) >= 0.5)
        # A crowd takes only what fits no single object, or the objects in front of it could not be found.
        truths = ((iou[matched] + ~picture.crowds) * (iou[matched] >= 0.5)).argmax(axis=1)
        is_hit[matched[np.unique(truths, return_index=True)[1]]] = True
        counts[matched[picture.ignored[truths]]] = False
    return is_hit, counts


def voc_scores(pictures: Sequence[Picture], classes: int) -> list[ClassScore]:
    is_hit, counts = (np.concatenate(parts) for parts in zip(*map(_match, pictures), strict=True))
    order = np.argsort(-np.concatenate([picture.scores for picture in pictures])[counts], kind="stable")
    is_hit, labels = is_hit[counts][order], np.concatenate([picture.labels for picture in pictures])[counts][order]
    true_labels = np.concatenate([picture.true_labels[~picture.ignored] for picture in pictures])

    scores = []
    for label, truths in enumerate(np.bincount(true_labels, minlength=classes).tolist()):
        if not truths:
            scores.append(ClassScore(None, None, 0))
            continue
        envelope = precision_envelope(is_hit[labels == label])
        # Whole numbers, since 0.1 * 3 overshoots a recall of exactly 0.3.
        hits_needed = np.maximum(-(-np.arange(11) * truths // 10), 1)
        eleven_points = np.pad(envelope, (0, truths))[hits_needed - 1]
        scores.append(ClassScore(float(envelope.sum() / truths), float(eleven_points.mean()), truths))
    return scores


def mean_score(values: Sequence[float | None]) -> float | None:
    """The mean over the classes that have truths."""
    defined = [value for value in values if value is not None]
    return sum(defined) / len(defined) if defined else None
