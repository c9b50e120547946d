"""Everything about a run that follows from the data. Nothing here needs TensorFlow, so faults show at once."""

import functools
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from yolo.config.settings import TrainSettings
from yolo.config.values import ImageSize
from yolo.darknet.heads import Detection
from yolo.darknet.network import Network, read_network
from yolo.darknet.review import review_cfg
from yolo.darknet.training_keys import LossKeys
from yolo.darknet.transfer import Transfer
from yolo.datasets.foreign import open_any_records
from yolo.datasets.records import Records, Split
from yolo.errors import YoloError, raise_all
from yolo.files import find_config, shipped_configs
from yolo.runtime import available_memory
from yolo.storage import Location
from yolo.training.anchors import anchor_recall, fit_anchors
from yolo.training.choices import choose_input_size, warn_of_small_boxes
from yolo.training.recipes import Recipe, darknet_recipe, modern_recipe
from yolo.training.start import Start, choose_start, find_start, with_named_start
from yolo.training.survey import Survey, survey_split

logger = logging.getLogger(__name__)

CACHE_SHARE = 0.25


@dataclass(frozen=True)
class Plan:
    settings: TrainSettings  # With every choice filled in, so that it repeats the run.
    network: Network
    recipe: Recipe
    start: Start
    initial: Transfer
    train: Split
    val: Split | None
    picks_best: bool
    steps: int
    batch_size: int
    validate_every_steps: int
    save_every_steps: int
    cache_train: bool
    cache_val: bool
    has_fitted_anchors: bool

    @property
    def loss_takes_truths(self) -> bool:
        return getattr(self.recipe.loss, "takes_truths", False)

    @property
    def stops(self) -> Sequence[tuple[int, float]]:
        """How many leading layers are frozen, and before which step. --freeze_layers replaces what the cfg says."""
        layers = self.settings.freeze_layers
        return self.recipe.stops if layers is None else [(layers, math.inf)] * bool(layers)

    def frozen_layers(self, step: int) -> int:
        return max((layers for layers, until in self.stops if step < until), default=0)

    def parts(self, pictures: int) -> int:
        """The fewest equal parts of a device's pictures that are no larger than a subdivision of the whole batch."""
        largest = self.batch_size // (self.settings.subdivisions or 1)
        return next(count for count in range(1, pictures + 1) if pictures % count == 0 and pictures <= count * largest)

    def validates(self, step: int) -> bool:
        return step == self.steps or step % self.validate_every_steps == 0


def plan_run(settings: TrainSettings) -> Plan:
    settings, records = with_named_start(settings), open_any_records(settings.data)
    train, val, picks_best = _choose_splits(records, settings)
    surveyed = functools.cache(lambda: survey_split(train))  # A fault in a named cfg need not wait for it.
    model, weights = (
        (settings.model, settings.weights) if settings.model else choose_start(settings, surveyed(), train.images)
    )
    settings = settings.model_copy(update={"model": model, "weights": weights})
    network = _read_network(find_config(model, ".cfg"), len(train.classes))
    start, survey = find_start(settings, network, train.classes), surveyed()
    network, has_fitted_anchors = _fit_network(network, settings, survey)
    if settings.recipe == "darknet":
        recipe = darknet_recipe(settings, network, train.images)
    else:
        recipe = modern_recipe(settings, network, survey, train.images)
    settings, size = recipe.settings, ImageSize(*network.size_wh)
    steps, batch_size = settings.steps, settings.batch_size
    assert steps and batch_size

    # About ten validations, and fewer where they would take over a twentieth of the time.
    gap = max(steps / 10, 50, 6 * val.images / batch_size if val else 0)
    unit = settings.save_every_steps or 50
    validate_every_steps = settings.validate_every_steps or unit * max(1, round(gap / unit))
    room = available_memory() * CACHE_SHARE
    largest_wh = np.array(size) * (settings.augment.multiscale or 1)
    fits_in_memory = _decoded_bytes(survey, largest_wh) * train.images < room
    sees_pictures_again = steps * batch_size >= 2 * train.images
    chosen = {"train_split": train.name, "image_size": size, "epochs": None}
    plan = Plan(
        settings=settings.model_copy(update=chosen | _absolute_paths(settings)),
        network=network,
        recipe=recipe,
        start=start,
        initial=start.weights(network, settings),
        train=train,
        val=val,
        picks_best=picks_best,
        steps=steps,
        batch_size=batch_size,
        validate_every_steps=validate_every_steps,
        save_every_steps=settings.save_every_steps or validate_every_steps,
        cache_train=fits_in_memory and sees_pictures_again if settings.cache is None else settings.cache,
        cache_val=bool(val and settings.cache is not False and 3 * size.width * size.height * val.images < room / 4),
        has_fitted_anchors=has_fitted_anchors,
    )
    _check(plan)
    warn_of_small_boxes(network, survey, train.classes)
    return plan


