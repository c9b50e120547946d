"""The modern recipe's loss: CIoU for boxes, and cross-entropy for objectness and classes."""

import math
from collections.abc import Sequence

import tensorflow as tf

from yolo.darknet.heads import AnchorHead, GaussianYolo, Region
from yolo.darknet.network import Network
from yolo.model.heads import corners, offsets_and_gains
from yolo.model.targets import HeadTargets, Truths, outside_crowds
from yolo.model.tensorflow_ops import TENSORFLOW

_TINY = 1e-9


def complete_iou(boxes: tf.Tensor, truths: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The IoU and the CIoU, [...], of x1, y1, x2, y2 boxes [..., 4]."""
    (low, high), (true_low, true_high) = tf.split(boxes, 2, axis=-1), tf.split(truths, 2, axis=-1)
    width, height = tf.unstack(high - low + _TINY, axis=-1)
    true_width, true_height = tf.unstack(true_high - true_low, axis=-1)
    overlap_w, overlap_h = tf.unstack(tf.nn.relu(tf.minimum(high, true_high) - tf.maximum(low, true_low)), axis=-1)
    overlap = overlap_w * overlap_h
    iou = overlap / (width * height + true_width * true_height - overlap)
    diagonal = tf.reduce_sum(tf.square(tf.maximum(high, true_high) - tf.minimum(low, true_low)), axis=-1)
    distance = tf.reduce_sum(tf.square(low + high - true_low - true_high), axis=-1) / 4
    aspect = 4 / math.pi**2 * tf.square(tf.atan2(true_width, true_height) - tf.atan2(width, height))
    return iou, iou - distance / diagonal - aspect * tf.stop_gradient(aspect / (1 - iou + aspect + 1e-6))


def count_positives(targets: Sequence[HeadTargets]) -> tf.Tensor:
    return tf.add_n([tf.reduce_sum(head.used) for head in targets])


def modern_loss(
    network: Network,
    logits: Sequence[tf.Tensor],
    targets: Sequence[HeadTargets],
    crowds: Truths,
    gains: Sequence[float],
) -> tf.Tensor:
    """The loss summed over these pictures.

    Args:
        network: The network.
        logits: From a training pass of `forward`.
        targets: For the same pictures.
        crowds: Where nothing is taught as background.
        gains: The weights of the boxes, the objectness and the classes.
    """
    picked, boxes, all_slots, extras = [], [], [], []
    for head, output, head_targets in zip(network.anchor_heads, logits, targets, strict=True):
        entries = tf.reshape(output, [-1, head.slots, head.BOX_ENTRIES + 1 + head.classes])
        counts = tf.repeat(outside_crowds(crowds, *head.shape[:2]), len(head.mask), axis=1)
        all_slots.append(tf.reduce_sum(counts * tf.nn.softplus(entries[:, :, head.BOX_ENTRIES])))
        box_entries, rest = tf.split(
            tf.gather(entries, head_targets.slots, batch_dims=1), [head.BOX_ENTRIES, -1], axis=2
        )
        box_entries = tf.sigmoid(box_entries) if head.new_coords else box_entries
        boxes.append(_picked_boxes(head, box_entries, head_targets.slots, network.size_wh))
        picked.append(rest)
        # An object in front of a crowd is taught like any other.
        in_crowd = head_targets.used * (1 - tf.gather(counts, head_targets.slots, batch_dims=1))
        all_slots.append(tf.reduce_sum(in_crowd * tf.nn.softplus(rest[:, :, 0])))
        if isinstance(head, GaussianYolo):
            extras.append(_uncertainty_loss(box_entries[:, :, 1::2], boxes[-1], head_targets))

    joined = HeadTargets(*(tf.concat(parts, axis=1) for parts in zip(*targets, strict=True)))
    objectness, classes = tf.split(tf.concat(picked, axis=1), [1, network.classes], axis=2)
    to_pixels = tf.constant(network.size_wh * 2, tf.float32)
    iou, ciou = complete_iou(tf.concat(boxes, axis=1) * to_pixels, joined.boxes * to_pixels)

    box_loss = tf.reduce_sum(joined.used * (1 - ciou))
    # Cross-entropy is softplus(z) - target * z, so no dense target is needed: the target is the IoU at a positive
    # and 0 elsewhere.
    objectness_loss = tf.add_n(all_slots) - tf.reduce_sum(joined.used * tf.stop_gradient(iou) * objectness[:, :, 0])
    if isinstance(network.heads[0], Region):  # It decodes with a softmax.
        class_terms = tf.reduce_logsumexp(classes, axis=2)
    else:
        class_terms = tf.reduce_sum(tf.nn.softplus(classes), axis=2)
    class_terms -= tf.reduce_sum(tf.one_hot(joined.labels, network.classes) * classes, axis=2)
    class_loss = tf.reduce_sum(joined.used * class_terms)
    return sum(extras, gains[0] * box_loss + gains[1] * objectness_loss + gains[2] * class_loss)


def _picked_boxes(head: AnchorHead, box_entries: tf.Tensor, slots: tf.Tensor, size_wh: tuple[int, int]) -> tf.Tensor:
    """[N, K, 4] in fractions of the input, for the entries of these slots [N, K]."""
    (rows, columns, _), cells = head.shape, slots // len(head.mask)
    offsets, gains = offsets_and_gains(head, box_entries, TENSORFLOW)
    cells_xy = tf.cast(tf.stack([cells % columns, cells // columns], axis=2), tf.float32)
    halves_wh = tf.gather(tf.constant(head.anchors_wh) / size_wh / 2, slots % len(head.mask))
    return corners((cells_xy + offsets) / (columns, rows), gains * halves_wh, TENSORFLOW)


def _uncertainty_loss(logits: tf.Tensor, boxes: tf.Tensor, targets: HeadTargets) -> tf.Tensor:
    """Teaches a Gaussian head how far off each of its x, y, w and h is, as a share of the truth's size."""
    low, high = tf.split(tf.stop_gradient(boxes) - targets.boxes, 2, axis=2)
    sizes = tf.tile(targets.boxes[:, :, 2:] - targets.boxes[:, :, :2], [1, 1, 2])
    errors = tf.minimum(tf.abs(tf.concat([(low + high) / 2, high - low], axis=2)) / sizes, 1.0)
    return tf.reduce_sum(targets.used * tf.reduce_mean(tf.nn.softplus(logits) - errors * logits, axis=2))
