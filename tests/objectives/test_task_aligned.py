import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import HEAD_KINDS, network_from, small_cfg
from tests.importers.yolox_graphs import write_yolox
from yolo.components.losses import TaskAlignedLoss, objective_of
from yolo.darknet.centres import with_trainable_centres
from yolo.importers.yolox import import_yolox
from yolo.metrics.boxes import pairwise_iou
from yolo.model.heads import decode_heads
from yolo.model.tensorflow_ops import TENSORFLOW
from yolo.objectives.task_aligned import assign
from yolo.pipeline.batches import Boxes

OBJECTIVE = objective_of(TaskAlignedLoss())


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    """96x64 in, three classes, and one anchor at each of the strides 8, 16 and 32."""
    return with_trainable_centres(*import_yolox(write_yolox(tmp_path_factory.mktemp("net") / "x.onnx", classes=3)))[0]


def encode(network, boxes_px, labels, images=None, batch_size=1):
    boxes = tf.constant(np.reshape(boxes_px, (-1, 4)) / (network.size_wh * 2), tf.float32)
    images, labels = (tf.constant(x, tf.int32) for x in ([0] * len(labels) if images is None else images, labels))
    return OBJECTIVE.encode(network, batch_size, Boxes(images, boxes, labels))


def loss_and_gradients(network, logits, targets):
    with tf.GradientTape() as tape:
        tape.watch(logits)
        value = OBJECTIVE.loss(network, logits, targets, 0, 0)
    return float(value), tape.gradient(value, logits)


def random_boxes(random, count, size_wh):
    centres, halves = random.random((count, 2)) * size_wh, np.exp(random.uniform(-1, 3.5, (count, 2)))
    return np.hstack([centres - halves, centres + halves]).clip(0, size_wh * 2).astype(np.float32)


def plain_assignment(gt_boxes, labels, boxes, scores, top_k):
    """By loops over every cell: for each prediction that is trained, its box and its weight."""
    cells = np.array(
        [((x + 0.5) * s, (y + 0.5) * s, s) for s in (8, 16, 32) for y in range(64 // s) for x in range(96 // s)]
    )
    iou = pairwise_iou(gt_boxes, boxes)
    alignment, owners = scores[:, labels].T ** 0.5 * (iou + 1e-9) ** 6, {}
    for number, box in enumerate(gt_boxes):
        reach = np.minimum(np.maximum((box[2:] - box[:2]) / 2, 8), 2.5 * cells[:, 2:])
        near = np.flatnonzero((np.abs(cells[:, :2] - (box[:2] + box[2:]) / 2) <= reach).all(axis=1))
        for cell in sorted(near, key=lambda cell: -alignment[number, cell])[:top_k]:
            if cell not in owners or iou[number, cell] >= iou[owners[cell], cell]:
                owners[cell] = number
    expected = {}
    for cell, number in owners.items():
        own = [other for other in owners if owners[other] == number]
        expected[cell] = number, alignment[number, cell] / alignment[number, own].max() * iou[number, own].max()
    return {cell: found for cell, found in expected.items() if found[1] > 1e-6}


@pytest.mark.parametrize("seed", range(8))
def test_the_assignment_equals_a_plain_one(network, seed):
    random = np.random.default_rng(seed)
    gt_boxes, labels = random_boxes(random, 24, (96, 64)), random.integers(0, 3, 24)
    gt_boxes[5], images = gt_boxes[3], np.arange(24) % 2  # One box is labelled twice.
    boxes = np.stack([random_boxes(random, 126, (96, 64)) * 0.2 + [0, 0, 77, 51] for _ in range(2)], dtype=np.float32)
    objectness, classes = (random.normal(size=shape).astype(np.float32) for shape in [(2, 126), (2, 126, 3)])
    targets = encode(network, gt_boxes, labels, images, batch_size=2)
    chosen, weights = (x.numpy() for x in assign(network, *map(tf.constant, (boxes, objectness, classes)), targets, 4))
    for image in range(2):
        scores = tf.sigmoid(objectness[image, :, None]).numpy() * tf.sigmoid(classes[image]).numpy()
        expected = plain_assignment(gt_boxes[images == image], labels[images == image], boxes[image], scores, 4)
        places = np.argwhere(weights[image] > 1e-6)
        found = {chosen[image, box, rank]: (box, weights[image, box, rank]) for box, rank in places}
        assert len(found) == len(places) > 5
        assert found == {cell: (box, pytest.approx(weight, rel=1e-3)) for cell, (box, weight) in expected.items()}


@pytest.mark.parametrize("kind", ["yolox", *(kind for kind in HEAD_KINDS if kind != "detection")])
def test_descending_the_loss_decodes_to_the_ground_truth(network, kind, tmp_path):
    network = network if kind == "yolox" else network_from(small_cfg(kind), tmp_path)
    gt_boxes = np.array([[6, 4, 46, 36], [70, 40, 74, 45]])
    targets, logits = encode(network, gt_boxes, [1, 0]), [tf.Variable(tf.zeros([1, *x.shape])) for x in network.heads]

    @tf.function
    def descend(rate):
        for variable, gradient in zip(logits, loss_and_gradients(network, logits, targets)[1], strict=True):
            variable.assign_sub(rate * tf.sign(gradient))

    for rate in np.linspace(0.1, 0, 300):
        descend(tf.constant(rate, tf.float32))
    found = decode_heads(network, [tf.sigmoid(x) if kind == "new_coords" else x for x in logits], TENSORFLOW)
    for label, box in zip([1, 0], gt_boxes, strict=True):
        boxes = found["boxes"][0][found["scores"][0, :, label] > 0.5].numpy() * (network.size_wh * 2)
        assert len(boxes)
        np.testing.assert_allclose(boxes, np.broadcast_to(box, boxes.shape), atol=0.5)


def test_an_empty_image_is_all_background_and_a_crowd_is_none(network):
    logits = [tf.zeros([1, *head.shape]) for head in network.heads]
    assert loss_and_gradients(network, logits, encode(network, [], []))[0] == pytest.approx(126 * np.log(2))
    value, gradients = loss_and_gradients(network, logits, encode(network, [[0, 0, 64, 64]], [-1]))
    assert value == pytest.approx(42 * np.log(2))
    assert not gradients[0][0, :, :8].numpy().any()
    # An object in front of the crowd is still trained.
    _, gradients = loss_and_gradients(network, logits, encode(network, [[0, 0, 64, 64], [8, 8, 40, 40]], [-1, 2]))
    assert gradients[0][0, :, :8, 7].numpy().min() < 0


def test_xla_gives_the_same_loss_for_thousands_of_boxes(network):
    network, random = network.with_size((640, 640)), np.random.default_rng(0)
    boxes, labels, images = random_boxes(random, 3000, (640, 640)), random.integers(0, 3, 3000), [1] * 3000
    targets = encode(network, boxes, labels, images, batch_size=2)
    logits = [tf.constant(random.normal(size=(2, *head.shape)), tf.float32) for head in network.heads]
    (value, gradients), (compiled, compiled_gradients) = (
        tf.function(lambda *inputs: loss_and_gradients(network, *inputs), jit_compile=xla)(logits, targets)
        for xla in (False, True)
    )
    assert targets.predictions.shape == (2, 4096, 75)
    assert float(compiled) == pytest.approx(float(value), rel=1e-3)
    assert np.isclose(compiled_gradients[0], gradients[0], atol=1e-3).mean() > 0.999
