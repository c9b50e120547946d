import math

import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import HEAD_KINDS, network_from, small_cfg
from yolo.darknet.network import read_network
from yolo.objectives.darknet.overlap import overlap_gradient
from yolo.objectives.darknet.total import darknet_loss, head_delta
from yolo.objectives.padded_lists import encode_truths

SEED = tf.constant([0, 0], tf.int64)


def corners(boxes_xywh):
    centres, sizes = np.split(np.array(boxes_xywh, np.float32).reshape(-1, 4), 2, axis=1)
    return np.hstack([centres - sizes / 2, centres + sizes / 2])


def truths_of(*images):
    """Each image is rows of class, x, y, w, h."""
    rows = np.concatenate([np.reshape(image, (-1, 5)) for image in images])
    numbers = np.repeat(np.arange(len(images), dtype=np.int32), [len(image) for image in images])
    return encode_truths(len(images), tf.constant(numbers), corners(rows[:, 1:]), rows[:, 0].astype(np.int32))


def delta_of(network, output, *images, seen=10**6):
    arguments = tf.constant(output, tf.float32), truths_of(*images), network.size_wh, tf.constant(seen), SEED
    return head_delta(network.heads[0], *arguments).numpy()


@pytest.mark.parametrize("name", ["detection", "region", "yolo-mse", "yolo-ciou", "yolo-new-coords"])
def test_gradients_are_darknets(shared, name):
    network = read_network(shared / f"darknet/loss/{name}.cfg")
    cases = np.load(shared / f"darknet/loss/{name}.npz")
    for seen in np.unique(cases["seen"]):  # The cases of one batch must not disturb each other.
        chosen = cases["seen"] == seen
        outputs, expected = (cases[key][chosen].transpose(0, 2, 3, 1) for key in ("head", "delta_alexeyab"))
        images = [
            rows[:count] for rows, count in zip(cases["truths"][chosen], cases["truth_count"][chosen], strict=True)
        ]
        np.testing.assert_allclose(delta_of(network, outputs, *images, seen=seen), expected, atol=1e-5)

        if name == "yolo-new-coords":  # Training takes logits, so the logistic's slope joins in.
            outputs, expected = np.log(outputs / (1 - outputs)), expected * outputs * (1 - outputs)
        logits = tf.Variable(outputs)
        with tf.GradientTape() as tape:
            loss = darknet_loss(network, [logits], truths_of(*images), tf.constant(seen), SEED)
        np.testing.assert_allclose(-tape.gradient(loss, logits), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("measure", "overlapping", "apart"),
    [
        ("giou", [3.6031, 0, 1.5910, -2.2782], [0.7713, 1.1048, 1.3499, 0.7891]),
        ("diou", [2.8228, -0.1506, -0.2891, -1.6684], [2.0917, 1.7300, 0.3891, 0.3396]),
        ("ciou", [2.8228, -0.1506, -0.2744, -1.6776], [2.0917, 1.7300, 0.3989, 0.3346]),
    ],
)
def test_overlap_gradients_are_darknets(measure, overlapping, apart):
    boxes, truths = corners([[0.5, 0.5, 0.25, 0.4], [0.2, 0.2, 0.1, 0.2]]), corners([[0.55, 0.48, 0.3, 0.2]] * 2)
    np.testing.assert_allclose(overlap_gradient(measure, boxes, truths), [overlapping, apart], atol=1e-4)


# In cell (2, 3) of the 6x6 grid, at an offset of (0.4, 0.3), and nearest to the first anchor, of 16x19.
TRUTH = [1, 0.4, 0.55, 18 / 96, 17 / 96]


