"""The two recipes: what each fills in of the settings, and how it paces the updates. No TensorFlow."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from yolo.components import Loss, Optimizer
from yolo.config.registry import Spec, call
from yolo.config.resolving import build
from yolo.config.settings import MODERN_COMPONENTS, TrainSettings
from yolo.config.values import ImageSize, Settings
from yolo.darknet import training_keys
from yolo.darknet.cfg import Section
from yolo.darknet.heads import YoloV1Head
from yolo.darknet.layer import Layer
from yolo.darknet.network import Network
from yolo.support.errors import YoloError
from yolo.training.planning import choices
from yolo.training.planning.dataset_statistics import DatasetStatistics
from yolo.training.planning.start import TRAINED_YOLOX, Origin

logger = logging.getLogger(__name__)

MAX_EMA_DECAY = 0.9999
PLAIN_FAN_IN = 32  # A layer with no batch norm and more inputs than this gets a lower rate.
DARKNET_LOSS = Spec("DarknetLoss")
DARKNET_BATCH = (64, 8)  # The usual batch and subdivisions, for a cfg that was left in its test setting.


class ScheduleValues(NamedTuple):
    """What changes from step to step. An EMA rate is 1 minus the decay."""

    rate: float
    weights_ema_rate: float
    statistics_ema_rate: float


@dataclass(frozen=True)
class Recipe:
    settings: TrainSettings  # With the batch size, length, rate, optimiser and augmentation filled in.
    schedule: str  # In words.
    schedule_values: Callable[[int], ScheduleValues]  # Of the step, counted from 1.
    learning_rate_factor: Callable[[Layer, bool], float]  # Of a layer's kernel (True) or other arrays (False).
    optimizer: Optimizer
    loss: Loss
    decays_through_gradient: bool
    max_gradient_norm: float | None
    max_connected_delta: float | None
    colour_by_ratio: bool
    normalised_gain: float  # Of fresh kernels, as `fresh_weights` takes it.
    stops: Sequence[tuple[int, float]] = ()  # How many leading layers are frozen, and before which step.


def _filled[S: Settings](settings: S, values: dict[str, Any]) -> S:
    """The settings, with these values wherever the user gave none."""
    given = {name for name in settings.model_fields_set if getattr(settings, name) is not None}
    return settings.model_copy(update={name: value for name, value in values.items() if name not in given})


def _steps(settings: TrainSettings, images: int, batch_size: int) -> int | None:
    return settings.steps or (settings.epochs and math.ceil(settings.epochs * images / batch_size))


def _schedule(specs: Sequence[Spec], peak: float, steps: int) -> Callable[[int], float]:
    schedules = list(map(build, specs))
    return lambda step: peak * math.prod(float(call(each, step, total_steps=steps)) for each in schedules)


def _in_words(specs: Sequence[Spec] | None, usual: str) -> str:
    return usual if specs is None else " times ".join(map(str, specs)) or "a constant rate"


def modern_recipe(
    settings: TrainSettings, network: Network, origin: Origin, survey: DatasetStatistics, images: int
) -> Recipe:
    batch_size = settings.batch_size or choices.choose_batch_size(images) * (settings.subdivisions or 1)
    images_seen = choices.choose_images_seen(images, ImageSize(*network.size_wh), network.classes, origin)
    steps = _steps(settings, images, batch_size) or math.ceil(images_seen / batch_size)
    own = {category: Spec(name) for category, name in MODERN_COMPONENTS.items()}
    loss = settings.loss or (
        DARKNET_LOSS if any(isinstance(head, YoloV1Head) for head in network.heads) else own["loss"]
    )
    optimizer = build(chosen_optimizer := settings.optimizer or own["optimizer"])
    peak = settings.learning_rate or choices.choose_learning_rate(settings, optimizer, origin, steps)
    specs = settings.schedule
    schedule = _schedule([own["schedule"]] if specs is None else specs, peak, steps)
    augment = _filled(settings.augment, choices.choose_augmentation(survey, origin))
    chosen = {"batch_size": batch_size, "steps": steps, "learning_rate": peak, "augment": augment, "loss": loss}
    if origin in (*TRAINED_YOLOX, "imagenet"):  # The stem has few weights, and its large maps are slow to train.
        settings = _filled(settings, {"freeze_layers": network.stem_layers})
    if origin in TRAINED_YOLOX:
        settings = _filled(settings, {"freeze_batch_norm": not settings.sync_batch_norm})
    predictors = {network.predictor(head).index for head in network.anchor_heads}

    def schedule_values(step: int) -> ScheduleValues:
        ema_rate = 1 - min((step - 1) / (step + 9), MAX_EMA_DECAY)  # About the last tenth of the steps so far.
        return ScheduleValues(schedule(step), ema_rate, ema_rate)

    def learning_rate_factor(layer: Layer, is_kernel: bool) -> float:
        # With no batch norm after it, nothing undoes a step that moves all of an output's many weights one way.
        is_plain = is_kernel and "scale" not in layer.array_shapes() and layer.index not in predictors
        return math.sqrt(min(1.0, PLAIN_FAN_IN / layer.fan_in)) if is_plain else 1.0

    return Recipe(
        settings=settings.model_copy(update=chosen | {"optimizer": chosen_optimizer}),
        schedule=_in_words(specs, "a linear rise and fall"),
        schedule_values=schedule_values,
        learning_rate_factor=learning_rate_factor,
        optimizer=optimizer,
        loss=build(loss),
        decays_through_gradient=False,
        max_gradient_norm=10.0,
        max_connected_delta=None,
        colour_by_ratio=False,
        normalised_gain=1,
    )


def darknet_recipe(settings: TrainSettings, network: Network, images: int) -> Recipe:
    net = network.net
    training_keys.warn_of_keys_not_followed(network)
    batch_size, subdivisions = _darknet_batch(settings, network)
    steps = _steps(settings, images, batch_size) or int(net.number("max_batches", 0, least=0))
    if not steps:
        raise YoloError(f"{network.path}: [net] has no max_batches. Add it, or give --steps or --epochs.")
    peak = settings.learning_rate or net.number("learning_rate", 0.001, least=1e-30)
    from_cfg = {
        "optimizer": Spec("AdamW" if net.switch("adam") else "SGD"),
        "weight_decay": net.number("decay", 1e-4, least=0),
    }
    chosen = {"batch_size": batch_size, "subdivisions": subdivisions, "steps": steps, "learning_rate": peak}
    augment = _filled(settings.augment, _darknet_augmentation(network))

    schedule, burn_in = training_keys.read_schedule(net, peak, steps, settings.seed), net.number("burn_in", 0)
    if settings.schedule is not None:
        schedule = _schedule(settings.schedule, peak, steps)
    elif burn_in > steps:
        logger.warning(f"{net.where('burn_in')}: the run ends after {steps:,} steps, inside this burn-in. Lower it.")
    average_decay = net.number("ema_alpha", 0, least=0, most=1)
    shares = {layer.index: layer.section.number("learning_rate", 1, least=0) for layer in network.layers}

    def schedule_values(step: int) -> ScheduleValues:
        # An average begins as the plain mean of what it has seen, so that short runs owe nothing to the start.
        weights_ema_rate = max(1 - average_decay, 1 / max(step - steps // 2, 1))
        return ScheduleValues(
            schedule(step), weights_ema_rate, min(max(1 - 0.99**subdivisions, 1 / step), weights_ema_rate)
        )

    settings = _filled(settings, from_cfg).model_copy(update=chosen | {"augment": augment})
    assert settings.optimizer
    return Recipe(
        settings=settings,
        schedule=_in_words(settings.schedule, f"policy {net.values.get('policy', 'constant')}, burn-in {burn_in:g}"),
        schedule_values=schedule_values,
        learning_rate_factor=lambda layer, _: shares[layer.index],
        optimizer=build(settings.optimizer, _darknet_options(net, batch_size)),
        loss=build(settings.loss or DARKNET_LOSS),
        decays_through_gradient=True,
        max_gradient_norm=None,
        max_connected_delta=1.0,
        colour_by_ratio=True,
        normalised_gain=2,
        stops=training_keys.read_stops(network),
    )


def _darknet_options(net: Section, batch_size: int) -> dict[str, dict[str, Any]]:
    """What the cfg says of each optimiser. Darknet gives Adam the batch's sum, not its mean."""
    betas = {"beta1": net.number("B1", 0.9, 0, 1), "beta2": net.number("B2", 0.999, 0, 1)}
    return {
        "SGD": {"momentum": net.number("momentum", 0.9, least=0, most=1), "nesterov": False},
        "AdamW": betas | {"epsilon": net.number("eps", 1e-6, 0) / batch_size},
    }


