"""Geometry and bookkeeping that the heads' deltas share. Boxes are x1, y1, x2, y2 as fractions of the input."""

import tensorflow as tf

from yolo.darknet.heads import AnchorHead
from yolo.objectives.padded_lists import Truths, outside_crowds


def iou(boxes: tf.Tensor, others: tf.Tensor) -> tf.Tensor:
    """[...], of boxes [..., 4] that broadcast. A box turned inside out overlaps nothing."""
    (x1, y1, x2, y2), (other_x1, other_y1, other_x2, other_y2) = tf.unstack(boxes, axis=-1), tf.unstack(others, axis=-1)
    overlap = tf.nn.relu(tf.minimum(x2, other_x2) - tf.maximum(x1, other_x1))
    overlap *= tf.nn.relu(tf.minimum(y2, other_y2) - tf.maximum(y1, other_y1))
    return tf.math.divide_no_nan(
        overlap, (x2 - x1) * (y2 - y1) + (other_x2 - other_x1) * (other_y2 - other_y1) - overlap
    )


def shape_iou(sizes_wh: tf.Tensor, others_wh: tf.Tensor) -> tf.Tensor:
    """The IoU of two boxes on one centre."""
    overlap = tf.reduce_prod(tf.minimum(sizes_wh, others_wh), axis=-1)
    return overlap / (tf.reduce_prod(sizes_wh, axis=-1) + tf.reduce_prod(others_wh, axis=-1) - overlap)


def best_iou(boxes: tf.Tensor, truths: Truths) -> tf.Tensor:
    """[N, slots]: the highest IoU of each of boxes [N, slots, 4] with a truth of its image."""
    return tf.reduce_max(iou(boxes[:, None], truths.boxes[:, :, None]) * truths.used[:, :, None], axis=1)


def in_crowds(truths: Truths, head: AnchorHead) -> tf.Tensor:
    """bool [N, slots]"""
    return tf.repeat(outside_crowds(truths, *head.shape[:2]) == 0, len(head.mask), axis=1)


def centres_and_sizes(boxes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    low, high = tf.split(boxes, 2, axis=-1)
    return (low + high) / 2, high - low


def locate(centres: tf.Tensor, columns: int, rows: int) -> tuple[tf.Tensor, tf.Tensor]:
    """The cell [N, T] of each centre [N, T, 2], counted through the batch, and its offset [N, T, 2] in that cell."""
    points = centres * [columns, rows]
    corners = tf.minimum(tf.floor(points), [columns - 1, rows - 1])
    column, row = tf.unstack(tf.cast(corners, tf.int32), axis=2)
    return (tf.range(tf.shape(centres)[0])[:, None] * rows + row) * columns + column, points - corners


def keep_first(places: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """Takes places [P] below `count`, where -1 is none, and turns every repeat into -1."""
    order = tf.range(tf.size(places))
    firsts = tf.math.unsorted_segment_min(order, places, count)
    return tf.where(tf.gather(firsts, tf.maximum(places, 0)) == order, places, -1)


def keep_last(places: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    return keep_first(places[::-1], count)[::-1]


def overwrite(table: tf.Tensor, places: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """The table [R, E] with rows [P, E] at their distinct places [P]. The place -1 is skipped."""
    count = tf.shape(table)[0]
    is_written = tf.math.unsorted_segment_sum(tf.ones_like(places), places, count) > 0
    return tf.where(is_written[:, None], tf.math.unsorted_segment_sum(rows, places, count), table)


def focal_factor(probabilities: tf.Tensor, one_hot: tf.Tensor) -> tf.Tensor:
    """[..., 1]: what focal_loss multiplies all of a slot's class deltas by."""
    true = tf.reduce_sum(probabilities * one_hot, axis=-1, keepdims=True) + 1e-15
    return (tf.square(1 - true) - 2 * true * (1 - true) * tf.math.log(true)) / 2
