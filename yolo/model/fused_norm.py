"""Batch norm and an activation together, compiled by XLA into a few loops, for a CPU step that XLA does not compile.

It moves about half the memory that the separate ops do, and keeps only its input for the gradient.
"""

from collections.abc import Callable

import tensorflow as tf

from yolo.darknet.layers import BATCH_NORM_EPSILON
from yolo.model.ops import Activation
from yolo.model.tensorflow_ops import TENSORFLOW

LEAST_FLOATS = 400_000  # Each shape takes a fifth of a second to compile, which smaller maps never win back.


def is_faster(x: tf.Tensor) -> bool:
    return x.dtype == tf.float32 and (x.shape.num_elements() or 0) >= LEAST_FLOATS


def normalise(x: tf.Tensor, scale: tf.Tensor, bias: tf.Tensor, activation: Activation) -> tuple[tf.Tensor, ...]:
    """The activated maps, and each channel's mean and unbiased variance, which have no gradient."""

    @tf.custom_gradient
    def normalise_with_gradient(*inputs: tf.Tensor) -> tuple[tuple[tf.Tensor, ...], Callable[..., tuple]]:
        output, mean, variance = _fused_norm(activation, *map(tf.stop_gradient, inputs))
        kept = *inputs, mean, variance
        return (output, mean, variance), lambda upstream, *_: _fused_norm_gradient(activation, upstream, *kept)

    pixels = tf.reshape(x, [-1, x.shape[-1]])
    output, mean, variance = normalise_with_gradient(pixels, scale, bias)
    return tf.reshape(output, x.shape), mean, variance * (pixels.shape[0] / (pixels.shape[0] - 1))


@tf.function(jit_compile=True, autograph=False)
def _fused_norm(activation: Activation, x: tf.Tensor, scale: tf.Tensor, bias: tf.Tensor) -> tuple[tf.Tensor, ...]:
    # No sum is taken over x - mean, here or below: XLA would first write all of that to memory.
    mean = tf.reduce_mean(x, 0)
    variance = tf.maximum(tf.reduce_mean(x * x, 0) - mean * mean, 0.0)
    gain = scale * tf.math.rsqrt(variance + BATCH_NORM_EPSILON)
    return activation(TENSORFLOW, x * gain + (bias - mean * gain)), mean, variance


@tf.function(jit_compile=True, autograph=False)
def _fused_norm_gradient(activation: Activation, upstream: tf.Tensor, *inputs: tf.Tensor) -> tuple[tf.Tensor, ...]:
    x, scale, bias, mean, variance = inputs
    shrink, count = tf.math.rsqrt(variance + BATCH_NORM_EPSILON), x.shape[0]
    gain = scale * shrink
    normalised = x * gain + (bias - mean * gain)
    with tf.GradientTape() as tape:
        tape.watch(normalised)
        output = activation(TENSORFLOW, normalised)
    upstream = tape.gradient(output, normalised, upstream)
    of_bias = tf.reduce_sum(upstream, 0)
    of_scale = (tf.reduce_sum(upstream * x, 0) - mean * of_bias) * shrink
    slope = of_scale * shrink / count
    return (upstream - x * slope + (mean * slope - of_bias / count)) * gain, of_scale, of_bias
