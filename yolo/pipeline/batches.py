"""The training pipeline. A batch is a function of the seed and the step, whatever came before."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import tensorflow as tf

from yolo.config.augment import AugmentSettings
from yolo.pipeline import colour, mosaic, placement, seeds, sizes
from yolo.pipeline.decoding import reduced_size
from yolo.pipeline.extras import Extras
from yolo.pipeline.rows import Rows
from yolo.pipeline.source import DiskSource
from yolo.pipeline.view import View
from yolo.support.runtime import cpu_count

MAX_PARALLEL_BATCHES = 32


class Boxes(NamedTuple):
    """The K boxes of a batch."""

    pictures: tf.Tensor  # int32 [K]: which image each is in.
    boxes: tf.Tensor  # float32 [K, 4]: x1, y1, x2, y2 as fractions of the input.
    labels: tf.Tensor  # int32 [K], from 0, or CROWD.


@dataclass(frozen=True)
class BatchPlan:
    rows: Rows  # B counts these.
    sizes_wh: Sequence[tuple[int, int]]  # The input's, as from `sizes.size_choices`.
    letterbox: bool
    augment: AugmentSettings
    seed: int
    steps: int
    colour_by_ratio: bool = False
    extras: Sequence[Callable[..., Any]] = ()


def training_batches(
    source: DiskSource, plan: BatchPlan, encode: Callable[[Boxes, tuple[int, int]], Any], first_step: int = 0
) -> tf.data.Dataset:
    """The remaining steps' pairs of images, uint8 [B, H, W, 3], and what `encode` makes of their boxes and size."""

    def make_sized(step: tf.Tensor, elements: Any, input_wh: tuple[int, int]) -> tuple[tf.Tensor, Any]:
        images, boxes = _augment(source, plan, input_wh, step, elements)
        with tf.name_scope("targets"):
            return images, encode(boxes, input_wh)

    @tf.autograph.experimental.do_not_convert
    def make_batch(step: tf.Tensor, elements: Any) -> tuple[tf.Tensor, Any]:
        distinct = list(dict.fromkeys(plan.sizes_wh))
        branches = [partial(make_sized, step, elements, size) for size in distinct]
        if len(branches) == 1:
            return branches[0]()
        choice = sizes.draw_choice(len(plan.sizes_wh), plan.seed, step, plan.steps)
        return tf.switch_case(tf.gather([distinct.index(size) for size in plan.sizes_wh], choice), branches)

    numbered = source.stream(plan.seed, first_step, plan.rows).take(plan.steps - first_step).enumerate(first_step)
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    # Whole batches run side by side, so splitting an op between threads would only add hand-overs.
    options.threading.max_intra_op_parallelism = 1
    return numbered.map(make_batch, min(cpu_count(), MAX_PARALLEL_BATCHES)).prefetch(2).with_options(options)


def _augment(
    source: DiskSource, plan: BatchPlan, input_wh: tuple[int, int], step: tf.Tensor, elements: Any
) -> tuple[tf.Tensor, Boxes]:
    augment, (whole, own) = plan.augment, plan.rows

    def draw(purpose: int, count: int) -> tf.Tensor:
        return seeds.uniform(plan.seed, purpose, step, [whole, count])[own.start : own.stop]

    # The scopes name the stages in a profile.
    with tf.name_scope("parse"):
        labelled = source.load(*elements)
    with tf.name_scope("draw"):
        reductions, sizes_wh = reduced_size(labelled.sizes_wh, source.input_wh)
        is_closing = step >= round(plan.steps * (1 - augment.closing))
        draws = draw(seeds.PLACEMENT, placement.DRAWS), draw(seeds.JITTER, placement.JITTER_DRAWS)
        extras = Extras(plan.extras, plan.rows, plan.seed, step, is_closing)
        view = extras.before_pixels("view", View(tf.ones([len(own), 2]), tf.zeros([len(own), 2])))
        placed = placement.draw_placement(*draws, sizes_wh, input_wh, plan.letterbox, augment, is_closing, view)
        mosaic_share = tf.where(is_closing, 0.0, augment.mosaic)
        cuts_xy = mosaic.draw_cuts(draw(seeds.MOSAIC, mosaic.DRAWS), input_wh, mosaic_share)
        matrices = colour.draw_colour(draw(seeds.COLOUR, colour.DRAWS), augment, is_closing, plan.colour_by_ratio)
        matrices = extras.before_pixels("colours", matrices)

    def place(inputs: tuple[tf.Tensor, ...]) -> tf.Tensor:
        key, reduction, window_xywh, target_xywh, mirrored = inputs
        with tf.name_scope("decode"):
            window = source.window(key, reduction, window_xywh)
        return placement.place_pixels(window, target_xywh, mirrored, input_wh)

    # One image at a time, so that each is still in the processor's cache for its next op.
    inputs = labelled.keys, reductions, *placed
    rows = tf.map_fn(place, inputs, fn_output_signature=tf.uint8, parallel_iterations=1, name="resize")
    with tf.name_scope("mosaic"):
        rows = mosaic.mix_pixels(tf.ensure_shape(rows, [len(own), None, None]), cuts_xy)
    with tf.name_scope("colour"):
        images = colour.apply_colour(tf.reshape(rows, [len(own), input_wh[1], input_wh[0], 3]), matrices)
    with tf.name_scope("targets"):
        boxes = placement.place_boxes(labelled.boxes, labelled.image_indices, sizes_wh, placed)
        kept, owners, boxes = mosaic.mix_boxes(boxes, labelled.image_indices, cuts_xy, input_wh)
        found = Boxes(owners, boxes / (input_wh * 2), tf.gather(labelled.labels, kept))
    with tf.name_scope("extra"):
        return extras.on_pixels(images, found)
