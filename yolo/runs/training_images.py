"""Which images a model has been trained on, so that none of them passes for validation."""

from contextlib import suppress

import numpy as np

from yolo.config.flags import read_arguments
from yolo.config.settings import TrainSettings
from yolo.datasets.foreign import open_any_records
from yolo.datasets.records import KEY_TYPE, Records
from yolo.runs.folder import RunFolder, run_of
from yolo.support.errors import YoloError
from yolo.support.storage import Location, as_location


def records_of(run: RunFolder | None) -> Location | None:
    """Where the run's records are, if they are still there."""
    if not (run and run.settings.is_file()):
        return None
    data = as_location(str(read_arguments(TrainSettings, [f"--flagfile={run.settings}"]).tree.get("data")))
    return data if data.exists() else None


def require_records(model: Location, purpose: str) -> Location:
    """The records that a model was trained on, if it is a run folder or lies in one, as its export does."""
    if data := records_of(run_of(model)):
        return data
    raise YoloError(f"{model}: {purpose}. Give their records as --data.")


def trained_keys(run: RunFolder, at_hand: Records) -> np.ndarray | None:
    """The keys of the images that the run, or a run that it started from, trained on. None if that cannot be told."""
    if run.training_images.is_file():
        data = run.training_images.read_bytes()
        return np.frombuffer(data, KEY_TYPE, len(data) // 8).astype(np.uint64)
    # A run of 0.3.0 or before has only the digest of its training split.
    keys = _keys_by_digest(run, at_hand)
    with suppress(YoloError):
        if keys is None and (data_dir := records_of(run)):
            keys = _keys_by_digest(run, open_any_records(data_dir))
    return keys


def _keys_by_digest(run: RunFolder, records: Records) -> np.ndarray | None:
    for name in records.index.splits:
        with suppress(YoloError):
            if (split := records.split(name)).digest == run.info().records_sha256:
                return split.image_keys()
    return None
