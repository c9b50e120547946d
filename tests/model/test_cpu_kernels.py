"""The faster spellings for a CPU against TensorFlow's own ops."""

import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import network_from
from yolo.darknet.fresh import fresh_weights
from yolo.inference.onnx_engine import OnnxEngine
from yolo.inference.tensorflow_engines import NetworkEngine
from yolo.model import fused_norm, patches, winograd
from yolo.model.activations import ACTIVATIONS
from yolo.model.folding import Folded
from yolo.model.onnx_ops import build_onnx
from yolo.model.onnx_winograd import WinogradOnnxOps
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
    assert all(map(np.array_equal, found, results(function, arrays, tf.float32), strict=True))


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


@pytest.mark.parametrize(("size_wh", "channels"), [((52, 44), 64), ((13, 18), 256)])
def test_detection_by_winograd_on_one_core_equals_plain_convolutions(tmp_path, size_wh, channels):
    wide = f"[convolutional]\nfilters={channels}\nsize=3\npad=1\nactivation=leaky\n"
    body = 3 * wide + "[shortcut]\nfrom=-3\n[route]\nlayers=-1,-3\n" + wide + "[maxpool]\nsize=2\nstride=1\n"
    head = "[convolutional]\nfilters=6\nactivation=linear\n[yolo]\nclasses=1\nanchors=8,8\n"
    network = network_from("[net]\nwidth={}\nheight={}\n".format(*size_wh) + body + head, tmp_path)
    arrays = fresh_weights(network, seed=0)
    graph = build_onnx(network, Folded(network, arrays), batch_size=1, spelling=WinogradOnnxOps).graph
    assert [node.op_type for node in graph.node].count("Conv") == 2

    batch = np.random.default_rng(0).random((3, *network.image), np.float32)
    engine = OnnxEngine.of_network(network, arrays)
    found, expected = engine(batch, in_stream=True), NetworkEngine(network, arrays)(batch)
    for name, output in expected.items():
        np.testing.assert_allclose(found[name], output, atol=2e-5 * np.abs(output).max(initial=0.1))
