"""Everything about a run that follows from the data. Nothing here needs TensorFlow, so faults show at once."""

import logging
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from yolo.config.settings import DEFAULT_NETWORK, ImageSize, TrainSettings
from yolo.darknet.network import Network, read_network
from yolo.darknet.weights import Arrays
from yolo.datasets.records import Records, Split, open_records
from yolo.files import find_config, shipped_configs
from yolo.runtime import available_memory
from yolo.training.anchors import anchor_recall, fit_anchors
from yolo.training.initial_weights import fresh_weights, given_weights
from yolo.training.survey import Survey, survey_split

logger = logging.getLogger(__name__)

SIZE_STEP = 32
SMALL_OBJECT_PIXELS = 16  # What the small objects of each class should measure in the input.
SIDE_RANGE = (224, 640)  # Of the square that has the input's area.
SHORTEST_RUN_PIXELS = 10**9  # Small inputs are cheap, so their runs see more pictures...
SHORTEST_RUN_IMAGES = (12_000, 20_000)  # ...within this range.
EPOCHS = 40
PEAK_RATES = {"muon": 0.01, "adamw": 0.005, "sgd": 0.02}
CACHE_SHARE = 0.25


@dataclass(frozen=True)
class Plan:
    settings: TrainSettings  # With the choices below filled in, so that it repeats the run.
    network: Network
    initial_weights: Arrays
    start: str  # Where those weights came from, in words.
    train: Split
    val: Split | None
    picks_best: bool
    steps: int
    batch_size: int
    learning_rate: float
    validate_every_steps: int
    save_every_steps: int
    cache_train: bool
    cache_val: bool
    has_fitted_anchors: bool


def plan_run(settings: TrainSettings) -> Plan:
    records = open_records(settings.data)
    train, val, picks_best = _choose_splits(records, settings)
    network = read_network(find_config(settings.model, ".cfg"), len(train.classes))
    survey = survey_split(train)

    is_default = network.path.samefile(shipped_configs()[DEFAULT_NETWORK])
    size = settings.image_size or (choose_input_size(survey) if is_default else ImageSize(*network.size_wh))
    network = network.with_size(size)
    boxes_wh = survey.boxes_in_input(size, network.letterbox)
    refit = settings.anchors == "fit" or (
        settings.anchors == "auto" and (is_default or anchor_recall(network, boxes_wh) < 0.98)
    )
    if refit:
        network = fit_anchors(network, boxes_wh, survey.labels)
    if settings.weights:
        weights, start = given_weights(settings.weights, network, settings.seed)
    else:
        weights, start = fresh_weights(network, settings.seed), "from scratch"

    batch_size = settings.batch_size or choose_batch_size(train.images)
    images_seen = settings.epochs * train.images if settings.epochs else choose_images_seen(train.images, size)
    steps = settings.steps or math.ceil(images_seen / batch_size)
    learning_rate = settings.learning_rate or choose_learning_rate(settings, steps)
    mosaic = choose_mosaic_share(survey) if settings.augment.mosaic is None else settings.augment.mosaic

    # About ten validations, and fewer where they would take over a twentieth of the time.
    gap = max(steps / 10, 50, 6 * val.images / batch_size if val else 0)
    unit = settings.save_every_steps or 50
    validate_every_steps = settings.validate_every_steps or unit * max(1, round(gap / unit))
    room = available_memory() * CACHE_SHARE
    chosen = {
        "train_split": train.name,
        "image_size": size,
        "batch_size": batch_size,
        "steps": steps,
        "epochs": None,
        "learning_rate": learning_rate,
        "augment": settings.augment.model_copy(update={"mosaic": mosaic}),
    }
    return Plan(
        settings=settings.model_copy(update=chosen | _absolute_paths(settings)),
        network=network,
        initial_weights=weights,
        start=start,
        train=train,
        val=val,
        picks_best=picks_best,
        steps=steps,
        batch_size=batch_size,
        learning_rate=learning_rate,
        validate_every_steps=validate_every_steps,
        save_every_steps=settings.save_every_steps or validate_every_steps,
        cache_train=_decoded_bytes(survey, size) * train.images < room if settings.cache is None else settings.cache,
        cache_val=bool(val and settings.cache is not False and 3 * size.width * size.height * val.images < room / 4),
        has_fitted_anchors=refit,
    )


def _absolute_paths(settings: TrainSettings) -> dict[str, Path]:
    """So that settings.flags works from any folder. The name of a shipped cfg stays a name."""
    paths = {"data": settings.data, "run_dir": settings.run_dir, "weights": settings.weights}
    paths["model"] = settings.model if settings.model.is_file() else None
    return {name: path.absolute() for name, path in paths.items() if path}


