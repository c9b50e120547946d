"""The terms that the losses of the modern recipe share. Each gives one value for each prediction."""

import math

import tensorflow as tf

from yolo.darknet.heads import Region
from yolo.darknet.network import Network

_TINY = 1e-9


def complete_iou(boxes: tf.Tensor, truths: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The IoU and the CIoU, [...], of x1, y1, x2, y2 boxes [..., 4]."""
    (low, high), (true_low, true_high) = tf.split(boxes, 2, axis=-1), tf.split(truths, 2, axis=-1)
    width, height = tf.unstack(high - low + _TINY, axis=-1)
    true_width, true_height = tf.unstack(true_high - true_low, axis=-1)
    overlap_w, overlap_h = tf.unstack(tf.nn.relu(tf.minimum(high, true_high) - tf.maximum(low, true_low)), axis=-1)
    overlap = overlap_w * overlap_h
    iou = overlap / (width * height + true_width * true_height - overlap)
    diagonal = tf.reduce_sum(tf.square(tf.maximum(high, true_high) - tf.minimum(low, true_low)), axis=-1)
    distance = tf.reduce_sum(tf.square(low + high - true_low - true_high), axis=-1) / 4
    aspect = 4 / math.pi**2 * tf.square(tf.atan2(true_width, true_height) - tf.atan2(width, height))
    return iou, iou - distance / diagonal - aspect * tf.stop_gradient(aspect / (1 - iou + aspect + 1e-6))


def class_terms(network: Network, logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """The cross-entropy, [...], of class logits [..., classes]."""
    if isinstance(network.heads[0], Region):  # It decodes with a softmax.
        total = tf.reduce_logsumexp(logits, axis=-1)
    else:
        total = tf.reduce_sum(tf.nn.softplus(logits), axis=-1)
    return total - tf.reduce_sum(tf.one_hot(labels, network.classes) * logits, axis=-1)


def uncertainty_terms(logits: tf.Tensor, boxes: tf.Tensor, gt_boxes: tf.Tensor) -> tf.Tensor:
    """Trains a Gaussian head to predict the error of its x, y, w and h, as a fraction of the ground truth's size.

    All three are [..., 4], and the result is [...].
    """
    low, high = tf.split(tf.stop_gradient(boxes) - gt_boxes, 2, axis=-1)
    errors = tf.minimum(tf.abs(tf.concat([(low + high) / 2, high - low], axis=-1)) / side_lengths(gt_boxes), 1.0)
    return tf.reduce_mean(tf.nn.softplus(logits) - errors * logits, axis=-1)


def side_lengths(boxes: tf.Tensor) -> tf.Tensor:
    """Width, height, width, height, [..., 4], of x1, y1, x2, y2 boxes."""
    low, high = tf.split(boxes, 2, axis=-1)
    return tf.concat([high - low] * 2, axis=-1)
