"""The modern recipe's rules for what the user leaves open."""

import logging
import math
from typing import NamedTuple

import numpy as np

from yolo.components import Optimizer
from yolo.config.settings import TrainSettings
from yolo.config.values import ImageSize
from yolo.darknet.network import Network
from yolo.support.errors import YoloError
from yolo.support.runtime import cpu_count, has_nvidia_driver
from yolo.training.planning.dataset_statistics import DatasetStatistics
from yolo.training.planning.start import Origin

logger = logging.getLogger(__name__)

SIZE_STEP = 32
TOO_SMALL_PIXELS = 6  # Of a box's mean side in the input.
LARGEST_ADVISED_SIDE = 1600
SMALL_OBJECT_PIXELS = 16  # What the small objects of each class should measure in the input.
LEAST_SIDE, LEAST_TIMED_SIDE = 96, 192  # Of the square that has the input's area: for small images, and short times.
FEW_IMAGES = 2000
MAX_COUNTED_CLASSES = 80
CORE_FLOPS = 18e9  # Roughly, the forward FLOPs of the images that a core trains on in a second.
MAX_USEFUL_CORES = 8
START_UP_SECONDS = 15


class Needs(NamedTuple):
    """What a start needs to become a good model. Small inputs are cheap, so their runs see more images."""

    pixels: float  # A small set's run sees this many...
    images: tuple[int, int]  # ...within this range of images.
    epochs: int
    images_per_class: int
    sides: tuple[int, int]  # Of the square that has the input's area.
    rate_fraction: float  # Of the optimiser's own learning rate.
    mosaic_fraction: float  # Of the mosaics that the objects' size allows.
    closing: float


_FROM_SCRATCH = Needs(1e9, (12_000, 20_000), 40, 500, (224, 640), 1.0, 1.0, 0.15)
# A trained detector gains less from varied images, and fits its boxes more tightly on plain ones.
_FROM_YOLOX = Needs(2e9, (6000, 9000), 10, 300, (320, 576), 0.1, 0.5, 0.35)
_NEEDS: dict[Origin, Needs] = {
    "scratch": _FROM_SCRATCH,
    "weights": _FROM_SCRATCH._replace(rate_fraction=0.3),
    "imagenet": _FROM_SCRATCH._replace(
        pixels=1e9 / 3, images=(4000, 6000), rate_fraction=0.3, mosaic_fraction=0.5, closing=0.35
    ),
    "coco": _FROM_YOLOX,
    "tuned_yolox": _FROM_YOLOX,
}


def affordable_images(seconds: float, network: Network, cores: float) -> float:
    """A rough guess, at the network's own size. Trial steps fix the length itself."""
    return max(seconds - START_UP_SECONDS, seconds / 4) * cores * CORE_FLOPS / network.flops


def affordable_side(seconds: float, network: Network, origin: Origin) -> float:
    """The largest input at which half the shortest default run fits this time."""
    cores = math.inf if has_nvidia_driver() else min(cpu_count(), MAX_USEFUL_CORES)
    pixels = affordable_images(seconds, network, cores) * math.prod(network.size_wh)
    return math.sqrt(pixels / (_NEEDS[origin].images[0] / 2))


def choose_input_size(survey: DatasetStatistics, origin: Origin, largest_side: float = math.inf) -> ImageSize:
    """The images' usual shape, just large enough for the small objects of most classes."""
    small = np.quantile(list(survey.per_class(survey.extents, 0.1).values()), 0.1, method="lower")
    source_side, (least, most) = np.median(np.sqrt(survey.sizes_wh.prod(axis=1))), _NEEDS[origin].sides
    # Enlarging shows nothing new, so small images grow only for the sake of small objects.
    side = np.clip(SMALL_OBJECT_PIXELS / small, min(least, max(source_side, LEAST_SIDE)), most)
    side = min(side, max(largest_side, LEAST_TIMED_SIDE))
    aspect = np.clip(np.median(survey.sizes_wh[:, 0] / survey.sizes_wh[:, 1]), 1 / 8, 8)
    return ImageSize(*(SIZE_STEP * max(2, math.ceil(side * aspect**power / SIZE_STEP - 0.25)) for power in (0.5, -0.5)))


def warn_of_small_boxes(network: Network, survey: DatasetStatistics, classes: list[str]) -> None:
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
            f"small to find well. {advice} the images into tiles."
        )


def choose_batch_size(images: int) -> int:
    """Small sets need many steps more than they need smooth ones."""
    return 8 if images < FEW_IMAGES else 16 if images < 10_000 else 32


def choose_images_seen(images: int, size: ImageSize, classes: int, origin: Origin) -> int:
    needs = _NEEDS[origin]
    shortest = int(np.clip(needs.pixels / (size.width * size.height), *needs.images)) // 1000 * 1000
    return max(shortest, needs.images_per_class * min(classes, MAX_COUNTED_CLASSES), needs.epochs * images)


def choose_learning_rate(settings: TrainSettings, optimizer: Optimizer, origin: Origin, steps: int) -> float:
    """Longer runs want lower rates, and so do weights that already know something."""
    if not (peak := getattr(optimizer, "peak_rate", None)):
        raise YoloError(f"--optimizer={settings.optimizer} has no peak_rate of its own. Give --learning_rate.")
    rate = peak * min(1.0, 2000 / steps) ** 0.33 * _NEEDS[origin].rate_fraction
    return float(f"{rate:.2g}")


def choose_augmentation(survey: DatasetStatistics, origin: Origin) -> dict[str, float]:
    """A mosaic cuts most large objects, so they get fewer."""
    needs, mosaic = _NEEDS[origin], float(np.interp(np.median(survey.extents), [0.2, 0.6], [1.0, 0.25]))
    return {"mosaic": round(mosaic * needs.mosaic_fraction, 2), "closing": needs.closing}
