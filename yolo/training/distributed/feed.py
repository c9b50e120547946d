"""The pipeline that a plan calls for, and the loss that reads its targets."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import tensorflow as tf

from yolo.components.losses import objective_of
from yolo.config.resolving import build
from yolo.darknet.network import Network
from yolo.pipeline.batches import BatchPlan, Boxes, training_batches
from yolo.pipeline.rows import Rows
from yolo.pipeline.sizes import size_choices
from yolo.pipeline.source import CROWD, DiskSource, MemorySource
from yolo.training.planning.plan import Plan

Targets = Any  # What the objective makes of a batch's boxes.


def device_batches(
    plan: Plan, first_step: int, shares: Sequence[range], source: DiskSource | None = None
) -> tf.data.Dataset:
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

    return planned_batches(plan, first_step, rows, source).map(deal)


def planned_batches(
    plan: Plan, first_step: int = 0, rows: Rows | None = None, source: DiskSource | None = None
) -> tf.data.Dataset:
    """Pairs of images, uint8 [B, H, W, 3], and their Targets, for all rows or for these."""
    rows = rows or Rows.covering(plan.batch_size)
    objective = objective_of(plan.recipe.loss)

    def encode(found: Boxes, input_wh: tuple[int, int]) -> Targets:
        return objective.encode(plan.network.with_size(input_wh), len(rows.numbers), found)

    return augmented_batches(plan, encode, first_step, rows, source)


def augmented_batches(
    plan: Plan,
    encode: Callable[[Boxes, tuple[int, int]], Any],
    first_step: int,
    rows: Rows,
    source: DiskSource | None = None,
) -> tf.data.Dataset:
    """Pairs of images and what `encode` makes of their size and their boxes, which have the model's labels."""
    network, settings = plan.network, plan.settings
    labels = {name: label for label, name in enumerate(plan.start.classes)}
    model_labels = [CROWD, *(labels[name] for name in plan.train.classes)]

    def relabel(found: Boxes, input_wh: tuple[int, int]) -> Any:
        return encode(found._replace(labels=tf.gather(model_labels, found.labels - CROWD)), input_wh)

    extras = list(map(build, settings.augment.extra or ()))
    batch_plan = BatchPlan(
        rows,
        _input_sizes(plan),
        network.letterbox,
        settings.augment,
        settings.seed,
        plan.steps,
        plan.recipe.colour_by_ratio,
        extras,
    )
    with tf.device("CPU:0"):
        return training_batches(source or open_source(plan), batch_plan, relabel, first_step)


def open_source(plan: Plan) -> DiskSource:
    """This fills the cache, so a run opens one source for all its pipelines."""
    with tf.device("CPU:0"):
        return (MemorySource if plan.cache_train else DiskSource)(plan.train, _input_sizes(plan)[-1])


def _input_sizes(plan: Plan) -> list[tuple[int, int]]:
    network = plan.network
    strides = (_stride(network, head.shape.width) for head in network.heads)
    unit = math.lcm(network.net.integer("resize_step", 32), *strides)
    return size_choices(network.size_wh, plan.settings.augment.multiscale or 1, unit)


@contextmanager
def naming_bad_records(plan: Plan) -> Iterator[None]:
    """TensorFlow does not say which shard or image it failed on, so our own reader looks for it."""
    try:
        yield
    except tf.errors.DataLossError, tf.errors.InvalidArgumentError, tf.errors.NotFoundError:
        plan.train.check()
        raise


def _stride(network: Network, columns: int) -> int:
    return 2 ** round(math.log2(network.image.width / columns))
