"""What AlexeyAB's Darknet uses as the gradient of an IoU measure. The cfgs' iou_normalizer is tuned to its quirks."""

import math

import tensorflow as tf

from yolo.objectives.darknet.matching import centres_and_sizes


def overlap_gradient(measure: str, boxes: tf.Tensor, truths: tf.Tensor) -> tf.Tensor:
    """[P, 4]: with respect to the centre and size of boxes [P, 4], for "iou", "giou", "diou" or "ciou"."""
    (centres, sizes), (true_centres, true_sizes) = centres_and_sizes(boxes), centres_and_sizes(truths)
    (low, high), (true_low, true_high) = tf.split(boxes, 2, axis=1), tf.split(truths, 2, axis=1)

    def slopes(low_counts: tf.Tensor, high_counts: tf.Tensor) -> tf.Tensor:
        """Of a length between two edges, each of which is the box's or the truth's. Those for size are doubled."""
        low_counts, high_counts = tf.cast(low_counts, tf.float32), tf.cast(high_counts, tf.float32)
        return tf.concat([high_counts - low_counts, high_counts + low_counts], axis=1)

    def area(sides: tf.Tensor) -> tf.Tensor:
        return tf.reduce_prod(sides, axis=1, keepdims=True)

    def across(sides: tf.Tensor) -> tf.Tensor:
        return tf.tile(sides[:, ::-1], [1, 2])

    inner = tf.minimum(high, true_high) - tf.maximum(low, true_low)  # Negative where the boxes are apart.
    overlap, overlap_slopes = area(inner), slopes(low > true_low, high < true_high) * across(inner)
    union = area(sizes) + area(true_sizes) - overlap
    union_slopes = across(sizes) * [0, 0, 2, 2] - overlap_slopes
    gradient = tf.where(union > 0, (overlap_slopes * union - overlap * union_slopes) / tf.square(union), 0.0)
    if measure == "iou":
        return gradient

    gradient = tf.where(tf.reduce_all(inner > 0, axis=1, keepdims=True), gradient, 0.0)
    outer = tf.maximum(high, true_high) - tf.minimum(low, true_low)
    outer_slopes = slopes(low < true_low, high > true_high)
    if measure == "giou":
        return gradient + (union_slopes * area(outer) - union * outer_slopes * across(outer)) / tf.square(area(outer))

    diagonal = tf.reduce_sum(tf.square(outer), axis=1, keepdims=True)
    distance = tf.reduce_sum(tf.square(centres - true_centres), axis=1, keepdims=True)
    diagonal_slopes = outer_slopes * tf.tile(outer, [1, 2]) * [-2, -2, 1, 1]  # The minus is Darknet's.
    gradient += tf.pad(2 * (true_centres - centres), [[0, 0], [0, 2]]) / diagonal
    gradient += distance * diagonal_slopes / tf.square(diagonal)
    if measure == "diou":
        return gradient

    turn = tf.atan2(true_sizes[:, :1], true_sizes[:, 1:]) - tf.atan2(sizes[:, :1], sizes[:, 1:])
    aspect = 4 / math.pi**2 * tf.square(turn)
    weight = aspect / (1 - overlap / union + aspect + 1e-6)
    return gradient + 8 / math.pi**2 * weight * turn * across(sizes) * [0, 0, 1, -1]
