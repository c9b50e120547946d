"""Finding a damaged .weights file by its checksum, and reading its checkpoint in its place."""

import logging
from pathlib import Path

from yolo.darknet.network import Network, read_network
from yolo.darknet.transfer import TrainedWeights, read_source
from yolo.darknet.weights import Arrays
from yolo.runs.export_info import INFO_FILE
from yolo.runs.folder import RunFolder, step_of
from yolo.support.errors import YoloError
from yolo.support.ownership import Ledger
from yolo.support.runtime import start_tensorflow
from yolo.support.storage import Location

logger = logging.getLogger(__name__)


def read_intact_source(weights: Path, network: Network) -> TrainedWeights:
    """As `read_source`. For a run's damaged file, the arrays come from its checkpoint."""
    if checkpoint := checkpoint_in_place_of(weights):
        own = read_network(RunFolder(checkpoint.parent.parent).cfg)
        return TrainedWeights(own, checkpoint_arrays(checkpoint, own), weights)
    return read_source(weights, network)


def checkpoint_in_place_of(weights: Location) -> Location | None:
    """None if the file is intact, or its checksum is not known. Damage with no checkpoint to turn to raises."""
    run, step = RunFolder(weights.absolute().parent.parent), step_of(weights)
    if step is not None and run.info_file.is_file() and weights.is_file():
        has_checkpoint = step in run.checkpoint_steps()
        if has_checkpoint and run.is_damaged(weights.absolute()):
            logger.warning(f"{weights}: this file is damaged, so its checkpoint is used.")
            return run.checkpoint(step)
        has_changed = not has_checkpoint and run.ledger.has_changed(weights.absolute())
    else:
        has_changed = (weights.parent / INFO_FILE).is_file() and Ledger(weights.parent).has_changed(weights)
    if has_changed:
        raise YoloError(
            f"{weights}: this file is damaged: it no longer has the checksum that it was written with. "
            "Copy it again. If you replaced it on purpose, give it another name."
        )
    return None


def checkpoint_arrays(prefix: Location, network: Network) -> Arrays:
    start_tensorflow()
    from yolo.runs.saver import read_checkpoint

    arrays = read_checkpoint(prefix, shapes := network.array_shapes())
    if any(arrays[name].shape != shape for name, shape in shapes.items()):
        raise YoloError(f"{prefix}: its arrays do not fit {network.path}. Use the cfg that it was trained with.")
    return arrays
