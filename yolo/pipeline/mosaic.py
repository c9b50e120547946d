"""Mosaics that cost no extra decoding: the images of a group trade quadrants, each staying where it lay.

Output i keeps its own top left, and takes the top right, bottom left and bottom right from the next three images
of its group. A cut at the far corner leaves the image whole.
"""

import numpy as np
import tensorflow as tf

DRAWS = 3
MIN_VISIBLE_SHARE = 0.2
MIN_SIDE_PIXELS = 2.0


def group_size(batch_size: int) -> int:
    return 4 if batch_size % 4 == 0 else batch_size


def draw_cuts(draws: tf.Tensor, input_wh: tuple[int, int], share: tf.Tensor) -> tf.Tensor:
    """Each output's cut point, int32 [B, 2], from draws [B, DRAWS] in -1..1. About `share` of them are mosaics."""
    # An image must not meet itself, or an object would be labelled as two.
    axes = [group_size(draws.shape[0]) >= images for images in (2, 4)]
    is_cut = (draws[:, :1] < 2 * share - 1) & axes
    return tf.cast(tf.where(is_cut, 0.5 + 0.3 * draws[:, 1:], 1.0) * input_wh, tf.int32)


@tf.function(jit_compile=True, autograph=False)
def mix_pixels(rows: tf.Tensor, cuts_xy: tf.Tensor) -> tf.Tensor:
    """Takes and returns uint8 [B, H, 3 * W]."""
    batch_size, height, row_length = rows.shape
    size = group_size(batch_size)
    sources = tf.unstack(tf.reshape(rows, [-1, size, height, row_length]), axis=1)
    outputs = []
    for member, cuts in enumerate(tf.unstack(tf.reshape(cuts_xy, [-1, size, 2, 1, 1]), axis=1)):
        is_left, is_top = tf.range(row_length) < 3 * cuts[:, 0], tf.range(height)[:, None] < cuts[:, 1]
        parts = [sources[(member + quadrant) % size] for quadrant in range(4)]
        outputs.append(tf.where(is_top, tf.where(is_left, *parts[:2]), tf.where(is_left, *parts[2:])))
    return tf.reshape(tf.stack(outputs, axis=1), rows.shape)


def mix_boxes(
    boxes: tf.Tensor, images: tf.Tensor, cuts_xy: tf.Tensor, input_wh: tuple[int, int]
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Clips boxes [K, 4], in input pixels, to the quadrants that show them, and drops the slivers.

    Returns:
        For each box that remains: its number among the K, its output image, and the clipped box.
    """
    batch_size = cuts_xy.shape[0]
    size, numbers = group_size(batch_size), np.arange(batch_size, dtype=np.int32)[:, None]
    outputs = tf.gather(numbers - numbers % size + (numbers - np.arange(4, dtype=np.int32)) % size, images)  # [K, 4]
    cuts = tf.gather(tf.cast(cuts_xy, tf.float32), outputs)  # [K, 4, 2]
    is_far = [[False, False], [True, False], [False, True], [True, True]]
    low = tf.maximum(boxes[:, None, :2], tf.where(is_far, cuts, 0.0))
    high = tf.minimum(boxes[:, None, 2:], tf.where(is_far, tf.constant(input_wh, tf.float32), cuts))

    whole_wh, visible_wh = (boxes[:, 2:] - boxes[:, :2])[:, None], high - low
    # An object that was always tiny stays; only cutting can make a sliver.
    is_wide = tf.reduce_all(visible_wh > tf.minimum(whole_wh / 2, MIN_SIDE_PIXELS), axis=2)
    kept = tf.where(is_wide & (tf.reduce_prod(visible_wh / whole_wh, axis=2) > MIN_VISIBLE_SHARE))
    return kept[:, 0], tf.gather_nd(outputs, kept), tf.gather_nd(tf.concat([low, high], axis=2), kept)
