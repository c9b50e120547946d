"""[detection], YOLOv1: half the squared error, with one truth for each cell."""

import tensorflow as tf

from yolo.darknet.heads import YoloV1Head
from yolo.darknet.training_keys import LossKeys
from yolo.model.heads import split_v1, v1_boxes
from yolo.model.tensorflow_ops import TENSORFLOW
from yolo.objectives.darknet.matching import centres_and_sizes, iou, keep_first, locate, overwrite
from yolo.objectives.padded_lists import Truths, outside_crowds
from yolo.pipeline import seeds

MIN_SIDE = 0.001
RANDOM_IMAGES = 64_000  # How long random=1 picks predictors by chance.


def detection_delta(
    head: YoloV1Head, keys: LossKeys, output: tf.Tensor, truths: Truths, images_seen: tf.Tensor, seed: tf.Tensor
) -> tf.Tensor:
    classes, confidences, entries = split_v1(head, output, TENSORFLOW)
    boxes = v1_boxes(head, entries, TENSORFLOW)
    # From here on the cells of all images form one table, and so do the truths.
    classes, confidences = tf.reshape(classes, [-1, head.classes]), tf.reshape(confidences, [-1, head.boxes_per_cell])
    entries, boxes = (tf.reshape(part, [-1, head.boxes_per_cell, 4]) for part in (entries, boxes))
    centres, sizes_wh = centres_and_sizes(truths.boxes)
    cells, offsets = locate(centres, head.side, head.side)
    is_taught = (truths.used > 0) & (tf.reduce_min(sizes_wh, axis=2) >= MIN_SIDE)
    cells = tf.reshape(cells, [-1])
    places = keep_first(tf.where(tf.reshape(is_taught, [-1]), cells, -1), tf.shape(boxes)[0])

    gt_boxes, own_boxes = tf.reshape(truths.boxes, [-1, 1, 4]), tf.gather(boxes, cells)
    overlaps = iou(own_boxes, gt_boxes)  # [truths, predictors]
    chosen = _choose_predictors(keys, own_boxes, gt_boxes, overlaps)
    if keys.random:
        draws = seeds.for_each_image(seed, head.index, tf.shape(output)[0], [head.side**2])
        drawn = tf.cast(tf.gather(tf.reshape(draws, [-1]), cells) * head.boxes_per_cell, tf.int32)
        chosen = tf.where(images_seen < RANDOM_IMAGES, drawn, chosen)
    is_chosen = tf.one_hot(chosen, head.boxes_per_cell)

    own_confidences = tf.gather(confidences, cells)
    found = keys.object_scale * ((overlaps if keys.rescore else 1.0) - own_confidences)
    confidence_rows = tf.where(is_chosen > 0, found, -keys.noobject_scale * own_confidences)
    class_rows = tf.one_hot(tf.reshape(truths.labels, [-1]), head.classes) - tf.gather(classes, cells)
    wanted = tf.concat([offsets, tf.sqrt(sizes_wh) if head.has_root_sizes else sizes_wh], axis=2)
    box_rows = is_chosen[:, :, None] * (tf.reshape(wanted, [-1, 1, 4]) - tf.gather(entries, cells))

    count = tf.shape(boxes)[0]
    background = confidences * tf.reshape(outside_crowds(truths, head.side, head.side), [-1, 1])
    blocks = (
        tf.math.unsorted_segment_sum(keys.class_scale * class_rows, places, count),
        overwrite(-keys.noobject_scale * background, places, confidence_rows),
        tf.math.unsorted_segment_sum(keys.coord_scale * box_rows, places, count),
    )
    return tf.concat([tf.reshape(block, [tf.shape(output)[0], -1]) for block in blocks], axis=1)


def _choose_predictors(keys: LossKeys, boxes: tf.Tensor, truths: tf.Tensor, overlaps: tf.Tensor) -> tf.Tensor:
    """[K]: which of its cell's boxes [K, predictors, 4] answers for each of the truths [K, 1, 4]."""
    predictors = boxes.shape[1]
    distances = tf.reduce_sum(tf.square(tf.concat(centres_and_sizes(boxes - truths), axis=2)), axis=2)
    merits = tf.where(tf.reduce_any(overlaps > 0, axis=1, keepdims=True), overlaps, -distances)
    chosen = tf.argmax(merits, axis=1, output_type=tf.int32)
    if keys.forced and predictors > 1:
        chosen = tf.cast(tf.reduce_prod(centres_and_sizes(truths[:, 0])[1], axis=1) < 0.1, tf.int32)
    return chosen
