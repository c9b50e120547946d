"""What each object is taken for."""

import numpy as np

from yolo.metrics.boxes import ImageBoxes, pairwise_iou

BACKGROUND = -1


def above(image: ImageBoxes, threshold: float) -> ImageBoxes:
    kept = image.scores > threshold
    return image._replace(boxes=image.boxes[kept], scores=image.scores[kept], labels=image.labels[kept])


def outcomes(image: ImageBoxes) -> np.ndarray:
    """[K, 2]: the true and the predicted label of each truth and each stray detection, with BACKGROUND for none.

    Detections of the right class choose first, at IoU 0.5. Ignored truths, and what lies on them, are left out.
    """
    iou = pairwise_iou(image.boxes, image.gt_boxes, image.crowds)
    is_near, is_same = iou >= 0.5, image.labels[:, None] == image.gt_labels
    is_free, is_stray = ~image.ignored, np.ones(len(iou), bool)
    predicted = np.full(len(is_free), BACKGROUND)
    for allowed in (is_near & is_same, is_near):
        for detection in np.flatnonzero(is_stray & allowed.any(axis=1)):
            merits = iou[detection] * (allowed[detection] & is_free)
            if merits.any():
                truth = merits.argmax()
                predicted[truth], is_free[truth], is_stray[detection] = image.labels[detection], False, False
        is_stray &= ~(is_near & is_same & image.ignored).any(axis=1)
    strays = np.column_stack([np.full(is_stray.sum(), BACKGROUND), image.labels[is_stray]])
    return np.concatenate([np.column_stack([image.gt_labels, predicted])[~image.ignored], strays])
