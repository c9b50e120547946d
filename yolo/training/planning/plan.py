"""Everything about a run that follows from the data. Nothing here needs TensorFlow, so faults show at once."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from yolo.components.losses import check_heads
from yolo.config.settings import TrainSettings
from yolo.config.values import ImageSize
from yolo.darknet.centres import is_anchor_free
from yolo.darknet.network import Network
from yolo.darknet.transfer import Transfer
from yolo.datasets.foreign import open_any_records
from yolo.datasets.records import Split
from yolo.support.errors import YoloError
from yolo.support.runtime import available_memory
from yolo.training.planning.anchors import anchor_recall, fit_anchors
from yolo.training.planning.choices import affordable_images, affordable_side, choose_input_size, warn_of_small_boxes
from yolo.training.planning.dataset_statistics import DatasetStatistics, measure_split
from yolo.training.planning.recipes import Recipe, darknet_recipe, modern_recipe
from yolo.training.planning.splits import RunSplits, choose_splits, warn_of_untrained_classes
from yolo.training.planning.start import Start, find_start, with_default_start, with_named_start

logger = logging.getLogger(__name__)

CACHE_FRACTION = 0.25
LEAST_GUESSED_STEPS = 10


@dataclass(frozen=True)
class Plan:
    """Under --time, its length is a guess until `with_steps` fixes it."""

    request: TrainSettings  # What the user asked for, with the start and the input filled in.
    network: Network
    recipe: Recipe
    start: Start
    initial: Transfer
    survey: DatasetStatistics
    splits: RunSplits
    cache_train: bool
    cache_val: bool
    has_fitted_anchors: bool
    fallback: str | None  # What to tell the user, if the usual weights could not be had.

    @property
    def train(self) -> Split:
        return self.splits.train

    @property
    def val(self) -> Split | None:
        return self.splits.val

    @property
    def picks_best(self) -> bool:
        return self.splits.picks_best

    @property
    def settings(self) -> TrainSettings:
        """With every choice filled in, so that they repeat the run."""
        return self.recipe.settings

    @property
    def steps(self) -> int:
        assert self.settings.steps
        return self.settings.steps

    @property
    def batch_size(self) -> int:
        assert self.settings.batch_size
        return self.settings.batch_size

    @property
    def validate_every_steps(self) -> int:
        return self.intervals(self.steps)[0]

    @property
    def save_every_steps(self) -> int:
        return self.intervals(self.steps)[1]

    def intervals(self, steps: int) -> tuple[int, int]:
        """The steps between validations, and between checkpoints, in a run of this length."""
        # About ten validations, and fewer where they would take over a twentieth of the time.
        gap = max(steps / 10, 50, 8 * self.val.images / self.batch_size if self.val else 0)
        unit = self.settings.save_every_steps or 50
        validate_every = self.settings.validate_every_steps or unit * max(1, round(gap / unit))
        return validate_every, self.settings.save_every_steps or validate_every

    def with_steps(self, steps: int) -> Plan:
        request = self.request.model_copy(update={"steps": steps, "time": None})
        plan = replace(
            self, request=request, recipe=_recipe(request, self.network, self.start, self.survey, self.train)
        )
        _check_rates(plan)
        return plan

    @property
    def stops(self) -> Sequence[tuple[int, float]]:
        """How many leading layers are frozen, and before which step. --freeze_layers replaces what the cfg says."""
        layers = self.settings.freeze_layers
        return self.recipe.stops if layers is None else ([(layers, math.inf)] if layers else [])

    def frozen_layers(self, step: int) -> int:
        return max((layers for layers, until in self.stops if step < until), default=0)

    def parts(self, images: int) -> int:
        """The fewest equal parts of a device's images that are no larger than a subdivision of the whole batch."""
        largest = self.batch_size // (self.settings.subdivisions or 1)
        return next(count for count in range(1, images + 1) if images % count == 0 and images <= count * largest)

    def validates(self, step: int) -> bool:
        return step == self.steps or step % self.validate_every_steps == 0


