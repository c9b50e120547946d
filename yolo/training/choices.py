"""The modern recipe's rules for what the user leaves open."""

import logging
import math

import numpy as np

from yolo.components import Optimizer
from yolo.config.settings import TrainSettings
from yolo.config.values import ImageSize
from yolo.darknet.network import Network
from yolo.errors import YoloError
from yolo.training.start import Origin
from yolo.training.survey import Survey

logger = logging.getLogger(__name__)

SIZE_STEP = 32
TOO_SMALL_PIXELS = 6  # Of a box's mean side in the input.
LARGEST_ADVISED_SIDE = 1600
SMALL_OBJECT_PIXELS = 16  # What the small objects of each class should measure in the input.
SIDE_RANGE = (224, 640)  # Of the square that has the input's area.
SHORTEST_RUN_PIXELS = 10**9  # Small inputs are cheap, so their runs see more pictures...
SHORTEST_RUN_IMAGES = (12_000, 20_000)  # ...within this range.
BACKBONE_RUN_SHARE = 1 / 3  # ImageNet's backbone needs fewer, and each costs three times as much.
IMAGES_PER_CLASS, MAX_COUNTED_CLASSES = 500, 80
EPOCHS = 40
SMALL_EXTENT = 0.1  # At ImageNet's size, such an object is under one cell of the backbone's last layers.
FEW_IMAGES = 2000
FINE_TUNING_RATE_SHARE = 0.3


def affordable_pixels(seconds, network):
    return seconds * 5e6


def choose_input_size(survey: Survey, images: int, pixels: float | None) -> ImageSize:
    """The pictures' usual shape, just large enough for the small objects of most classes."""
    small = np.quantile(list(survey.per_class(survey.extents, 0.1).values()), 0.1, method="lower")
    source_side = np.median(np.sqrt(survey.sizes_wh.prod(axis=1)))
    # Enlarging shows nothing new, so small pictures grow only for the sake of small objects.
    side = np.clip(SMALL_OBJECT_PIXELS / small, min(SIDE_RANGE[0], max(source_side, 96)), SIDE_RANGE[1])
    aspect = np.clip(np.median(survey.sizes_wh[:, 0] / survey.sizes_wh[:, 1]), 1 / 8, 8)
    return ImageSize(*(SIZE_STEP * max(2, math.ceil(side * aspect**power / SIZE_STEP - 0.25)) for power in (0.5, -0.5)))


def warn_of_small_boxes(network: Network, survey: Survey, classes: list[str]) -> None:
    sides = np.sqrt(survey.boxes_in_input(network.size_wh, network.letterbox).prod(axis=1))
    label, typical = min(survey.per_class(sides, 0.5).items(), key=lambda item: item[1])
    side, boxes = min(
        (typical, f"half the boxes of {classes[label]}"), (np.quantile(sides, 0.2), "a fifth of the boxes")
    )
    if side < TOO_SMALL_PIXELS:
        larger = ImageSize(
            *(SIZE_STEP * math.ceil(x * 2 * TOO_SMALL_PIXELS / side / SIZE_STEP) for x in network.size_wh)
        )
        can_grow = max(larger) <= LARGEST_ADVISED_SIDE and not network.has_fixed_size
        advice = f"Use --image_size={larger}, or cut" if can_grow else "Cut"
        logger.warning(
            f"at an input of {ImageSize(*network.size_wh)}, {boxes} measure {side:.1f} pixels or less, which is too "
            f"small to find well. {advice} the pictures into tiles."
        )


def choose_frozen_layers(network: Network) -> int:
    """Those before the first at stride 8. They have few weights, and take a fifth of a step to train."""
    return next(layer.index for layer in network.layers if 8 * layer.shape.width <= network.image.width + 7)


def choose_letterbox(survey: Survey) -> bool:
    return False


def choose_batch_size(images: int) -> int:
    """Small sets need many steps more than they need smooth ones."""
    return 8 if images < FEW_IMAGES else 16 if images < 10_000 else 32


def choose_images_seen(images: int, size: ImageSize, classes: int, origin: Origin) -> int:
    shortest = np.clip(SHORTEST_RUN_PIXELS // (size.width * size.height), *SHORTEST_RUN_IMAGES)
    shortest = int(shortest * (BACKBONE_RUN_SHARE if origin in ("coco", "imagenet") else 1)) // 1000 * 1000
    return max(shortest, IMAGES_PER_CLASS * min(classes, MAX_COUNTED_CLASSES), EPOCHS * images)


def choose_learning_rate(settings: TrainSettings, optimizer: Optimizer, origin: Origin, steps: int) -> float:
    """Longer runs want lower rates, and so do weights that already know something."""
    if not (peak := getattr(optimizer, "peak_rate", None)):
        raise YoloError(f"--optimizer={settings.optimizer} has no peak_rate of its own. Give --learning_rate.")
    rate = peak * min(1.0, 2000 / steps) ** 0.33 * (1.0 if origin == "scratch" else FINE_TUNING_RATE_SHARE)
    return float(f"{rate:.2g}")


def choose_mosaic_share(survey: Survey) -> float:
    """A mosaic cuts most large objects, so they get fewer."""
    extent = np.median(survey.extents)
    return round(float(np.interp(extent, [0.2, 0.6], [1.0, 0.25])), 2)
