"""What each object is taken for."""

import numpy as np

from yolo.metrics.boxes import Picture, pairwise_iou

BACKGROUND = -1


def above(picture: Picture, threshold: float) -> Picture:
    kept = picture.scores > threshold
    return picture._replace(boxes=picture.boxes[kept], scores=picture.scores[kept], labels=picture.labels[kept])


def outcomes(picture: Picture) -> np.ndarray:
    """[K, 2]: the true and the predicted label of each truth and each stray detection, with BACKGROUND for none.

    Detections of the right class choose first, at IoU 0.5. Ignored truths, and what lies on them, are left out.
    """
    iou = pairwise_iou(picture.boxes, picture.true_boxes, picture.crowds)
    is_near, is_same = iou >= 0.5, picture.labels[:, None] == picture.true_labels
    is_free, is_stray = ~picture.ignored, np.ones(len(iou), bool)
    predicted = np.full(len(is_free), BACKGROUND)
    for allowed in (is_near & is_same, is_near):
        for detection in np.flatnonzero(is_stray & allowed.any(axis=1)):
            merits = iou[detection] * (allowed[detection] & is_free)
            if merits.any():
                truth = merits.argmax()
                predicted[truth], is_free[truth], is_stray[detection] = picture.labels[detection], False, False
        is_stray &= ~(is_near & is_same & picture.ignored).any(axis=1)
    strays = np.column_stack([np.full(is_stray.sum(), BACKGROUND), picture.labels[is_stray]])
    return np.concatenate([np.column_stack([picture.true_labels, predicted])[~picture.ignored], strays])