def _choose_splits(records: Records, settings: TrainSettings) -> tuple[Split, Split | None, bool]:
    """The training split, the validation split, and whether the latter may pick the best model."""
    names = list(records.index.splits)
    train = records.split(settings.train_split or next((n for n in ("train", "trainval") if n in names), names[0]))
    if settings.val_split == "none":
        return train, None, False
    if settings.val_split:
        val = records.split(settings.val_split)
        if val.shares_shards_with(train):
            logger.warning(f"{val.name} shares pictures with {train.name}, so its scores will be too good.")
        return train, val, True
    for name in ("val", "test"):
        is_trained_on = name == "val" and train.name == "trainval"
        if name in names and not is_trained_on and not records.split(name).shares_shards_with(train):
            # A model picked by its test score would no longer be tested fairly.
            return train, records.split(name), name == "val"
    return train, None, False


def choose_input_size(survey: Survey) -> ImageSize:
    """The pictures' usual shape, just large enough for the small objects of most classes."""
    extents = survey.extents
    per_class = [np.quantile(extents[survey.labels == label], 0.1) for label in np.unique(survey.labels)]
    small = np.quantile(per_class, 0.1, method="lower")
    source_side = np.median(np.sqrt(survey.sizes_wh.prod(axis=1)))
    # Enlarging shows nothing new, so small pictures grow only for the sake of small objects.
    side = np.clip(SMALL_OBJECT_PIXELS / small, min(SIDE_RANGE[0], max(source_side, 96)), SIDE_RANGE[1])
    aspect = np.clip(np.median(survey.sizes_wh[:, 0] / survey.sizes_wh[:, 1]), 1 / 8, 8)
    return ImageSize(*(SIZE_STEP * max(2, math.ceil(side * aspect**power / SIZE_STEP - 0.25)) for power in (0.5, -0.5)))


def choose_batch_size(images: int) -> int:
    """Small sets need many steps more than they need smooth ones."""
    return 8 if images < 2000 else 16 if images < 10_000 else 32


def choose_images_seen(images: int, size: ImageSize) -> int:
    shortest = np.clip(SHORTEST_RUN_PIXELS // (size.width * size.height), *SHORTEST_RUN_IMAGES)
    return max(int(shortest) // 1000 * 1000, EPOCHS * images)


def choose_learning_rate(settings: TrainSettings, steps: int) -> float:
    """Longer runs want lower rates, and so do weights that already know something."""
    rate = PEAK_RATES[settings.optimizer] * min(1.0, 2000 / steps) ** 0.33 * (0.3 if settings.weights else 1.0)
    return float(f"{rate:.2g}")


def choose_mosaic_share(survey: Survey) -> float:
    """A mosaic cuts most large objects, so they get fewer."""
    extent = np.median(survey.extents)
    return round(float(np.interp(extent, [0.2, 0.6], [1.0, 0.25])), 2)


def _decoded_bytes(survey: Survey, input_wh: tuple[int, int]) -> float:
    """The mean size of a picture in the cache, where it is halved until it is just larger than the input."""
    halvings = np.clip(np.floor(np.log2((survey.sizes_wh / input_wh).min(axis=1))), 0, 3)
    return float(np.mean(3 * survey.sizes_wh.prod(axis=1) / 4**halvings))


def describe_plan(plan: Plan) -> str:
    network, settings, augment = plan.network, plan.settings, plan.settings.augment
    scoring = (
        f"{plan.val.name}, {plan.val.images:,} images, every {plan.validate_every_steps:,} steps"
        if plan.val
        else "none"
    )
    anchors = " ".join(f"{width:g}x{height:g}" for width, height in network.trained_heads[0].all_anchors_wh)
    rows = {
        "data": f"{plan.train.name}, {plan.train.images:,} images, {'cached' if plan.cache_train else 'streamed'}",
        "classes": f"{network.classes}: {', '.join(plan.train.classes[:10])}{', ...' * (network.classes > 10)}",
        "validation": scoring + ("" if plan.picks_best else "; the last model counts as the best"),
        "network": f"{network.path.name}, {network.floats:,} weights, {plan.start}",
        "input": f"{settings.image_size}, {'letterboxed' if network.letterbox else 'stretched'}",
        "anchors": f"{anchors} ({'fitted to the data' if plan.has_fitted_anchors else 'from the cfg'})",
        "length": f"{plan.steps:,} steps of {plan.batch_size} images, "
        f"{plan.steps * plan.batch_size / plan.train.images:.1f} epochs",
        "optimiser": f"{settings.optimizer}, peak rate {plan.learning_rate:g}, weight decay {settings.weight_decay:g}",
        "augmentation": ", ".join(f"{name} {value}" for name, value in augment),
    }
    return "\n".join(f"  {name:<14}{text}" for name, text in rows.items())
