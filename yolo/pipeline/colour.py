"""Hue, saturation and brightness as one 3x3 matrix for each image."""

import math

import numpy as np
import tensorflow as tf

from yolo.config.augment import AugmentSettings

DRAWS = 3
_FRACTION_BITS = 10
_TO_GREY = np.full((3, 3), 1 / 3, np.float32)
_QUARTER_TURN = np.array([[0, 1, -1], [-1, 0, 1], [1, -1, 0]], np.float32) / np.float32(math.sqrt(3))


def draw_colour(draws: tf.Tensor, augment: AugmentSettings, is_closing: tf.Tensor, by_ratio: bool = False) -> tf.Tensor:
    """Matrices [B, 3, 3] for RGB row vectors, from draws [B, DRAWS] in -1..1. A hue turns about the grey axis.

    With `by_ratio`, as in Darknet, saturation and brightness rise by the inverse of the factor by which they may fall.
    """

    def factor(draw: tf.Tensor, share: float) -> tf.Tensor:
        if by_ratio:
            return (1 + tf.abs(draw) * share / max(1 - share, 0.1)) ** tf.sign(draw)
        return 1 + draw * share

    hue, saturation, brightness = tf.unstack(draws[:, :, None, None] * tf.where(is_closing, 0.5, 1.0), axis=1)
    angle = hue * (augment.hue * 2 * math.pi)
    turn = tf.cos(angle) * (np.eye(3, dtype=np.float32) - _TO_GREY) + tf.sin(angle) * _QUARTER_TURN
    return (turn * factor(saturation, augment.saturation) + _TO_GREY) * factor(brightness, augment.brightness)


@tf.function(jit_compile=True, autograph=False)
def apply_colour(images: tf.Tensor, matrices: tf.Tensor) -> tf.Tensor:
    """Recolours uint8 [B, H, W, 3]. XLA makes one pass of it, which is nearly twice as fast in integers."""
    weights = tf.cast(tf.round(matrices * (1 << _FRACTION_BITS)), tf.int32)[:, None, None]
    pixels = tf.cast(images, tf.int32)
    mixed = sum(pixels[..., channel, None] * weights[..., channel, :] for channel in range(3))
    rounded = tf.bitwise.right_shift(mixed + (1 << _FRACTION_BITS - 1), _FRACTION_BITS)
    return tf.cast(tf.clip_by_value(rounded, 0, 255), tf.uint8)