def _read_network(path: Location, classes: int) -> Network:
    try:
        return read_network(path, classes)
    except YoloError:
        if len(faults := review_cfg(path)[0]) > 1:
            raise_all(faults)
        raise


def _fit_network(network: Network, settings: TrainSettings, survey: Survey) -> tuple[Network, bool]:
    """The network with its input size and anchors, and whether those were fitted to the data."""
    shipped = shipped_configs().get(network.path.name)
    follows_data = bool(shipped and shipped.name.startswith("yolotf-") and network.path.resolve() == shipped.resolve())
    network = network.with_size(settings.image_size or (choose_input_size(survey) if follows_data else network.size_wh))
    if not network.anchor_heads or settings.anchors == "keep":
        return network, False
    boxes_wh = survey.boxes_in_input(network.size_wh, network.letterbox)
    if settings.anchors == "fit" or follows_data or anchor_recall(network, boxes_wh) < 0.98:
        return fit_anchors(network, boxes_wh, survey.labels), True
    return network, False


def _check(plan: Plan) -> None:
    network, settings = plan.network, plan.settings
    if plan.batch_size % (settings.subdivisions or 1):
        raise YoloError(f"--subdivisions={settings.subdivisions}: it should divide the batch of {plan.batch_size}.")
    if settings.patience and not plan.picks_best:
        raise YoloError("--patience goes by the validation scores, and this run has none to go by. Give --val_split.")
    if network.has_fixed_size and (settings.augment.multiscale or 1) > 1:
        raise YoloError(f"{network.path}: its weights fit only one size of input. Leave --augment.multiscale out.")
    for head in network.heads:
        if plan.loss_takes_truths:
            LossKeys.read(head)
        elif isinstance(head, Detection):
            raise head.section.error(f"this head has no anchors, which {settings.loss} needs. Leave --loss out.")
    for step in sorted({1 + (plan.steps - 1) * part // 1000 for part in range(1001)}):
        if not 0 <= (rate := plan.recipe.pace(step).rate) < math.inf:
            raise YoloError(f"--schedule: the rate at step {step:,} would be {rate}. It should be at least 0.")

    frozen, first_predictor = plan.frozen_layers(1), network.predictor(network.heads[0]).index
    if frozen > first_predictor:
        raise YoloError(
            f"{network.path}: with {frozen} layers frozen, the head that layer {first_predictor} feeds could learn "
            f"nothing. Use at most --freeze_layers={first_predictor}."
        )
    if untaught := [layer for layer in plan.initial.fresh if layer < frozen]:
        logger.warning(
            f"layer {untaught[0]} is frozen although it starts afresh. Give --weights that fill the frozen layers, "
            f"or --freeze_layers={untaught[0] if plan.initial.loaded else 0}."
        )


def _absolute_paths(settings: TrainSettings) -> dict[str, object]:
    """So that settings.flags works from any folder. The name of a shipped cfg stays a name."""
    paths = {name: getattr(settings, name) for name in ("data", "run_dir", "weights", "weights_labels", "restore")}
    paths["model"] = settings.model if settings.model and settings.model.is_file() else None
    plugins = tuple(str(Path(x).expanduser().absolute()) if x.endswith(".py") else x for x in settings.plugins or ())
    return {name: path.absolute() for name, path in paths.items() if isinstance(path, Path)} | {
        "plugins": plugins or None
    }


def _choose_splits(records: Records, settings: TrainSettings) -> tuple[Split, Split | None, bool]:
    """The training split, the validation split, and whether the latter may pick the best model."""
    names = list(records.index.splits)
    train = records.split(settings.train_split or records.train_name)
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


def _decoded_bytes(survey: Survey, input_wh: np.ndarray) -> float:
    """The mean size of a picture in the cache, where it is halved until it is just larger than the input."""
    halvings = np.clip(np.floor(np.log2((survey.sizes_wh / input_wh).min(axis=1))), 0, 3)
    return float(np.mean(3 * survey.sizes_wh.prod(axis=1) / 4**halvings))
