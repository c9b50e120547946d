"""The objective of ModernLoss: assignment by anchor size, CIoU for boxes, and cross-entropy for the rest."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from yolo.darknet.heads import AnchorHead, GaussianYolo
from yolo.darknet.network import Network
from yolo.model.heads import corners, offsets_and_gains
from yolo.model.tensorflow_ops import TENSORFLOW
from yolo.objectives.anchor_targets import encode_targets
from yolo.objectives.objective import Objective, total_over_replicas
from yolo.objectives.padded_lists import HeadTargets, Truths, encode_truths, outside_crowds
from yolo.objectives.terms import class_terms, complete_iou, uncertainty_terms
from yolo.pipeline.batches import Boxes
from yolo.pipeline.source import CROWD


class Assigned(NamedTuple):
    heads: tuple[HeadTargets, ...]
    crowds: Truths


class AnchorMatching(Objective):
    def encode(self, network: Network, batch_size: int, boxes: Boxes) -> Assigned:
        is_crowd = tf.cast(boxes.labels == CROWD, tf.int32)
        objects, crowds = zip(*(tf.dynamic_partition(part, is_crowd, 2) for part in boxes), strict=True)
        return Assigned(encode_targets(network, batch_size, *objects), encode_truths(batch_size, *crowds))

    def normaliser(self, targets: Assigned, batch_size: int) -> tf.Tensor:
        return total_over_replicas(tf.add_n([tf.reduce_sum(head.used) for head in targets.heads]), batch_size)


def modern_loss(
    network: Network,
    logits: Sequence[tf.Tensor],
    targets: Sequence[HeadTargets],
    crowds: Truths,
    gains: Sequence[float],
) -> tf.Tensor:
    """The loss summed over these images.

    Args:
        network: The network.
        logits: From a training pass of `forward`.
        targets: For the same images.
        crowds: Where nothing is trained as background.
        gains: The weights of the boxes, the objectness and the classes.
    """
    picked, boxes, all_slots, extras = [], [], [], []
    for head, output, head_targets in zip(network.anchor_heads, logits, targets, strict=True):
        entries = tf.reshape(output, [-1, head.slots, head.BOX_ENTRIES + 1 + head.classes])
        counts = tf.repeat(outside_crowds(crowds, *head.shape[:2]), len(head.mask), axis=1)
        all_slots.append(tf.reduce_sum(counts * tf.nn.softplus(entries[:, :, head.BOX_ENTRIES])))
        box_entries, rest = tf.split(
            tf.gather(entries, head_targets.slots, batch_dims=1), [head.BOX_ENTRIES, -1], axis=2
        )
        box_entries = tf.sigmoid(box_entries) if head.new_coords else box_entries
        boxes.append(_picked_boxes(head, box_entries, head_targets.slots, network.size_wh))
        picked.append(rest)
        # An object in front of a crowd is trained like any other.
        in_crowd = head_targets.used * (1 - tf.gather(counts, head_targets.slots, batch_dims=1))
        all_slots.append(tf.reduce_sum(in_crowd * tf.nn.softplus(rest[:, :, 0])))
        if isinstance(head, GaussianYolo):
            terms = uncertainty_terms(box_entries[:, :, 1::2], boxes[-1], head_targets.boxes)
            extras.append(tf.reduce_sum(head_targets.used * terms))

    joined = HeadTargets(*(tf.concat(parts, axis=1) for parts in zip(*targets, strict=True)))
    objectness, classes = tf.split(tf.concat(picked, axis=1), [1, network.classes], axis=2)
    to_pixels = tf.constant(network.size_wh * 2, tf.float32)
    iou, ciou = complete_iou(tf.concat(boxes, axis=1) * to_pixels, joined.boxes * to_pixels)

    box_loss = tf.reduce_sum(joined.used * (1 - ciou))
    # Cross-entropy is softplus(z) - target * z, so no dense target is needed: the target is the IoU at a positive
    # and 0 elsewhere.
    objectness_loss = tf.add_n(all_slots) - tf.reduce_sum(joined.used * tf.stop_gradient(iou) * objectness[:, :, 0])
    class_loss = tf.reduce_sum(joined.used * class_terms(network, classes, joined.labels))
    return sum(extras, gains[0] * box_loss + gains[1] * objectness_loss + gains[2] * class_loss)


def _picked_boxes(head: AnchorHead, box_entries: tf.Tensor, slots: tf.Tensor, size_wh: tuple[int, int]) -> tf.Tensor:
    """[N, K, 4] in fractions of the input, for the entries of these slots [N, K]."""
    (rows, columns, _), cells = head.shape, slots // len(head.mask)
    offsets, gains = offsets_and_gains(head, box_entries, TENSORFLOW)
    cells_xy = tf.cast(tf.stack([cells % columns, cells // columns], axis=2), tf.float32)
    halves_wh = tf.gather(tf.constant(head.anchors_wh) / size_wh / 2, slots % len(head.mask))
    return corners((cells_xy + offsets) / (columns, rows), gains * halves_wh, TENSORFLOW)
