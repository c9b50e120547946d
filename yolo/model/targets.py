"""A batch's boxes as padded lists. The modern recipe's assignment depends on labels alone, so it is made here too."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from yolo.darknet.heads import AnchorHead
from yolo.darknet.network import Network

MAX_ANCHOR_RATIO = 2.0  # At the usual 4, anchors that fit badly draw loose duplicates of small objects.
SHORTEST_LIST = 16


class HeadTargets(NamedTuple):
    """For each picture, the slots of one head that should find a box. T is the same for the whole batch."""

    slots: tf.Tensor  # int32 [B, T]
    boxes: tf.Tensor  # float32 [B, T, 4]: x1, y1, x2, y2 as fractions of the input.
    labels: tf.Tensor  # int32 [B, T]
    used: tf.Tensor  # float32 [B, T]: 1, or 0 in the padding.


class Truths(NamedTuple):
    """Each picture's boxes, with the fields of HeadTargets. A crowd has a negative label, and is not used."""

    boxes: tf.Tensor
    labels: tf.Tensor
    used: tf.Tensor


def encode_truths(batch_size: int, pictures: tf.Tensor, boxes: tf.Tensor, labels: tf.Tensor) -> Truths:
    order = tf.argsort(pictures, stable=True)
    picks = tf.stack([tf.gather(pictures, order), tf.zeros_like(order), order], axis=1)
    _, boxes, labels, used = _pad_lists([picks], batch_size, boxes, labels)[0]
    return Truths(boxes, labels, tf.where(labels < 0, 0.0, used))


def outside_crowds(truths: Truths, rows: int, columns: int) -> tf.Tensor:
    """float32 [B, cells]: 0 for a cell whose middle lies in a crowd, where objects are not labelled one by one."""

    def covered(axis: int, cells: int) -> tf.Tensor:
        middles = (tf.range(cells, dtype=tf.float32) + 0.5) / cells
        is_inside = (middles > truths.boxes[:, :, axis, None]) & (middles < truths.boxes[:, :, axis + 2, None])
        return tf.cast(is_inside & (truths.labels[:, :, None] < 0), tf.float32)

    counts = tf.matmul(covered(1, rows), covered(0, columns), transpose_a=True)
    return tf.cast(tf.reshape(counts, [-1, rows * columns]) == 0, tf.float32)


def encode_targets(
    network: Network, batch_size: int, pictures: tf.Tensor, boxes: tf.Tensor, labels: tf.Tensor
) -> tuple[HeadTargets, ...]:
    """Targets for each head from a batch's K boxes, where `pictures` [K] says which picture each is in.

    A box goes to every anchor within a ratio of its size, and to its best anchor in any case.
    """
    sizes_wh = (boxes[:, 2:] - boxes[:, :2]) * network.size_wh
    ratios = sizes_wh[:, None] / tf.constant(network.anchors_wh)
    misfits = tf.reduce_max(tf.maximum(ratios, 1 / ratios), axis=2)  # [K, anchors]
    fits = misfits <= tf.maximum(tf.reduce_min(misfits, axis=1, keepdims=True), MAX_ANCHOR_RATIO)
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2

    picks = [
        _assign(head, head_fits, centres, pictures)
        for head, head_fits in zip(
            network.anchor_heads, tf.split(fits, [len(h.mask) for h in network.anchor_heads], 1), strict=True
        )
    ]
    return _pad_lists(picks, batch_size, boxes, labels)


def _pad_lists(
    picks: Sequence[tf.Tensor], batch_size: int, boxes: tf.Tensor, labels: tf.Tensor
) -> tuple[HeadTargets, ...]:
    """Takes each head's rows of picture, slot and box number, int32 [P, 3], ordered by picture."""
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


def _assign(head: AnchorHead, fits: tf.Tensor, centres: tf.Tensor, pictures: tf.Tensor) -> tf.Tensor:
    """Rows of picture, slot and box number, int32 [P, 3], ordered by picture. No slot occurs twice."""
    grid_wh = tf.constant([head.shape.width, head.shape.height], tf.float32)
    points = centres * grid_wh
    own = tf.minimum(tf.floor(points), grid_wh - 1)
    # A box's own cell, and the nearer neighbour along each axis.
    cells = own[:, None] + tf.where(points - own < 0.5, -1.0, 1.0)[:, None] * [[0.0, 0.0], [1.0, 0.0], [0.0, 1.0]]
    offsets = tf.abs(points[:, None] - cells - 0.5)  # [K, 3, 2]
    reaches = tf.reduce_all((offsets < head.scale_x_y / 2) & (cells >= 0) & (cells < grid_wh), axis=2)
    reaches |= [True, False, False]

    truths, neighbours, anchors = tf.unstack(tf.cast(tf.where(reaches[:, :, None] & fits[:, None]), tf.int32), axis=1)
    candidates = truths * 3 + neighbours
    columns, rows = tf.unstack(tf.gather(tf.reshape(tf.cast(cells, tf.int32), [-1, 2]), candidates), axis=1)
    slots = (rows * head.shape.width + columns) * len(head.mask) + anchors
    distances = tf.gather(tf.reshape(tf.reduce_sum(offsets, axis=2), [-1]), candidates)  # Below 2.

    # Of the boxes that want one slot, the nearest wins: a slot taught two boxes would draw neither.
    pictures = tf.gather(pictures, truths)
    keys = tf.cast(pictures, tf.float64) * head.slots + tf.cast(slots, tf.float64)
    order = tf.math.top_k(-(keys + tf.cast(distances / 4, tf.float64)), tf.size(keys)).indices
    keys = tf.gather(keys, order)
    winners = tf.gather(order, tf.where(keys != tf.pad(keys, [[1, 0]], constant_values=-1)[:-1])[:, 0])
    return tf.gather(tf.stack([pictures, slots, truths], axis=1), winners)
