"""A batch's boxes as padded lists, which every objective's targets are made of."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

SHORTEST_LIST = 16


class HeadTargets(NamedTuple):
    """For each image, the slots of one head that should find a box. T is the same for the whole batch."""

    slots: tf.Tensor  # int32 [B, T]
    boxes: tf.Tensor  # float32 [B, T, 4]: x1, y1, x2, y2 as fractions of the input.
    labels: tf.Tensor  # int32 [B, T]
    used: tf.Tensor  # float32 [B, T]: 1, or 0 in the padding.


class Truths(NamedTuple):
    """Each image's boxes, with the fields of HeadTargets. A crowd has a negative label, and is not used."""

    boxes: tf.Tensor
    labels: tf.Tensor
    used: tf.Tensor


def encode_truths(batch_size: int, images: tf.Tensor, boxes: tf.Tensor, labels: tf.Tensor) -> Truths:
    order = tf.argsort(images, stable=True)
    picks = tf.stack([tf.gather(images, order), tf.zeros_like(order), order], axis=1)
    _, boxes, labels, used = pad_lists([picks], batch_size, boxes, labels)[0]
    return Truths(boxes, labels, tf.where(labels < 0, 0.0, used))


def outside_crowds(truths: Truths, rows: int, columns: int) -> tf.Tensor:
    """float32 [B, cells]: 0 for a cell whose middle lies in a crowd, where objects are not labelled one by one."""

    def covered(axis: int, cells: int) -> tf.Tensor:
        middles = (tf.range(cells, dtype=tf.float32) + 0.5) / cells
        is_inside = (middles > truths.boxes[:, :, axis, None]) & (middles < truths.boxes[:, :, axis + 2, None])
        return tf.cast(is_inside & (truths.labels[:, :, None] < 0), tf.float32)

    counts = tf.matmul(covered(1, rows), covered(0, columns), transpose_a=True)
    return tf.cast(tf.reshape(counts, [-1, rows * columns]) == 0, tf.float32)


def pad_lists(
    picks: Sequence[tf.Tensor], batch_size: int, boxes: tf.Tensor, labels: tf.Tensor
) -> tuple[HeadTargets, ...]:
    """Takes each head's rows of image, slot and box number, int32 [P, 3], ordered by image."""
    lists = [tf.RaggedTensor.from_value_rowids(pick, pick[:, 0], batch_size, validate=False) for pick in picks]
    # One length for all heads, a power of two: XLA then compiles a handful of shapes, and no box meets a cap.
    longest = tf.cast(tf.reduce_max([rows.row_lengths() for rows in lists]), tf.float32)
    bits = tf.math.ceil(tf.math.log(tf.maximum(longest, SHORTEST_LIST) - 0.5) / math.log(2))
    length = tf.bitwise.left_shift(1, tf.cast(bits, tf.int32))

    # Padding points at an extra, harmless box.
    padding = tf.stack([0, 0, tf.shape(boxes)[0]])
    boxes = tf.concat([boxes, [[0.0, 0.0, 1.0, 1.0]]], axis=0)
    labels = tf.pad(labels, [[0, 1]])
    targets = []
    for rows in lists:
        dense = tf.ensure_shape(rows.to_tensor(padding, shape=[batch_size, length, 3]), [batch_size, None, 3])
        _, slots, truths = tf.unstack(dense, axis=2)
        used = tf.cast(truths != padding[2], tf.float32)
        targets.append(HeadTargets(slots, tf.gather(boxes, truths), tf.gather(labels, truths), used))
    return tuple(targets)
