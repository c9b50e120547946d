"""A scalar whose gradient is Darknet's."""

from collections.abc import Sequence

import tensorflow as tf

from yolo.darknet.heads import Region, Yolo, YoloV1Head
from yolo.darknet.layer import Head
from yolo.darknet.network import Network
from yolo.darknet.training_keys import LossKeys
from yolo.objectives.darknet.detection import detection_delta
from yolo.objectives.darknet.region import region_delta
from yolo.objectives.darknet.yolo import yolo_delta
from yolo.objectives.padded_lists import Truths


def head_delta(
    head: Head, output: tf.Tensor, truths: Truths, size_wh: tuple[int, int], images_seen: tf.Tensor, seed: tf.Tensor
) -> tf.Tensor:
    """The delta for the head's input [N, rows, columns, channels]."""
    keys = LossKeys.read(head)
    match head:
        case YoloV1Head():
            delta = detection_delta(head, keys, output, truths, images_seen, seed)
        case Region():
            delta = region_delta(head, keys, output, truths, size_wh, images_seen)
        case Yolo():
            delta = yolo_delta(head, keys, output, truths, size_wh)
        case _:
            raise NotImplementedError(type(head).__name__)
    return tf.reshape(delta, [-1, *head.shape])


def darknet_loss(
    network: Network, logits: Sequence[tf.Tensor], truths: Truths, images_seen: tf.Tensor, seed: tf.Tensor
) -> tf.Tensor:
    """Its value is the sum of the squared deltas, over these images and all heads.

    Args:
        network: The network.
        logits: From a training pass of `forward`.
        truths: For the same images.
        images_seen: By the run so far, these included. The older heads have a warm-up.
        seed: As `seeds.for_each_image` takes it.
    """
    terms = []
    for head, output in zip(network.heads, logits, strict=True):
        if isinstance(head, Yolo) and head.new_coords:
            output = tf.sigmoid(output)
        fixed = tf.stop_gradient(output)
        delta = head_delta(head, fixed, truths, network.size_wh, images_seen, seed)
        terms.append(tf.reduce_sum(delta * (delta + (fixed - output))))
    return tf.add_n(terms)
