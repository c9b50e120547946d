"""The pipeline that a plan calls for, joined to its network's target encoder."""

from typing import NamedTuple

import tensorflow as tf

from yolo.model.loss import count_positives
from yolo.model.targets import HeadTargets, encode_targets
from yolo.pipeline.batches import BatchPlan, Boxes, training_batches
from yolo.pipeline.source import DiskSource, MemorySource
from yolo.training.plan import Plan


class Targets(NamedTuple):
    heads: tuple[HeadTargets, ...]
    positives: tf.Tensor  # float32 [B]: the whole batch's count for every picture, so that any share has it.


def planned_batches(plan: Plan, first_step: int = 0) -> tf.data.Dataset:
    """Pairs of images, uint8 [B, H, W, 3], and their Targets."""
    network, batch_size, settings = plan.network, plan.batch_size, plan.settings

    def encode(boxes: Boxes) -> Targets:
        heads = encode_targets(network, batch_size, *boxes)
        # The floor keeps a batch that is nearly all background from shouting down the others.
        return Targets(heads, tf.fill([batch_size], tf.maximum(count_positives(heads), batch_size)))

    batch_plan = BatchPlan(batch_size, network.size_wh, network.letterbox, settings.augment, settings.seed, plan.steps)
    with tf.device("CPU:0"):
        source = (MemorySource if plan.cache_train else DiskSource)(plan.train, network.size_wh)
        return training_batches(source, batch_plan, encode, first_step)
