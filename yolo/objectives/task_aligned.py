"""Task-aligned assignment (Feng et al., TOOD, 2021): a box trains the predictions that already find it best.

The input pipeline lists a fixed number of candidates near each box, and the step ranks them. So all shapes are static,
and time and memory grow with the number of boxes, not with boxes times predictions.

B is the batch, T the padded number of boxes in an image, K the candidates of a box, and A all heads' predictions.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from yolo.darknet.heads import AnchorHead, GaussianYolo, Region
from yolo.darknet.network import Network
from yolo.model.heads import anchor_boxes, split_anchors
from yolo.model.tensorflow_ops import TENSORFLOW
from yolo.objectives.objective import Objective, total_over_replicas
from yolo.objectives.padded_lists import Truths, encode_truths, outside_crowds
from yolo.objectives.terms import class_terms, complete_iou, side_lengths, uncertainty_terms
from yolo.pipeline.batches import Boxes

WINDOW_CELLS = 5  # The side of the square of cells around a box's centre that its candidates come from.
SCORE_POWER, IOU_POWER = 0.5, 6.0
WEIGHT_PER_BOX = 4.0  # About what a box's weights add up to. It keeps the loss near that of the other objectives.
NO_CANDIDATE = -1
_NEVER = -1e9  # The logarithm of an alignment that is not allowed.


class Candidates(NamedTuple):
    ground_truth: Truths
    predictions: tf.Tensor  # int32 [B, T, K]: indices among the A, or NO_CANDIDATE.


class Gains(NamedTuple):
    box: float
    edges: float
    objectness: float
    classes: float


class TaskAligned(Objective):
    def encode(self, network: Network, batch_size: int, boxes: Boxes) -> Candidates:
        ground_truth, heads = encode_truths(batch_size, *boxes), network.anchor_heads
        finest_wh = 1 / np.max([(head.shape.width, head.shape.height) for head in heads], axis=0)
        firsts = np.cumsum([0, *(head.slots for head in heads)]).tolist()
        parts = [_candidates(head, ground_truth, finest_wh, first) for head, first in zip(heads, firsts, strict=False)]
        return Candidates(ground_truth, tf.concat(parts, axis=2))

    def normaliser(self, targets: Candidates, batch_size: int) -> tf.Tensor:
        return WEIGHT_PER_BOX * total_over_replicas(tf.reduce_sum(targets.ground_truth.used), batch_size)


def _candidates(head: AnchorHead, ground_truth: Truths, finest_wh: np.ndarray, first: int) -> tf.Tensor:
    """One head's part of `Candidates.predictions`: all anchors of the cells that lie in a box and reach its centre."""
    side, anchors, (rows, columns, _) = min(WINDOW_CELLS, math.ceil(head.scale_x_y)), len(head.mask), head.shape
    grid_wh = tf.constant([columns, rows], tf.float32)
    low, high = tf.split(ground_truth.boxes[:, :, None], 2, axis=3)
    centres = tf.minimum((low + high) / 2 * grid_wh, grid_wh - 1e-3)  # [B, T, 1, 2], in cells.
    window_xy = np.array([(x, y) for y in range(side) for x in range(side) for _ in range(anchors)], np.float32)
    cells = tf.floor(centres - (side - 1) / 2) + window_xy
    # A box that is smaller than a cell of the finest grid still gets the cells around it.
    reach = tf.minimum(tf.maximum((high - low) / 2, finest_wh) * grid_wh, head.scale_x_y / 2)
    is_near = (tf.abs(cells + 0.5 - centres) <= reach) & (cells >= 0) & (cells < grid_wh)
    x, y = tf.unstack(tf.cast(cells, tf.int32), axis=3)
    indices = (y * columns + x) * anchors + (first + np.arange(len(window_xy), dtype=np.int32) % anchors)
    return tf.where(tf.reduce_all(is_near, axis=3) & (ground_truth.used[:, :, None] > 0), indices, NO_CANDIDATE)


