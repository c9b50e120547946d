"""Stateless seeds: every random draw is a function of the run's seed, a purpose and a counter."""

import tensorflow as tf

BLOCK_ORDER, WINDOW_ORDER, PLACEMENT, MOSAIC, COLOUR, DROPOUT, JITTER, SIZE = range(8)


def derive(seed: int, purpose: int, counter: tf.Tensor | int) -> tf.Tensor:
    """An int64 [2] seed for TensorFlow's stateless ops."""
    return tf.stack([tf.constant(seed * 256 + purpose, tf.int64), tf.cast(counter, tf.int64)])


def uniform(seed: int, purpose: int, counter: tf.Tensor, shape: list[int]) -> tf.Tensor:
    """Draws from -1..1."""
    return tf.random.stateless_uniform(shape, derive(seed, purpose, counter), -1.0, 1.0, alg="philox")
