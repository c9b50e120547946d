import math

import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import TINY_CFG, network_from
from yolo.metrics.boxes import pairwise_iou
from yolo.model.heads import decode
from yolo.model.tensorflow_ops import TENSORFLOW
from yolo.objectives import anchor_matching as loss
from yolo.objectives.anchor_targets import encode_targets
from yolo.objectives.padded_lists import encode_truths

GAINS = 2.0, 1.0, 1.0


@pytest.fixture
def network(tmp_path):
    """64x48 in, a grid of 8x6, and anchors of 8x8 and 24x20."""
    return network_from(TINY_CFG, tmp_path)


def encode(network, boxes_px, images=None, labels=None, batch_size=1):
    count = len(boxes_px)
    boxes = tf.constant(np.reshape(boxes_px, (-1, 4)) / (network.size_wh * 2), tf.float32)
    images, labels = (tf.constant([0] * count if v is None else v, tf.int32) for v in (images, labels))
    return encode_targets(network, batch_size, images, boxes, labels)


def crowds(boxes):
    return encode_truths(
        1, tf.zeros(len(boxes), tf.int32), np.float32(boxes).reshape(-1, 4), -tf.ones(len(boxes), tf.int32)
    )


def assigned(targets, image=0):
    """Column, row and anchor of each slot in use."""
    return {(slot // 2 % 8, slot // 16, slot % 2) for slot in targets.slots[image][targets.used[image] > 0].numpy()}


def test_a_box_takes_its_cell_and_the_nearer_neighbours_on_anchors_that_fit(network):
    # The centre is at cell (2.25, 1.75); 6x6 is within reach of the small anchor only.
    (targets,) = encode(network, [[15, 11, 21, 17]], images=[1], batch_size=2)
    assert assigned(targets, 0) == set()
    assert assigned(targets, 1) == {(2, 1, 0), (1, 1, 0), (2, 2, 0)}


def test_no_neighbour_is_asked_for_what_it_cannot_reach(network):
    assert assigned(encode(network, [[0, 0, 4, 4]])[0]) == {(0, 0, 0)}
    assert assigned(encode(network.edited({4: {"scale_x_y": 1}}), [[15, 11, 21, 17]])[0]) == {(2, 1, 0)}


def test_a_box_that_fits_no_anchor_still_gets_its_best(network):
    assert assigned(encode(network, [[1, 1, 2, 2]])[0]) == {(0, 0, 0)}


def test_the_nearer_box_wins_a_slot(network):
    (targets,) = encode(network, [[15, 11, 21, 17], [10, 10, 14, 14]], labels=[0, 1])
    assert targets.labels[0][targets.slots[0] == (1 * 8 + 1) * 2].numpy().tolist() == [1]


def test_lengths_are_bucketed_and_no_box_meets_a_cap(network):
    network = network.with_size((512, 512))
    corners = np.array([[x, y] for x in range(2, 512, 16) for y in range(2, 512, 16)])
    for count in (0, 5, 6, 100, 1024):
        (targets,) = encode(network, np.hstack([corners, corners + 3])[:count])
        assert len(np.unique(targets.boxes[targets.used > 0], axis=0)) == count
        assert math.log2(targets.slots.shape[1]).is_integer()


def test_complete_iou_by_hand_and_against_the_metrics():
    iou, ciou = loss.complete_iou(tf.constant([0.0, 0, 2, 2]), tf.constant([1.0, 0, 5, 2]))
    aspect = 4 / math.pi**2 * (math.atan(2) - math.atan(1)) ** 2
    assert (float(iou), float(ciou)) == pytest.approx((0.2, 0.2 - 4 / 29 - aspect**2 / (0.8 + aspect)), abs=1e-6)

    first, second = np.sort(np.random.default_rng(0).random((2, 200, 2, 2), np.float32), axis=2).reshape(2, 200, 4)
    np.testing.assert_allclose(loss.complete_iou(first, second)[0], pairwise_iou(first, second).diagonal(), atol=1e-5)


def test_an_empty_image_costs_only_objectness(network):
    value = loss.modern_loss(network, [tf.zeros([1, 6, 8, 14])], encode(network, []), crowds([]), GAINS)
    assert float(value) == pytest.approx(GAINS[1] * 96 * math.log(2))


def test_a_crowd_is_not_background_but_an_object_before_it_is_taught(network):
    logits, targets = tf.Variable(tf.zeros([1, 6, 8, 14])), encode(network, [[15, 11, 21, 17]])

    def gradient(boxes):
        with tf.GradientTape() as tape:
            value = loss.modern_loss(network, [logits], targets, crowds(boxes), GAINS)
        return tape.gradient(value, logits).numpy().reshape(6, 8, 2, 7)

    plain, crowded = gradient([]), gradient([[0, 0, 0.5, 1]])
    is_positive = plain[..., 5] != 0
    np.testing.assert_array_equal(crowded[:, 4:], plain[:, 4:])
    np.testing.assert_allclose(crowded[:, :4], (plain * is_positive[..., None])[:, :4], atol=1e-6)


@pytest.mark.parametrize("new_coords", [0, 1])
def test_descending_the_loss_decodes_to_the_truth(network, new_coords):
    network = network.edited({4: {"new_coords": new_coords}})
    truths = np.array([[6, 4, 36, 26], [40, 30, 50, 41]])
    targets, logits = encode(network, truths, labels=[1, 0]), tf.Variable(tf.zeros([1, 6, 8, 14]))

    @tf.function
    def descend(rate):
        with tf.GradientTape() as tape:
            value = loss.modern_loss(network, [logits], targets, crowds([]), GAINS)
        logits.assign_sub(rate * tf.sign(tape.gradient(value, logits)))

    for rate in np.linspace(0.1, 0, 200):
        descend(tf.constant(rate, tf.float32))
    boxes, scores = decode(network.heads[0], tf.sigmoid(logits) if new_coords else logits, network.size_wh, TENSORFLOW)
    for label, truth in zip([1, 0], truths, strict=True):
        found = boxes[0][scores[0, :, label] > 0.5].numpy() * (network.size_wh * 2)
        assert len(found) >= 3
        np.testing.assert_allclose(found, np.broadcast_to(truth, found.shape), atol=0.3)
