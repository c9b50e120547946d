"""The pipeline that a plan calls for, and the loss that reads its targets."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import tensorflow as tf

from yolo.config.resolving import build
from yolo.darknet.network import Network
from yolo.model.modern_loss import count_positives
from yolo.model.targets import HeadTargets, Truths, encode_targets, encode_truths
from yolo.pipeline.batches import BatchPlan, Boxes, training_batches
from yolo.pipeline.rows import Rows
from yolo.pipeline.sizes import size_choices
from yolo.pipeline.source import CROWD, DiskSource, MemorySource
from yolo.training.plan import Plan


class Assigned(NamedTuple):
    heads: tuple[HeadTargets, ...]
    crowds: Truths


Targets = Assigned | Truths  # The modern loss assigns slots in the pipeline; Darknet's do it by the predictions.


def device_batches(plan: Plan, first_step: int, shares: Sequence[range]) -> tf.data.Dataset:
    """For each step, a tuple with a batch for each of these shares of the rows.

    This takes the place of a distributed dataset, whose iterator can crash the process when it is dropped at work.
    """
    rows = Rows.covering(plan.batch_size, range(shares[0].start, shares[-1].stop))

    def cut(share: range, whole: tf.Tensor) -> tf.Tensor:
        return whole[share.start - rows.numbers.start : share.stop - rows.numbers.start]

    @tf.autograph.experimental.do_not_convert
    def deal(*batch: Any) -> tuple[Any, ...]:
        return tuple(
            batch if own == rows.numbers else tf.nest.map_structure(partial(cut, own), batch) for own in shares
        )

    return planned_batches(plan, first_step, rows).map(deal)


def planned_batches(plan: Plan, first_step: int = 0, rows: Rows | None = None) -> tf.data.Dataset:
    """Pairs of images, uint8 [B, H, W, 3], and their Targets, for all rows or for these."""
    rows = rows or Rows.covering(plan.batch_size)
    network, batch_size = plan.network, len(rows.numbers)

    def encode(found: Boxes, input_wh: tuple[int, int]) -> Targets:
        if plan.loss_takes_truths:
            return encode_truths(batch_size, *found)
        objects, crowds = zip(
            *(tf.dynamic_partition(part, tf.cast(found.labels == CROWD, tf.int32), 2) for part in found), strict=True
        )
        heads = encode_targets(network.with_size(input_wh), batch_size, *objects)
        return Assigned(heads, encode_truths(batch_size, *crowds))

    return augmented_batches(plan, encode, first_step, rows)


def augmented_batches(
    plan: Plan, encode: Callable[[Boxes, tuple[int, int]], Any], first_step: int, rows: Rows
) -> tf.data.Dataset:
    """Pairs of images and what `encode` makes of their size and their boxes, which have the model's labels."""
    network, settings = plan.network, plan.settings
    labels = {name: label for label, name in enumerate(plan.start.classes)}
    model_labels = [CROWD, *(labels[name] for name in plan.train.classes)]

    def relabel(found: Boxes, input_wh: tuple[int, int]) -> Any:
        return encode(found._replace(labels=tf.gather(model_labels, found.labels - CROWD)), input_wh)

    unit = math.lcm(
        network.net.integer("resize_step", 32), *(_stride(network, head.shape.width) for head in network.heads)
    )
    sizes = size_choices(network.size_wh, settings.augment.multiscale or 1, unit)
    is_darknet, extras = settings.recipe == "darknet", list(map(build, settings.augment.extra or ()))
    batch_plan = BatchPlan(
        rows, sizes, network.letterbox, settings.augment, settings.seed, plan.steps, is_darknet, extras
    )
    with tf.device("CPU:0"):
        source = (MemorySource if plan.cache_train else DiskSource)(plan.train, sizes[-1])
        return training_batches(source, batch_plan, relabel, first_step)


@contextmanager
def naming_bad_records(plan: Plan) -> Iterator[None]:
    """TensorFlow does not say which shard or picture it failed on, so our own reader looks for it."""
    try:
        yield
    except (tf.errors.DataLossError, tf.errors.InvalidArgumentError, tf.errors.NotFoundError):
        plan.train.check()
        raise


def _stride(network: Network, columns: int) -> int:
    return 2 ** round(math.log2(network.image.width / columns))


def loss_divisor(targets: Targets, batch_size: int) -> tf.Tensor:
    """What the whole batch's loss is divided by. Call it on each replica, with that replica's targets."""
    if isinstance(targets, Truths):
        return tf.constant(batch_size, tf.float32)
    positives = tf.distribute.get_replica_context().all_reduce("SUM", count_positives(targets.heads))
    # The floor keeps a batch that is nearly all background from shouting down the others.
    return tf.maximum(positives, batch_size)
