"""[yolo] and [Gaussian_yolo]. The batch's slots form one table, and P pairs of a truth and an anchor write to it."""

import math
from typing import NamedTuple

import tensorflow as tf

from yolo.darknet.heads import GaussianYolo, Yolo
from yolo.darknet.training_keys import LossKeys
from yolo.model.heads import anchor_boxes, split_anchors
from yolo.model.tensorflow_ops import TENSORFLOW
from yolo.objectives.darknet import matching
from yolo.objectives.darknet.overlap import overlap_gradient
from yolo.objectives.padded_lists import Truths

IGNORE_CLASS_SCORE = 0.25  # A box on an object is spared only if it also believes in some class.


class _Pairs(NamedTuple):
    slots: tf.Tensor  # int32 [P]
    places: tf.Tensor  # int32 [P]: the slot, or -1 where the anchor does not take the truth.
    boxes: tf.Tensor  # [P, 4]: the truth.
    offsets: tf.Tensor  # [P, 2]: of its centre in the cell.
    gains_wh: tf.Tensor  # [P, 2]: its size over the anchor's.
    labels: tf.Tensor  # int32 [P]
    multipliers: tf.Tensor  # [P, 1]: of its class.


def yolo_delta(head: Yolo, keys: LossKeys, output: tf.Tensor, truths: Truths, size_wh: tuple[int, int]) -> tf.Tensor:
    parts = split_anchors(head, output, TENSORFLOW)
    boxes = anchor_boxes(head, parts[0], size_wh, TENSORFLOW)
    box_entries, objectness, classes = (tf.reshape(part, [-1, part.shape[2]]) for part in parts)
    if not head.new_coords:
        objectness, classes = tf.sigmoid(objectness), tf.sigmoid(classes)
    pairs, count = _pair(head, keys, truths, size_wh), tf.shape(classes)[0]
    is_gaussian = isinstance(head, GaussianYolo)

    overlaps = tf.reshape(matching.best_iou(boxes, truths), [-1, 1])
    is_spared = (overlaps > keys.ignore_thresh) & (tf.reduce_max(classes, axis=1, keepdims=True) > IGNORE_CLASS_SCORE)
    object_delta = tf.where(is_spared, overlaps - objectness if keys.objectness_smooth else 0.0, -objectness)
    object_delta = tf.where(tf.reshape(matching.in_crowds(truths, head), [-1, 1]), 0.0, object_delta)
    found = pairs.multipliers * (1 - tf.gather(objectness, pairs.slots))
    positives = matching.overwrite(object_delta, matching.keep_last(pairs.places, count), found)
    # With objectness_smooth a positive keeps the target that it had as background, unless that left no delta.
    keeps_target = keys.objectness_smooth and not is_gaussian
    object_delta = tf.where(object_delta == 0, positives, object_delta) if keeps_target else positives

    class_delta = _class_delta(keys, classes, pairs)
    own_entries, own_boxes = tf.gather(box_entries, pairs.slots), tf.gather(tf.reshape(boxes, [-1, 4]), pairs.slots)
    box_delta = tf.math.unsorted_segment_sum(_box_rows(head, keys, own_entries, own_boxes, pairs), pairs.places, count)
    if keys.iou_thresh < 1 or is_gaussian:
        box_delta /= tf.maximum(tf.reduce_sum(tf.cast(class_delta > 0, tf.float32), axis=1, keepdims=True), 1.0)
    return keys.delta_normalizer * tf.concat([box_delta, keys.obj_normalizer * object_delta, class_delta], axis=1)