def test_the_gaussian_delta_climbs_its_likelihood(tmp_path):
    network = network_from(small_cfg("Gaussian_yolo").replace("iou_loss=giou\n", ""), tmp_path)
    output = np.random.default_rng(0).normal(0, 0.5, (1, 6, 6, 26))
    entries = tf.constant(output[0, 3, 2, :8])
    values = tf.Variable(tf.where([True] * 4 + [False, True] * 2, tf.sigmoid(entries), entries))
    with tf.GradientTape() as tape:
        errors, spreads = values[::2] - [0.4, 0.3, math.log(18 / 16), math.log(17 / 19)], values[1::2]
        likelihoods = tf.exp(-((errors / spreads) ** 2) / 2) / (math.sqrt(2 * math.pi) * (spreads + 0.3))
        gain = tf.reduce_sum((2 - TRUTH[3] * TRUTH[4]) / 2 * tf.math.log(likelihoods + 1e-9))
    found = delta_of(network, output, [TRUTH])[0, 3, 2, :8]
    np.testing.assert_allclose(found, 0.1 * tape.gradient(gain, values), atol=1e-5)


@pytest.mark.parametrize(
    ("keys", "objectness", "classes"),
    [
        ("", 0.5, [-0.5, 0.5, -0.5, -0.5]),
        ("label_smooth_eps=0.2", 0.5, [-0.4, 0.4, -0.4, -0.4]),
        ("counters_per_class=30,10,30,30\ncls_normalizer=0.5", 1.5, [-0.5, 0.75, -0.5, -0.5]),
        ("focal_loss=1", 0.5, np.array([-0.5, 0.5, -0.5, -0.5]) * (0.25 + math.log(2) / 2) / 2),
        ("delta_normalizer=2\nobj_normalizer=0.1", 0.1, [-1, 1, -1, -1]),
    ],
)
def test_the_rarer_keys_by_hand(tmp_path, keys, objectness, classes):
    delta = delta_of(network_from(small_cfg("yolo") + keys, tmp_path), np.zeros((1, 6, 6, 18)), [TRUTH])
    np.testing.assert_allclose(delta[0, 3, 2, 4:9], [objectness, *classes], atol=1e-6)


def test_forced_gives_small_objects_to_the_second_predictor(tmp_path):
    text = small_cfg("detection").replace("side=8", "side=6").replace("output=896", "output=504") + "forced=1"
    delta = delta_of(network_from(text, tmp_path), np.zeros((1, 1, 1, 504)), [TRUTH])
    boxes = delta.ravel()[-288:].reshape(6, 6, 2, 4)
    np.testing.assert_allclose(boxes[3, 2], [[0] * 4, 5 * np.array([0.4, 0.3, *np.sqrt(TRUTH[3:])])], atol=1e-5)


@pytest.mark.parametrize("head", HEAD_KINDS)
def test_deltas_are_finite_and_the_same_under_xla(tmp_path, head):
    network, random = network_from(small_cfg(head), tmp_path), np.random.default_rng(0)
    crowd = np.hstack([random.integers(0, 4, (90, 1)), random.random((90, 2)), random.uniform(1e-3, 1, (90, 2))])
    truths = truths_of([], crowd, [[0, 1, 1, 0.01, 0.01]])
    logits = tf.constant(random.normal(0, 3, (3, *network.heads[0].shape)), tf.float32)

    def gradient():
        with tf.GradientTape() as tape:
            tape.watch(logits)
            loss = darknet_loss(network, [logits], truths, tf.constant(5), SEED)
        return tape.gradient(loss, logits)

    plain = gradient().numpy()
    assert np.isfinite(plain).all()
    np.testing.assert_allclose(tf.function(gradient, jit_compile=True)(), plain, rtol=2e-3, atol=1e-3)


@pytest.mark.parametrize("head", HEAD_KINDS)
def test_a_crowd_over_everything_teaches_nothing(tmp_path, head):
    network = network_from(small_cfg(head), tmp_path)
    output = np.full((1, *network.heads[0].shape), 0.3)
    assert delta_of(network, output, []).any()
    assert not delta_of(network, output, [[-1, 0.5, 0.5, 1, 1]]).any()