def _darknet_batch(settings: TrainSettings, network: Network) -> tuple[int, int]:
    """The batch size and its subdivisions. Under another --batch_size, a part stays as near the cfg's as it can."""
    net = network.net
    batch, subdivisions = net.integer("batch", 1), net.integer("subdivisions", 1)
    if batch == 1:
        batch, subdivisions = DARKNET_BATCH
        if not settings.batch_size:
            logger.warning(f"{net.where('batch')}: batch=1 is for testing, so the run takes {batch}. See --batch_size.")
    if batch > 4096:
        raise net.error("the limit is 4096.", "batch")
    if subdivisions > batch:
        raise net.error(f"this should be at most batch={batch}.", "subdivisions")
    part = batch // subdivisions
    batch_size = settings.batch_size or (batch if settings.subdivisions else part * subdivisions)
    part = max(size for size in range(1, part + 1) if batch_size % size == 0)
    return batch_size, settings.subdivisions or batch_size // part


def _darknet_augmentation(network: Network) -> dict[str, Any]:
    net, last = network.net, network.heads[-1]

    def lowest_drop(key: str) -> float:
        factor = net.number(key, 1, least=0.1, most=10)
        return round(1 - min(factor, 1 / factor), 6)

    random = 0 if isinstance(last, YoloV1Head) or network.has_fixed_size else last.section.number("random", 0, 0, 3)
    return dict.fromkeys(["scale", "stretch", "shift", "closing"], 0.0) | {
        "mosaic": 0.5 * net.switch("mosaic"),
        "jitter": last.section.number("jitter", 0.2, least=0, most=0.5),
        "resize": last.section.number("resize", 1, least=1, most=4),
        "multiscale": 1.4 if random == 1 else max(random, 1 / random) if random else 1.0,
        "flip": isinstance(last, YoloV1Head) or net.integer("flip", 1, least=0) != 0,
        "hue": net.number("hue", 0, least=0, most=0.5),
        "saturation": lowest_drop("saturation"),
        "brightness": lowest_drop("exposure"),
    }