def assign(
    network: Network, boxes: tf.Tensor, objectness: tf.Tensor, classes: tf.Tensor, targets: Candidates, top_k: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """The predictions that each box trains, int32 [B, T, top_k], and their weights, which are 0 for the unused.

    Args:
        network: The network.
        boxes: [B, A, 4]: x1, y1, x2, y2 in input pixels.
        objectness: Logits, [B, A].
        classes: Logits, [B, A, classes].
        targets: For the same images.
        top_k: The most predictions that a box takes.
    """
    boxes, objectness, classes = map(tf.stop_gradient, (boxes, objectness, classes))
    (batch_size, count), (gt_boxes, labels, _) = objectness.shape, targets.ground_truth
    candidates = tf.maximum(targets.predictions, 0)
    iou = _iou(tf.gather(boxes, candidates, batch_dims=1), gt_boxes[:, :, None] * (network.size_wh * 2))
    if isinstance(network.heads[0], Region):
        classes = tf.nn.log_softmax(classes)
    places = candidates * network.classes + tf.maximum(labels, 0)[:, :, None]
    of_class = tf.gather(tf.reshape(classes, [batch_size, -1]), places, batch_dims=1)
    if not isinstance(network.heads[0], Region):
        of_class = tf.math.log_sigmoid(of_class)
    log_scores = of_class + tf.math.log_sigmoid(tf.gather(objectness, candidates, batch_dims=1))
    # In logarithms, since the sixth power of a poor overlap underflows.
    alignment = SCORE_POWER * log_scores + IOU_POWER * tf.math.log(iou + 1e-9)
    alignment = tf.where(targets.predictions == NO_CANDIDATE, _NEVER, alignment)
    alignment, best = tf.math.top_k(alignment, min(top_k, candidates.shape[2]))
    chosen, iou = (tf.gather(values, best, batch_dims=2) for values in (candidates, iou))

    # A contested prediction goes to the box that it overlaps most, and on a tie to the last.
    keys, wins = chosen + count * tf.range(batch_size)[:, None, None], alignment > _NEVER
    box_numbers = tf.cast(tf.range(tf.shape(chosen)[1]), tf.float32)[:, None]
    for merit in (iou, box_numbers):
        bids = tf.where(wins, merit, -1.0)
        wins &= bids == tf.gather(tf.math.unsorted_segment_max(bids, keys, batch_size * count), keys)

    # A box's best prediction is trained towards the box's best IoU, and the others in proportion to their alignment.
    alignment, iou = tf.where(wins, alignment, _NEVER), tf.where(wins, iou, 0.0)
    relative = tf.exp(alignment - tf.reduce_max(alignment, axis=2, keepdims=True))
    return chosen, relative * tf.reduce_max(iou, axis=2, keepdims=True)


def _iou(boxes: tf.Tensor, others: tf.Tensor) -> tf.Tensor:
    (x1, y1, x2, y2), (left, top, right, bottom) = tf.unstack(boxes, axis=-1), tf.unstack(others, axis=-1)
    width = tf.nn.relu(tf.minimum(x2, right) - tf.maximum(x1, left))
    overlap = width * tf.nn.relu(tf.minimum(y2, bottom) - tf.maximum(y1, top))
    return overlap / ((x2 - x1) * (y2 - y1) + (right - left) * (bottom - top) - overlap + 1e-9)


def task_aligned_loss(
    network: Network, logits: Sequence[tf.Tensor], targets: Candidates, top_k: int, gains: Gains
) -> tf.Tensor:
    """The loss summed over these images, for `logits` from a training pass of `forward`."""
    ground_truth, parts = targets.ground_truth, []
    for head, output in zip(network.anchor_heads, logits, strict=True):
        entries, objectness, classes = split_anchors(head, output, TENSORFLOW)
        boxes = anchor_boxes(head, tf.sigmoid(entries) if head.new_coords else entries, network.size_wh, TENSORFLOW)
        is_background = tf.repeat(outside_crowds(ground_truth, *head.shape[:2]), len(head.mask), axis=1)
        uncertainty = entries[:, :, 1::2] if isinstance(head, GaussianYolo) else tf.zeros_like(boxes)
        parts.append((boxes * (network.size_wh * 2), objectness[:, :, 0], classes, is_background, uncertainty))
    boxes, objectness, classes, is_background, uncertainty = (
        tf.concat(each, axis=1) for each in zip(*parts, strict=True)
    )
    chosen, weights = assign(network, boxes, objectness, classes, targets, top_k)

    def picked(values: tf.Tensor) -> tf.Tensor:
        return tf.gather(values, chosen, batch_dims=1)

    found, gt_boxes = picked(boxes), ground_truth.boxes[:, :, None] * (network.size_wh * 2)
    edge_errors = tf.reduce_mean(tf.abs(found - gt_boxes) / tf.maximum(side_lengths(gt_boxes), 1.0), axis=3)
    terms = gains.box * (1 - complete_iou(found, gt_boxes)[1]) + gains.edges * tf.minimum(edge_errors, 1.0)
    terms += gains.classes * class_terms(network, picked(classes), ground_truth.labels[:, :, None])
    if any(isinstance(head, GaussianYolo) for head in network.heads):
        terms += uncertainty_terms(picked(uncertainty), found, gt_boxes)

    # Cross-entropy is softplus(z) - target * z, so no dense target is needed. An object in front of a crowd is trained
    # like any other.
    own = picked(objectness)
    in_crowd = tf.where(weights > 0, 1 - picked(is_background), 0.0)
    objectness_loss = tf.reduce_sum(is_background * tf.nn.softplus(objectness))
    objectness_loss += tf.reduce_sum(in_crowd * tf.nn.softplus(own) - weights * own)
    return tf.reduce_sum(weights * terms) + gains.objectness * objectness_loss