def _pair(head: Yolo, keys: LossKeys, truths: Truths, size_wh: tuple[int, int]) -> _Pairs:
    """Every truth with every anchor of the head, in Darknet's order of truths."""
    centres, sizes_wh = matching.centres_and_sizes(truths.boxes)
    cells, offsets = matching.locate(centres, head.shape.width, head.shape.height)
    sizes_wh = sizes_wh[:, :, None] * size_wh
    fits = matching.shape_iou(sizes_wh, tf.constant(head.all_anchors_wh))
    takes = tf.argmax(fits, axis=2, output_type=tf.int32)[:, :, None] == head.mask
    takes = (takes | (tf.gather(fits, head.mask, axis=2) > keys.iou_thresh)) & (truths.used[:, :, None] > 0)
    slots = cells[:, :, None] * len(head.mask) + tf.range(len(head.mask))

    def repeated(values: tf.Tensor) -> tf.Tensor:
        return tf.repeat(tf.reshape(values, [-1, *values.shape[2:]]), len(head.mask), axis=0)

    labels = repeated(tf.maximum(truths.labels, 0))
    return _Pairs(
        slots=tf.reshape(slots, [-1]),
        places=tf.reshape(tf.where(takes, slots, -1), [-1]),
        boxes=repeated(truths.boxes),
        offsets=repeated(offsets),
        gains_wh=tf.reshape(sizes_wh / tf.constant(head.anchors_wh), [-1, 2]),
        labels=labels,
        multipliers=tf.gather(keys.class_multipliers or [1.0] * head.classes, labels)[:, None],
    )


def _class_delta(keys: LossKeys, classes: tf.Tensor, pairs: _Pairs) -> tf.Tensor:
    """A slot's first truth teaches every class. A later one only switches its own class on."""
    count, one_hot = tf.shape(classes)[0], tf.one_hot(pairs.labels, classes.shape[1])
    scores = tf.gather(classes, pairs.slots)
    errors = one_hot * (1 - keys.label_smooth_eps) + keys.label_smooth_eps / 2 - scores
    if keys.focal_loss:
        first_rows = (one_hot - scores) * matching.focal_factor(scores, one_hot)
    elif keys.class_multipliers:
        first_rows = errors * tf.where(one_hot > 0, pairs.multipliers * keys.cls_normalizer, 1.0)
    else:
        first_rows = errors
    firsts = matching.keep_first(pairs.places, count)
    laters = tf.where(firsts < 0, pairs.places, -1)
    repeats = tf.math.unsorted_segment_sum(one_hot, laters, count)
    later_sums = tf.math.unsorted_segment_sum(one_hot * errors * pairs.multipliers, laters, count)
    first_delta = tf.math.unsorted_segment_sum(first_rows, firsts, count)
    return tf.where(repeats > 0, later_sums / tf.maximum(repeats, 1.0), first_delta)


def _box_rows(head: Yolo, keys: LossKeys, entries: tf.Tensor, boxes: tf.Tensor, pairs: _Pairs) -> tf.Tensor:
    """[P, BOX_ENTRIES], from each pair's entries and its decoded box [P, 4]."""
    is_gaussian = isinstance(head, GaussianYolo)
    xy, wh = tf.split(entries[:, ::2] if is_gaussian else entries, 2, axis=1)
    xy = (xy if head.new_coords else tf.sigmoid(xy)) * head.scale_x_y - (head.scale_x_y - 1) / 2
    wanted_wh = tf.sqrt(pairs.gains_wh / 4) if head.new_coords else tf.math.log(pairs.gains_wh)
    errors = tf.concat([pairs.offsets - xy, wanted_wh - wh], axis=1)
    weights = 2 - tf.reduce_prod(matching.centres_and_sizes(pairs.boxes)[1], axis=1, keepdims=True)

    def limited(rows: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(tf.where(tf.math.is_finite(rows), rows, 0.0), -keys.max_delta, keys.max_delta)

    gain = pairs.multipliers * keys.iou_normalizer
    rows = gain * weights * errors
    if is_gaussian:
        spreads = tf.sigmoid(entries[:, 1::2])
        likelihoods = tf.exp(-tf.square(errors / spreads) / 2) / (math.sqrt(2 * math.pi) * (spreads + 0.3))
        pulls = weights / 2 * likelihoods / (likelihoods + 1e-9)
        rows = limited(gain * pulls * errors / tf.square(spreads))
        spread_rows = limited(keys.uc_normalizer * pulls * (tf.square(errors) / spreads**3 - 1 / (spreads + 0.3)))
    if keys.iou_loss != "mse":
        factors = 1.0 if head.new_coords else tf.concat([tf.ones_like(wh), tf.exp(wh)], axis=1)
        rows = limited(gain * overlap_gradient(keys.iou_loss, boxes, pairs.boxes) * factors)
    return tf.reshape(tf.stack([rows, spread_rows], axis=2), [-1, 8]) if is_gaussian else rows