def plan_run(settings: TrainSettings) -> Plan:
    settings, records = with_named_start(settings), open_any_records(settings.data)
    splits = choose_splits(records, settings)
    train, val = splits.train, splits.val
    settings, fallback = with_default_start(settings)
    start, survey = find_start(settings, train.classes), measure_split(train)
    network, has_fitted_anchors = _fit_network(start, settings, survey)
    size = ImageSize(*network.size_wh)
    chosen = {"train_split": train.name, "image_size": size, "letterbox": network.letterbox}
    request = settings.model_copy(update=chosen | _absolute_paths(settings))
    recipe = _recipe(request, network, start, survey, train)
    settings = recipe.settings
    assert settings.steps and settings.batch_size

    room = available_memory() * CACHE_FRACTION
    largest_wh = np.array(size) * (settings.augment.multiscale or 1)
    fits_in_memory = _decoded_bytes(survey, largest_wh) * train.images < room
    sees_images_again = settings.steps * settings.batch_size >= 2 * train.images
    plan = Plan(
        request=request,
        network=network,
        recipe=recipe,
        start=start,
        initial=start.weights(network, settings.seed, recipe.normalised_gain),
        survey=survey,
        splits=splits,
        cache_train=fits_in_memory and sees_images_again if settings.cache is None else settings.cache,
        cache_val=bool(val and settings.cache is not False and 3 * size.width * size.height * val.images < room / 4),
        has_fitted_anchors=has_fitted_anchors,
        fallback=fallback,
    )
    _check(plan)
    warn_of_small_boxes(network, survey, train.classes)
    warn_of_untrained_classes(train, survey)
    return plan


def _recipe(request: TrainSettings, network: Network, start: Start, survey: DatasetStatistics, train: Split) -> Recipe:
    if request.time:
        guess = affordable_images(request.time, network, cores=2) / (request.batch_size or 8)  # The same on all hosts.
        request = request.model_copy(update={"steps": max(math.ceil(guess), LEAST_GUESSED_STEPS)})
    if request.recipe == "darknet":
        recipe = darknet_recipe(request, network, train.images)
    else:
        recipe = modern_recipe(request, network, start.origin, survey, train.images)
    return replace(recipe, settings=recipe.settings.model_copy(update={"epochs": None, "time": None}))


def _fit_network(start: Start, settings: TrainSettings, survey: DatasetStatistics) -> tuple[Network, bool]:
    """The network with its input and anchors, and whether the anchors were fitted to the data."""
    network, follows_data = start.network, start.follows_data
    size = settings.image_size or network.size_wh
    if follows_data and not settings.image_size:
        largest_side = affordable_side(settings.time, network, start.origin) if settings.time else math.inf
        size = choose_input_size(survey, start.origin, largest_side)
    network = network.with_size(size)
    if settings.letterbox is not None or follows_data:
        network = network.with_letterbox(bool(settings.letterbox))
    keeps_anchors = settings.anchors == "keep" or (settings.anchors == "auto" and is_anchor_free(network))
    if keeps_anchors or not network.anchor_heads:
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
    check_heads(plan.recipe.loss, str(settings.loss), network)
    _check_rates(plan)
    frozen, first_predictor = plan.frozen_layers(1), network.predictor(network.heads[0]).index
    if frozen > first_predictor:
        raise YoloError(
            f"{network.path}: with {frozen} layers frozen, the head that layer {first_predictor} feeds could learn "
            f"nothing. Use at most --freeze_layers={first_predictor}."
        )
    if untrained := [layer for layer in plan.initial.fresh if layer < frozen]:
        logger.warning(
            f"layer {untrained[0]} is frozen although it starts afresh. Give --weights that fill the frozen layers, "
            f"or --freeze_layers={untrained[0] if plan.initial.loaded else 0}."
        )


def _check_rates(plan: Plan) -> None:
    for step in sorted({1 + (plan.steps - 1) * part // 1000 for part in range(1001)}):
        if not 0 <= (rate := plan.recipe.schedule_values(step).rate) < math.inf:
            raise YoloError(f"--schedule: the rate at step {step:,} would be {rate}. It should be at least 0.")


def _absolute_paths(settings: TrainSettings) -> dict[str, object]:
    """So that settings.flags works from any folder. The name of a shipped cfg stays a name."""
    paths = {name: getattr(settings, name) for name in ("data", "run_dir", "weights", "weights_labels", "restore")}
    paths["model"] = settings.model if settings.model and settings.model.is_file() else None
    plugins = tuple(str(Path(x).expanduser().absolute()) if x.endswith(".py") else x for x in settings.plugins or ())
    return {name: path.absolute() for name, path in paths.items() if isinstance(path, Path)} | {
        "plugins": plugins or None
    }


def _decoded_bytes(survey: DatasetStatistics, input_wh: np.ndarray) -> float:
    """The mean size of an image in the cache, where it is halved until it is just larger than the input."""
    halvings = np.clip(np.floor(np.log2((survey.sizes_wh / input_wh).min(axis=1))), 0, 3)
    return float(np.mean(3 * survey.sizes_wh.prod(axis=1) / 4**halvings))
