"""Per-class NMS by plain IoU, in NumPy."""

import numpy as np

MAX_CANDIDATES = 30_000  # The best (box, class) pairs of an image that go into suppression.
BLOCK = 96  # Candidates that are settled among themselves at once.


def suppress(
    boxes: np.ndarray, scores: np.ndarray, score_threshold: float, iou_threshold: float
) -> tuple[np.ndarray, np.ndarray]:
    """For one image's boxes [A, 4] and scores [A, C]: the slots and labels that remain, best first."""
    flat = scores.ravel()
    candidates = np.flatnonzero(flat > score_threshold)
    if len(candidates) > MAX_CANDIDATES:
        candidates = np.sort(candidates[np.argpartition(-flat[candidates], MAX_CANDIDATES)[:MAX_CANDIDATES]])
    slots, labels = np.divmod(candidates, scores.shape[1])
    kept = survivors(boxes[slots], flat[candidates], labels, iou_threshold)
    return slots[kept], labels[kept]


def survivors(boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray, iou_threshold: float) -> np.ndarray:
    """Which of K candidates greedy NMS keeps, best first. Boxes are two opposite corners, [K, 4]."""
    waiting = np.lexsort((-scores, labels))
    if len(waiting) < 2:
        return waiting
    low, high = np.minimum(boxes[:, :2], boxes[:, 2:]).T, np.maximum(boxes[:, :2], boxes[:, 2:]).T
    # IoU > t is the same as overlap > t / (1 + t) * (area + other area), which needs no division.
    table = np.vstack([low, high, (high - low).prod(axis=0) * (iou_threshold / (1 + iou_threshold))])
    kept = []
    while len(waiting):
        block, waiting = waiting[:BLOCK], waiting[BLOCK:]
        beats = np.triu(_overlaps(table[:, block], table[:, block]) & (labels[block, None] == labels[block]), 1)
        # Each round settles at least one more link in every chain of overlaps.
        stays = ~beats.any(axis=0)
        while (stays != (stays := ~beats[stays].any(axis=0))).any():
            pass
        kept.append(block[stays])
        # Only the block's last class can have more candidates.
        if rivals := np.searchsorted(labels[waiting], labels[block[-1]], "right"):
            winners = kept[-1][labels[kept[-1]] == labels[block[-1]]]
            is_beaten = _overlaps(table[:, winners], table[:, waiting[:rivals]]).any(axis=0)
            waiting = np.concatenate([waiting[:rivals][~is_beaten], waiting[rivals:]])
    best = np.concatenate(kept)
    return best[np.argsort(-scores[best], kind="stable")]


def _overlaps(these: np.ndarray, those: np.ndarray) -> np.ndarray:
    """bool [K, L], for columns [5, K] and [5, L] of the table."""
    (x1, y1, x2, y2, share), (left, top, right, bottom, other_share) = these[:, :, None], np.ascontiguousarray(those)
    width, height = np.minimum(x2, right), np.minimum(y2, bottom)
    width -= np.maximum(x1, left)
    height -= np.maximum(y1, top)
    # A negative product is as good as none, so only one side needs a floor.
    height *= np.maximum(width, 0, out=width)
    height -= share
    return height > other_share
