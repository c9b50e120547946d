"""The splits that a run trains and validates on. No image that has been trained on counts as validation."""

import logging
from typing import NamedTuple

import numpy as np

from yolo.config.settings import TrainSettings
from yolo.datasets.records import Records, Split
from yolo.runs.folder import run_of
from yolo.runs.training_images import trained_keys
from yolo.support.errors import YoloError, listed
from yolo.support.files import read_json
from yolo.support.storage import as_location
from yolo.training.planning.dataset_statistics import DatasetStatistics

logger = logging.getLogger(__name__)


class RunSplits(NamedTuple):
    train: Split
    trained_keys: np.ndarray  # Of its images, and of those that the starting weights were trained on.
    val: Split | None = None
    picks_best: bool = False  # Whether the validation scores may choose a model.
    is_val_trained_on: bool = False


def choose_splits(records: Records, settings: TrainSettings) -> RunSplits:
    train = records.split(settings.train_split or records.train_name)
    starts = (run_of(as_location(path)) for path in (settings.weights, settings.restore) if path)
    earlier = (trained_keys(run, records) for run in starts if run)
    keys = np.unique(np.concatenate([train.image_keys(), *(each for each in earlier if each is not None)]))
    if settings.val_split == "none":
        return RunSplits(train, keys)
    if settings.val_split:
        whole = records.split(settings.val_split)
        val = _unseen(whole, keys)
        if not (val or whole).has_boxes():
            raise YoloError(f"{records.folder}: the {whole.name} split has no boxes to score. Use another --val_split.")
        if not val:
            logger.warning(f"every image of {whole.name} is trained on, so its scores are no validation.")
        return RunSplits(train, keys, val or whole, picks_best=True, is_val_trained_on=not val)
    for name in ("val", "test"):
        if name not in records.index.splits or name == train.name or (name, train.name) == ("val", "trainval"):
            continue
        if (val := _unseen(records.split(name), keys)) and val.has_boxes():
            # A model picked by its test score would no longer be tested fairly.
            return RunSplits(train, keys, val, picks_best=name == "val")
        fault = "has no boxes" if val else "has only images that are trained on"
        logger.warning(f"{records.folder}: the {name} split {fault}, so the run does not validate on it.")
    return RunSplits(train, keys)


def _unseen(split: Split, trained: np.ndarray) -> Split | None:
    is_unseen = ~np.isin(split.image_keys(), trained)
    if is_unseen.any() and not is_unseen.all():
        logger.warning(
            f"{np.count_nonzero(~is_unseen):,} of the {split.images:,} images of {split.name} are trained on, by this "
            "run or the one that it starts from. Validation leaves them out."
        )
    return split.only(is_unseen) if is_unseen.any() else None


def warn_of_untrained_classes(train: Split, survey: DatasetStatistics) -> None:
    absent = set(train.classes).difference(train.classes[label] for label in np.unique(survey.labels))
    if absent and len(survey.sizes_wh) < train.images:  # The survey saw only the first images.
        try:
            counts = read_json(train.folder / "summary.json", "a summary")["splits"][train.name]["boxes_per_class"]
            absent = {name for name in absent if not counts[name]}
        except YoloError, KeyError, TypeError:
            absent = absent.difference(train.classes[label] for record in train for label in record.labels)
    if absent:
        names = listed(name for name in train.classes if name in absent)
        logger.warning(f"{train.name} has no training boxes of {names}, so the model will not detect them.")
