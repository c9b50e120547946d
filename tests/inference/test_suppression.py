import cv2
import numpy as np
import pytest

from yolo.export.comparison import nms_difference
from yolo.inference.suppression import suppress
from yolo.metrics.boxes import pairwise_iou
from yolo.runs.export_info import Suppression


def plain_nms(boxes, scores, score_threshold, iou_threshold, limit=None):
    """Pairs of slot and label, as a textbook would find them."""
    pairs = []
    for label, own in enumerate(scores.T):
        kept = []
        for slot in np.argsort(-own, kind="stable"):
            if own[slot] > score_threshold and not (pairwise_iou(boxes[[slot]], boxes[kept]) > iou_threshold).any():
                kept.append(slot)
        pairs += [(slot, label) for slot in kept[:limit]]
    return pairs


def random_case(seed, slots, classes, size):
    random = np.random.default_rng(seed)
    corners = random.random((slots, 2), np.float32)
    boxes = np.hstack([corners, corners + size * (0.5 + random.random((slots, 2), np.float32))])
    return boxes, random.random((slots, classes), np.float32)


@pytest.mark.parametrize("seed", range(20))
def test_suppression_equals_opencvs(seed):
    random = np.random.default_rng(seed)
    slots, classes, iou = int(2 ** random.uniform(1, 11)), random.choice([1, 3, 20]), random.choice([0, 0.2, 0.45, 0.9])
    boxes, scores = random_case(seed, slots, classes, random.choice([0.03, 0.2, 1]).item())
    slots, labels = np.nonzero(scores > 0.3)
    xywh = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])[slots]
    kept = cv2.dnn.NMSBoxesBatched(xywh.tolist(), scores[slots, labels].tolist(), labels.tolist(), 0, iou)
    found = suppress(boxes, scores, 0.3, iou.item())
    assert set(zip(*found, strict=True)) == set(zip(slots[kept], labels[kept], strict=True))
    assert (np.diff(scores[found]) <= 0).all()


def test_a_chain_of_overlaps_keeps_every_other_box():
    boxes = np.float32([[x, 0, x + 4, 1] for x in range(500)])
    slots, _ = suppress(boxes, np.linspace(1, 0.5, 500, dtype=np.float32)[:, None], 0, 0.5)
    assert slots.tolist() == list(range(0, 500, 2))


def test_the_export_check_passes_right_rows_and_no_others():
    boxes, scores = random_case(0, 60, 3, 0.3)

    def difference(pairs, edit=lambda rows: rows):
        rows = edit(np.array([(*boxes[slot], scores[slot, label], label) for slot, label in pairs]))
        found = {"detections": rows, "batch_index": np.zeros(len(rows), int)}
        limits = Suppression(score_threshold=0.25, iou_threshold=0.45, max_per_class=300)
        return nms_difference(found, {"boxes": boxes[None], "scores": scores[None]}, (1, 1), limits, 1e-3)

    right = plain_nms(boxes, scores, 0.25, 0.45)
    assert difference(right) == 0
    wrong = [
        right[1:],
        right + right[:1],
        *(plain_nms(boxes, scores, *x) for x in [(0.25, 0.6), (0.25, 0.3), (0.1, 0.45)]),
    ]
    assert all(difference(pairs) > 1e-3 for pairs in wrong)
    assert difference(right, lambda rows: rows[:, [1, 0, 3, 2, 4, 5]]) > 1e-3
    assert difference(right, lambda rows: np.column_stack([rows[:, :5], (rows[:, 5] + 1) % 3])) > 1e-3
