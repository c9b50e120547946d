"""Assignment by anchor size. It depends on the labels alone, so it runs in the input pipeline."""

import tensorflow as tf

from yolo.darknet.heads import AnchorHead
from yolo.darknet.network import Network
from yolo.objectives.padded_lists import HeadTargets, pad_lists

MAX_ANCHOR_RATIO = 2.0  # At the usual 4, anchors that fit badly draw loose duplicates of small objects.


def encode_targets(
    network: Network, batch_size: int, images: tf.Tensor, boxes: tf.Tensor, labels: tf.Tensor
) -> tuple[HeadTargets, ...]:
    """Targets for each head from a batch's K boxes, where `images` [K] says which image each is in.

    A box goes to every anchor within a ratio of its size, and to its best anchor in any case.
    """
    sizes_wh = (boxes[:, 2:] - boxes[:, :2]) * network.size_wh
    ratios = sizes_wh[:, None] / tf.constant(network.anchors_wh)
    misfits = tf.reduce_max(tf.maximum(ratios, 1 / ratios), axis=2)  # [K, anchors]
    fits = misfits <= tf.maximum(tf.reduce_min(misfits, axis=1, keepdims=True), MAX_ANCHOR_RATIO)
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2

    picks = [
        _assign(head, head_fits, centres, images)
        for head, head_fits in zip(
            network.anchor_heads, tf.split(fits, [len(h.mask) for h in network.anchor_heads], 1), strict=True
        )
    ]
    return pad_lists(picks, batch_size, boxes, labels)


def _assign(head: AnchorHead, fits: tf.Tensor, centres: tf.Tensor, images: tf.Tensor) -> tf.Tensor:
    """Rows of image, slot and box number, int32 [P, 3], ordered by image. No slot occurs twice."""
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

    # Of the boxes that want one slot, the nearest wins: a prediction trained on two boxes would draw neither.
    images = tf.gather(images, truths)
    keys = tf.cast(images, tf.float64) * head.slots + tf.cast(slots, tf.float64)
    order = tf.math.top_k(-(keys + tf.cast(distances / 4, tf.float64)), tf.size(keys)).indices
    keys = tf.gather(keys, order)
    winners = tf.gather(order, tf.where(keys != tf.pad(keys, [[1, 0]], constant_values=-1)[:-1])[:, 0])
    return tf.gather(tf.stack([images, slots, truths], axis=1), winners)
