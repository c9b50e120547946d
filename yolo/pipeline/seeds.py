"""Stateless seeds: every random draw is a function of the run's seed, a purpose and a counter."""

import math
from collections.abc import Sequence

import tensorflow as tf

BLOCK_ORDER, WINDOW_ORDER, PLACEMENT, MOSAIC, COLOUR, DROPOUT, JITTER, SIZE, EXTRA = range(9)


def derive(seed: int, purpose: int, counter: tf.Tensor | int) -> tf.Tensor:
    """An int64 [2] seed for TensorFlow's stateless ops."""
    return tf.stack([tf.constant(seed * 256 + purpose, tf.int64), tf.cast(counter, tf.int64)])


def uniform(seed: int, purpose: int, counter: tf.Tensor, shape: list[int]) -> tf.Tensor:
    """Draws from -1..1."""
    return tf.random.stateless_uniform(shape, derive(seed, purpose, counter), -1.0, 1.0, alg="philox")


def for_each_image(seed: tf.Tensor, stream: int, images: tf.Tensor, shape: Sequence[int]) -> tf.Tensor:
    """Draws [images, *shape] from 0..1 that are the same however a batch is divided.

    Args:
        seed: From `derive`, with the first image's number in the run as its counter.
        stream: Tells apart the users of one seed. It is below 4096.
        images: How many.
        shape: Of one image's draws.
    """
    size = math.prod(shape)
    ticks = -(-size // 4)  # Philox gives four numbers for each tick of its counter.
    draws = tf.raw_ops.StatelessRandomUniformV2(
        shape=[images, 4 * ticks],
        key=tf.cast(seed[:1] * 4096 + stream, tf.uint64),
        counter=tf.cast(tf.stack([seed[1] * ticks, 0]), tf.uint64),
        alg=tf.random.Algorithm.PHILOX.value,
    )
    return tf.reshape(draws[:, :size], [-1, *shape])
