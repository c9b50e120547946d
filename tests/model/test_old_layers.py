import math
import struct

import numpy as np
import pytest
import tensorflow as tf

import yolo
from tests.helpers import TINY_CFG, network_from
from tests.model.test_forward import write_seeded_weights
from yolo.config.settings import FreezeSettings
from yolo.darknet import layers
from yolo.darknet.fresh import fresh_weights
from yolo.darknet.weights import read_weights, write_weights
from yolo.export.exporter import export_model
from yolo.model.activations import ACTIVATIONS
from yolo.model.forward import forward
from yolo.model.tensorflow_ops import TENSORFLOW
from yolo.model.training_ops import Training

V1_CFG = """[net]\nwidth=8\nheight=7
[crop]\ncrop_width=4\ncrop_height=4
[local]\nfilters=2\nsize=3\nstride=2\npad=1\nactivation=linear
[connected]\noutput=7\nbatch_normalize=1\nactivation=linear
[detection]\nclasses=2\nside=1\nnum=1\ncoords=4\nsoftmax=1
"""
DEFINITIONS = {
    "linear": lambda x: x,
    "leaky": lambda x: x if x > 0 else 0.1 * x,
    "revleaky": lambda x: x if x > 0 else 0.1 * x,
    "relie": lambda x: x if x > 0 else 0.01 * x,
    "ramp": lambda x: max(x, 0) + 0.1 * x,
    "relu": lambda x: max(x, 0),
    "relu6": lambda x: min(max(x, 0), 6),
    "logistic": lambda x: 1 / (1 + math.exp(-x)),
    "loggy": lambda x: 2 / (1 + math.exp(-x)) - 1,
    "tanh": math.tanh,
    "hardtan": lambda x: min(max(x, -1), 1),
    "lhtan": lambda x: 0.001 * x if x < 0 else 1 + 0.001 * (x - 1) if x > 1 else x,
    "plse": lambda x: 0.01 * (x + 4) if x < -4 else 1 + 0.01 * (x - 4) if x > 4 else x / 8 + 0.5,
    "stair": lambda x: math.floor(x / 2) + (x - math.floor(x)) * (math.floor(x) % 2),
    "elu": lambda x: x if x >= 0 else math.expm1(x),
    "selu": lambda x: 1.0507 * (x if x >= 0 else 1.6732 * math.expm1(x)),
    "gelu": lambda x: x / 2 * (1 + math.tanh(0.797885 * x + 0.035677 * x**3)),
    "swish": lambda x: x / (1 + math.exp(-x)),
    "mish": lambda x: x * math.tanh(math.log1p(math.exp(x))),
    "hard_mish": lambda x: x if x > 0 else x * x / 2 + x if x > -2 else 0,
}


@pytest.mark.parametrize("name", layers.ACTIVATIONS)
def test_activations_follow_their_definitions(name):
    points = np.linspace(-8, 8, 129, dtype=np.float32)
    expected = [DEFINITIONS[name](x) for x in points.tolist()]
    np.testing.assert_allclose(ACTIVATIONS[name](TENSORFLOW, tf.constant(points)), expected, atol=1e-5)


