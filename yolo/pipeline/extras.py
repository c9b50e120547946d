"""Where the augmentations of --augment.extra join the pipeline. `components.Augmentation` describes the stages."""

import itertools
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from yolo.config.registry import call, first_parameter
from yolo.pipeline import seeds
from yolo.pipeline.rows import Rows
from yolo.support.errors import YoloError

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Extras:
    """For one step. Each image gets the same draws however the batch is divided among hosts."""

    augmentations: Sequence[Callable[..., Any]]
    rows: Rows
    seed: int
    step: tf.Tensor
    is_closing: tf.Tensor

    def before_pixels(self, stage: str, value: Any) -> Any:
        """Passes the `view` or the `colours` through those that take it."""
        for number, each in enumerate(self.augmentations):
            if first_parameter(each) == stage:
                value = _like(value, call(each, value, **self._inputs(number)), each)
        return value

    def on_pixels(self, images: tf.Tensor, boxes: Any) -> tuple[tf.Tensor, Any]:
        for number, each in enumerate(self.augmentations):
            stage = first_parameter(each)
            if stage == "image":
                images = self._on_each_image(number, images)
            elif stage not in ("view", "colours"):
                result = call(each, images, boxes=boxes, **self._inputs(number))
                result, boxes = result if isinstance(result, tuple) else (result, boxes)
                images = _like(images, result, each)
        return images, boxes

    def _on_each_image(self, number: int, images: tf.Tensor) -> tf.Tensor:
        def change(pair: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
            each, (image, row) = self.augmentations[number], pair
            return _like(image, call(each, image, seed=self._seed(number, 0, row), is_closing=self.is_closing), each)

        own = self.rows.numbers
        return tf.map_fn(change, (images, tf.range(own.start, own.stop, dtype=tf.int64)), fn_output_signature=tf.uint8)

    def _seed(self, number: int, draw: int, row: Any) -> tf.Tensor:
        sample = self.step * self.rows.batch_size + row
        return seeds.derive(self.seed, seeds.EXTRA, sample) + tf.constant([(number << 10 | draw) << 40, 0], tf.int64)

    def _inputs(self, number: int) -> dict[str, Any]:
        (whole, own), draws = self.rows, itertools.count(1)

        def random(*shape: int) -> tf.Tensor:
            seed = self._seed(number, next(draws), 0)
            return tf.random.stateless_uniform([whole, *shape], seed, alg="philox")[own.start : own.stop]

        return {"random": random, "seed": self._seed(number, 0, own.start), "is_closing": self.is_closing}


def _like(given: Any, result: Any, augmentation: Any) -> Any:
    """The result, which must have the types and shapes of what was given."""
    name = getattr(getattr(augmentation, "func", type(augmentation)), "__name__", "")
    parts, wanted = tf.nest.flatten(result), tf.nest.flatten(given)
    if len(parts) != len(wanted) or not all(
        tf.is_tensor(part) and part.dtype == other.dtype and part.shape.is_compatible_with(other.shape)
        for part, other in zip(parts, wanted, strict=True)
    ):
        kinds = " and ".join(f"{other.dtype.name} {other.shape}" for other in wanted)
        raise YoloError(f"--augment.extra: {name} should return {kinds}, as it was given. Change what it returns.")
    if any(op.type.startswith(("Random", "TruncatedNormal")) for op in wanted[0].graph.get_operations()):
        logger.warning(f"{name} uses TensorFlow's own random state, so this run cannot repeat. Use `random` or `seed`.")
    return tf.nest.pack_sequence_as(given, [tf.ensure_shape(x, y.shape) for x, y in zip(parts, wanted, strict=True)])
