"""[region], YOLOv2: half the squared error after the logistic, and cross-entropy for the classes."""

import tensorflow as tf

from yolo.darknet.heads import Region
from yolo.darknet.training_keys import LossKeys
from yolo.model.heads import anchor_boxes, split_anchors
from yolo.model.tensorflow_ops import TENSORFLOW
from yolo.objectives.darknet import matching
from yolo.objectives.padded_lists import Truths

PRIOR_IMAGES = 12_800  # For this long, every box is also pulled to its anchor...
PRIOR_WEIGHT = 0.01  # ...this hard.


def region_delta(
    head: Region, keys: LossKeys, output: tf.Tensor, truths: Truths, size_wh: tuple[int, int], images_seen: tf.Tensor
) -> tf.Tensor:
    box_entries, objectness, classes = split_anchors(head, output, TENSORFLOW)
    boxes = anchor_boxes(head, box_entries, size_wh, TENSORFLOW)
    is_ignored = matching.best_iou(boxes, truths) > keys.ignore_thresh
    is_ignored |= matching.in_crowds(truths, head)
    centres, sizes_wh = matching.centres_and_sizes(truths.boxes)
    cells, offsets = matching.locate(centres, head.shape.width, head.shape.height)

    anchors_wh = tf.constant(head.anchors_wh) / size_wh
    predicted_wh = tf.reshape(matching.centres_and_sizes(boxes)[1], [-1, len(head.mask), 2])
    shapes_wh = anchors_wh if keys.bias_match else tf.gather(predicted_wh, cells)
    anchors = tf.argmax(matching.shape_iou(sizes_wh[:, :, None], shapes_wh), axis=2, output_type=tf.int32)
    slots = cells * len(head.mask) + anchors  # [N, T], counted through the batch.

    # Each slot has five values, x, y, w, h and objectness, and the slope of each against its entry.
    xy, wh = tf.split(tf.reshape(box_entries, [-1, 4]), 2, axis=1)
    xy, objectness = tf.sigmoid(xy), tf.sigmoid(tf.reshape(objectness, [-1, 1]))
    values = tf.concat([xy, wh, objectness], axis=1)
    slopes = tf.concat([xy * (1 - xy), tf.ones_like(wh), objectness * (1 - objectness)], axis=1)

    prior = tf.where(images_seen < PRIOR_IMAGES, PRIOR_WEIGHT, 0.0) * tf.concat([0.5 - xy, -wh], axis=1)
    background = tf.where(tf.reshape(is_ignored, [-1, 1]), 0.0, -keys.noobject_scale * objectness)
    overlaps = matching.iou(tf.gather(tf.reshape(boxes, [-1, 4]), slots), truths.boxes)[:, :, None]
    wanted = [offsets, tf.math.log(sizes_wh / tf.gather(anchors_wh, anchors))]
    wanted.append(overlaps if keys.rescore else tf.ones_like(overlaps))
    rows = (tf.concat(wanted, axis=2) - tf.gather(values, slots)) * [*[keys.coord_scale] * 4, keys.object_scale]

    one_hot = tf.one_hot(truths.labels, head.classes)
    probabilities = tf.nn.softmax(tf.gather(tf.reshape(classes, [-1, head.classes]), slots))
    class_rows = keys.class_scale * (one_hot - probabilities)
    if keys.focal_loss:
        class_rows *= matching.focal_factor(probabilities, one_hot)

    count = tf.shape(values)[0]
    places = matching.keep_last(tf.reshape(tf.where(truths.used > 0, slots, -1), [-1]), count)
    errors = matching.overwrite(tf.concat([prior, background], axis=1), places, tf.reshape(rows, [-1, 5]))
    class_delta = tf.math.unsorted_segment_sum(tf.reshape(class_rows, [-1, head.classes]), places, count)
    return tf.concat([errors * slopes, class_delta], axis=1)
