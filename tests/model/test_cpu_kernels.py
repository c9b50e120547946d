"""The faster spellings of a CPU step against TensorFlow's own ops in float64."""

import numpy as np
import pytest
import tensorflow as tf

from yolo.model import fused_norm, patches, winograd
from yolo.model.activations import ACTIVATIONS
from yolo.model.tensorflow_ops import TENSORFLOW


def results(function, arrays, dtype):
    """The first output, the gradients of a random mix of it, and any further outputs."""

    @tf.function(autograph=False)
    def run(inputs):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            output, *others = tf.nest.flatten(function(*inputs))
        upstream = tf.constant(np.random.default_rng(1).normal(size=output.shape), dtype)
        return [output, *tape.gradient(output, inputs, upstream), *others]

    return [tensor.numpy() for tensor in run([tf.constant(array, dtype) for array in arrays])]


def assert_same(function, reference, arrays, tolerance):
    found = results(function, arrays, tf.float32)
    for ours, exact in zip(found, results(reference, arrays, tf.float64), strict=True):
        np.testing.assert_allclose(ours, exact, atol=tolerance * np.abs(exact).max())
    assert all(map(np.array_equal, found, results(function, arrays, tf.float32)))


@pytest.mark.parametrize("shape", [(1, 1, 1), (8, 13, 13), (3, 8, 4), (6, 2, 7), (4, 12, 10), (7, 5, 16)])
def test_winograd_is_a_convolution_whatever_the_batch_and_the_sides(shape):
    random = np.random.default_rng(0)
    arrays = random.normal(1, 1, (*shape, 40)), random.normal(size=(3, 3, 40, 33))
    assert_same(winograd.convolve, lambda x, kernel: tf.nn.conv2d(x, kernel, 1, "SAME"), arrays, 2e-5)


@pytest.mark.parametrize(("size", "stride"), [(1, 1), (1, 2), (2, 2), (3, 1), (3, 2)])
def test_the_kernels_gradient_from_windows(size, stride):
    random = np.random.default_rng(0)
    arrays = random.normal(size=(3, 9, 12, 17)), random.normal(size=(size, size, 17, 5))
    assert_same(
        lambda x, kernel: patches.convolve(x, kernel, stride),
        lambda x, kernel: tf.nn.conv2d(x, kernel, stride, "VALID"),
        arrays,
        1e-5,
    )


@pytest.mark.parametrize("name", ["linear", "swish", "mish", "gelu"])
def test_fused_batch_norm_on_large_maps_far_from_zero(name):
    def reference(x, scale, bias):
        mean, variance = tf.nn.moments(x, [0, 1, 2])
        count = np.prod(x.shape[:3])
        normalised = tf.nn.batch_normalization(x, mean, variance, bias, scale, 1e-5)
        return ACTIVATIONS[name](TENSORFLOW, normalised), mean, variance * count / (count - 1)

    random = np.random.default_rng(0)
    arrays = random.normal([0, 1, -5, 10, 0, 0], [1, 3, 1, 1, 1e-3, 0], (8, 160, 128, 6)), *random.normal(size=(2, 6))
    assert_same(lambda *inputs: fused_norm.normalise(*inputs, ACTIVATIONS[name]), reference, arrays, 3e-4)


def test_fused_batch_norm_takes_every_activation():
    x = np.random.default_rng(0).normal(size=(2, 3, 3, 4))
    for activation in ACTIVATIONS.values():

        def reference(x, scale, bias, activation=activation):
            normalised = tf.nn.batch_normalization(x, *tf.nn.moments(x, [0, 1, 2]), bias, scale, 1e-5)
            return activation(TENSORFLOW, normalised)

        arrays = x, np.full(4, 2.0), np.full(4, 0.3)
        found = results(lambda *inputs, each=activation: fused_norm.normalise(*inputs, each)[0], arrays, tf.float32)
        for ours, exact in zip(found, results(reference, arrays, tf.float64), strict=True):
            np.testing.assert_allclose(ours, exact, atol=1e-4)