def test_crop_local_and_connected_equal_plain_loops_and_freeze(tmp_path):
    network = network_from(V1_CFG, tmp_path)
    write_seeded_weights(network, tmp_path / "net.weights", 0)
    arrays, image = read_weights(tmp_path / "net.weights", network), np.random.default_rng(0).random((7, 8, 3))
    padded = np.pad(2 * image[1:5, 2:6].transpose(2, 0, 1) - 1, [(0, 0), (1, 1), (1, 1)])
    local = arrays["layer_1/bias"].copy()
    for y, x in np.ndindex(2, 2):
        local[:, y, x] += arrays["layer_1/kernels"][2 * y + x] @ padded[:, 2 * y : 2 * y + 3, 2 * x : 2 * x + 3].ravel()
    bias, matrix, scale, mean, variance = (array for name, array in arrays.items() if name.startswith("layer_2/"))
    expected = scale * (matrix @ local.ravel() - mean) / np.sqrt(variance + 1e-5) + bias

    folder = export_model(FreezeSettings(model=tmp_path / "net.cfg", output_dir=tmp_path / "export"))
    assert (folder / "model.weights").read_bytes()[20:] == (tmp_path / "net.weights").read_bytes()[20:]
    np.testing.assert_allclose(yolo.load(folder / "model.pb").heads(image[None])[0].ravel(), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("header", "second"),
    [
        (struct.pack("<4i", 0, 1, 0, 5), 1),
        (struct.pack("<3fi", 0.1, 0.9, 0.1, 5), 7),
        (struct.pack("<4i", 1, 1, 1, 1), 7),
        (bytes(16), 7),
    ],
)
def test_the_oldest_files_hold_matrices_transposed(tmp_path, header, second):
    network = network_from(V1_CFG, tmp_path)
    (tmp_path / "a.weights").write_bytes(header + np.arange(network.floats, dtype="<f4").tobytes())
    matrix = read_weights(tmp_path / "a.weights", network)["layer_2/matrix"]
    assert matrix[0, 1] - matrix[0, 0] == second


def test_a_lone_batch_norm_and_a_local_average_equal_plain_loops(tmp_path):
    body = "[batchnorm]\n[local_avgpool]\nsize=3\nstride=2\n[convolutional]\nfilters=6\nactivation=linear\n"
    network = network_from(f"[net]\nwidth=6\nheight=5\n{body}[yolo]\nanchors=2,2\nclasses=1", tmp_path)
    write_seeded_weights(network, tmp_path / "net.weights", 0)
    bias, scale, mean, variance, last_bias, kernel = read_weights(tmp_path / "net.weights", network).values()
    image = np.random.default_rng(0).random((5, 6, 3))
    normal = scale * (image - mean) / np.sqrt(variance + 1e-5) + bias
    pooled = [[normal[max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2].mean((0, 1)) for x in (0, 2, 4)] for y in (0, 2, 4)]
    found = yolo.load(tmp_path / "net.cfg").heads(image[None])[0][0]
    np.testing.assert_allclose(found, pooled @ kernel[0, 0] + last_bias, atol=1e-5)


def test_weights_of_connected_layers_fit_one_size_only(tmp_path):
    write_seeded_weights(network_from(V1_CFG, tmp_path), tmp_path / "net.weights", 0)
    with pytest.raises(yolo.YoloError, match="fit only its own size"):
        yolo.load(tmp_path / "net.cfg", image_size=(16, 16))


def test_a_shared_dilated_convolution_equals_one_with_a_spread_kernel(tmp_path):
    plain = "[convolutional]\nfilters=8\nsize={}\npad=1\nactivation=linear\n"
    shared = network_from(
        TINY_CFG.replace("[maxpool]", f"{plain * 2}dilation=3\nshare_index=-1\n[maxpool]".format(3, 3)), tmp_path
    )
    arrays, batch = fresh_weights(shared, 0), np.random.default_rng(0).random((2, 48, 64, 3), np.float32)
    write_weights(tmp_path / "net.weights", shared, arrays)
    (found,) = yolo.load(tmp_path / "net.cfg").heads(batch)

    spread = network_from(TINY_CFG.replace("[maxpool]", f"{plain * 2}[maxpool]".format(3, 7)), tmp_path)
    kernel = np.zeros((7, 7, 8, 8), np.float32)
    kernel[::3, ::3] = arrays["layer_1/kernel"]
    write_weights(tmp_path / "net.weights", spread, arrays | {"layer_2/kernel": kernel, "layer_2/bias": np.zeros(8)})
    np.testing.assert_allclose(found, yolo.load(tmp_path / "net.cfg").heads(batch)[0], atol=1e-6)

    variables = {name: tf.Variable(array) for name, array in arrays.items()}
    with tf.GradientTape() as tape:
        (output,) = forward(shared, variables, tf.constant(batch), Training(tf.constant([0, 0], tf.int64)))
        value = tf.reduce_sum(output**2)
    assert np.any(tape.gradient(value, variables["layer_1/kernel"]))
