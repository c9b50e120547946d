"""Augmentations beyond those that every run has."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from pydantic import Field

from yolo.config.registry import register
from yolo.config.values import Share
from yolo.pipeline.view import View
from yolo.support.runtime import late_tensorflow as tf

Random = Callable[..., Any]  # random(2) gives float32 [B, 2] from 0..1. Each call gives others.


class Augmentation:
    """The name of its first parameter says where it acts, and it returns a changed one.

    - `view`: a View, before the one resample. The boxes follow.
    - `colours`: matrices [B, 3, 3] for RGB row vectors, before the one recolouring.
    - `images`: the finished uint8 [B, H, W, 3]. If it also asks for `boxes`, it may return both.
    - `image`: each uint8 [H, W, 3] in turn, with a `seed` of its own. It must move nothing.

    It may also ask for `random`, a `seed` for stateless ops, and `is_closing`, which is true late in the run.
    """

    category: ClassVar = "augmentation"
    __call__: Callable[..., Any]


@register
@dataclass(frozen=True)
class Zoom(Augmentation):
    """A further zoom, which need not be as much in as out.

    Args:
        least: The smallest factor.
        most: The largest.
    """

    least: Annotated[float, Field(ge=0.1, le=10)] = 1.0
    most: Annotated[float, Field(ge=0.1, le=10)] = 2.0

    def __post_init__(self) -> None:
        if self.least > self.most:
            raise ValueError("least should not be above most")

    def __call__(self, view: View, random: Random, is_closing: Any) -> View:
        factors = self.least * (self.most / self.least) ** random(1)
        return view._replace(zoom_xy=view.zoom_xy * tf.where(is_closing, 1.0, factors))


@register
@dataclass(frozen=True)
class Greyscale(Augmentation):
    """Takes the colour out of some images.

    Args:
        share: Of the images.
    """

    share: Share = 0.1

    def __call__(self, colours: Any, random: Random) -> Any:
        grey = tf.constant([[0.299] * 3, [0.587] * 3, [0.114] * 3])
        return tf.where(random(1, 1) < self.share, colours @ grey, colours)


@register
@dataclass(frozen=True)
class VerticalFlip(Augmentation):
    """Turns some images upside down, for views from above or through a microscope.

    Args:
        share: Of the images.
    """

    share: Share = 0.5

    def __call__(self, images: Any, boxes: Any, random: Random) -> tuple[Any, Any]:
        is_flipped = random(1) < self.share
        flipped = tf.gather(boxes.boxes, [0, 3, 2, 1], axis=1) * [1, -1, 1, -1] + [0, 1, 0, 1]
        corners = tf.where(tf.gather(is_flipped, boxes.pictures), flipped, boxes.boxes)
        return tf.where(is_flipped[:, None, None], tf.reverse(images, [1]), images), boxes._replace(boxes=corners)


@register("augmentation", name="Noise")
def add_noise(image: Any, seed: Any, level: Annotated[float, Field(ge=0, le=255)] = 8.0) -> Any:
    """Adds a sensor's noise.

    Args:
        level: The largest standard deviation, in grey levels. Each image gets between none and this.
    """
    level_seed, pixel_seed = tf.unstack(tf.random.split(seed, alg="philox"))
    deviation = tf.random.stateless_uniform([], level_seed, 0, level, alg="philox")
    noise = tf.random.stateless_normal(tf.shape(image), pixel_seed, 0.5, deviation, alg="philox")
    return tf.saturate_cast(tf.cast(image, tf.float32) + noise, tf.uint8)
