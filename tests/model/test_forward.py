import hashlib
import math
import struct

import cv2
import numpy as np
import pytest
import tensorflow as tf

import yolo
from tests.helpers import network_from
from yolo.darknet.fresh import fresh_weights
from yolo.darknet.network import read_network
from yolo.darknet.weights import write_weights
from yolo.inference.loading import load_detector
from yolo.model.forward import forward
from yolo.model.training_ops import Training
from yolo.runs.locate import locate_model


def write_seeded_weights(network, path, seed):
    """The recipe by which the reference outputs' weights were drawn."""
    random, parts = np.random.RandomState(seed), []
    names = [layer.section.name for layer in network.layers]
    for layer, preceding, following in zip(network.layers, ["", *names], names[1:], strict=False):
        for role, shape in layer.array_shapes().items():
            centre, spread = {"scale": (1, 0.2), "variance": (1, 0.5)}.get(role, (0, 0.2))
            if role in ("kernel", "matrix", "kernels"):
                gain = {"leaky": 1.3, "mish": 1.4, "swish": 1.5}.get(layer.activation, 1)
                gain *= 0.2 if following == "shortcut" else 1
                gain *= 1.5 if preceding == "scale_channels" else 1
                spread = gain * math.sqrt(3 / (math.prod(shape[:-1]) if role == "kernel" else shape[-1]))
            parts.append((centre + spread * random.uniform(-1, 1, math.prod(shape))).astype("<f4").tobytes())
    path.write_bytes(struct.pack("<iiiQ", 0, 2, 0, 0) + b"".join(parts))


def centre_size(boxes):
    return np.concatenate([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]], axis=1)


SMALL = ["yolo-fastest-1.1", "yolo-fastest-1.1-xl", "yolov3-tiny", "yolov4-tiny", "yolov7-tiny", "yolov3-tiny-prn"]
SMALL += ["yolov1-tiny", "yolov2-tiny-voc", "yolov2-voc", "enet-coco", "Gaussian_yolov3_BDD"]
LARGE = ["yolov1", "yolov3", "yolov3-spp", "yolov4", "yolov4-csp", "yolov4-sam-mish-csp-reorg-bfm"]


@pytest.mark.parametrize("name", SMALL + [pytest.param(name, marks=pytest.mark.slow) for name in LARGE])
@pytest.mark.parametrize("engine", ["tensorflow", "onnxruntime"])
def test_outputs_are_darknets(shared, tmp_path, name, engine):
    golden = np.load(shared / "darknet/golden" / f"{name}.npz")
    width, height = int(golden["width"]), int(golden["height"])
    if "image" in golden:
        cfg, image, tolerance = shared / "darknet/pretrained" / f"{name}.cfg", golden["image"], 5e-4
        weights = cfg.with_suffix(".weights")
    else:
        cfg, weights, tolerance = shared / "darknet/cfg" / f"{name}.cfg", tmp_path / "seeded.weights", 2e-4
        write_seeded_weights(read_network(cfg), weights, int(golden["seed"]))
        image = np.random.RandomState(int(golden["seed"]) + 1).randint(0, 256, (height, width, 3), dtype=np.uint8)
    assert hashlib.sha256(weights.read_bytes()[20:]).hexdigest() == str(golden["weights_sha256"])

    model = locate_model(cfg, weights, image_size=(width, height))
    assert [list(layer.shape) for layer in model.network.layers] == golden["layer_shape"][:, [1, 2, 0]].tolist()
    outputs = load_detector(model, engine).engine(image[None].astype(np.float32) / 255)
    for number in range(len(golden["head_layers"])):
        np.testing.assert_allclose(
            outputs[f"head_{number}"][0].transpose(2, 0, 1), golden[f"head_{number}"], 0, tolerance
        )
    np.testing.assert_allclose(centre_size(outputs["boxes"][0]), golden["boxes"], tolerance, tolerance)
    scores = np.take_along_axis(outputs["scores"][0], golden["best_class"][:, None].astype(int), axis=1)[:, 0]
    np.testing.assert_allclose(scores, golden["best_score"], tolerance, tolerance)


def random_cfg(random):
    text = f"[net]\nwidth={random.integers(33, 48)}\nheight={random.integers(33, 48)}\n"
    text += "[convolutional]\nfilters=8\nsize=3\npad=1\nactivation=linear\n"
    for _ in range(2):
        text += (
            f"[convolutional]\nfilters={random.choice([8, 16])}\nsize={random.choice([1, 2, 3, 5])}\n"
            f"stride={random.integers(1, 3)}\npad={random.integers(2)}\ngroups={random.choice([1, 2, 8])}\n"
            f"batch_normalize=1\nactivation={random.choice(['leaky', 'mish', 'swish', 'logistic'])}\n"
            f"[maxpool]\nsize={random.choice([2, 3, 5])}\nstride=1\n"
        )
    return (
        text + "[convolutional]\nfilters=6\nsize=1\nactivation=linear\n[yolo]\nmask=0\nanchors=9,9\nnum=1\nclasses=1\n"
    )


@pytest.mark.parametrize("seed", range(12))
def test_odd_sizes_strides_and_groups_match_opencv(tmp_path, seed):
    random = np.random.default_rng(seed)
    network = network_from(random_cfg(random), tmp_path)
    write_seeded_weights(network, tmp_path / "net.weights", seed)
    batch = random.random((2, *network.image), np.float32)
    reference = cv2.dnn.readNetFromDarknet(str(tmp_path / "net.cfg"), str(tmp_path / "net.weights"))
    reference.setInput(batch.transpose(0, 3, 1, 2).copy())
    expected = reference.forward(f"conv_{network.heads[0].index - 1}").transpose(0, 2, 3, 1)
    for engine in ("tensorflow", "onnxruntime"):
        np.testing.assert_allclose(yolo.load(tmp_path / "net.cfg", engine=engine).heads(batch)[0], expected, atol=1e-4)


def test_the_training_pass_equals_inference_on_its_own_statistics(tmp_path):
    random = np.random.default_rng(3)
    network = network_from(random_cfg(random), tmp_path)
    arrays, batch = fresh_weights(network, 0), random.random((32, *network.image), np.float32)
    training = Training(seed=tf.constant([0, 0], tf.int64))
    (output,) = forward(network, arrays, tf.constant(batch), training)
    write_weights(tmp_path / "net.weights", network, arrays | {k: v.numpy() for k, v in training.statistics.items()})
    np.testing.assert_allclose(yolo.load(tmp_path / "net.cfg").heads(batch)[0], output, atol=2e-3)
