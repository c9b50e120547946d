"""A .weights file for a new network, seeded with the leading layers of another."""

import logging

from yolo.config.settings import WeightsSettings
from yolo.darknet.fresh import fresh_weights
from yolo.darknet.network import read_body
from yolo.darknet.summary import layer_table
from yolo.darknet.transfer import TrainedWeights, read_source, take_leading
from yolo.darknet.weights import write_weights
from yolo.importers.downloads import find_weights
from yolo.importers.pretrained import is_pretrained, read_pretrained
from yolo.runs.damage import read_intact_source
from yolo.runs.locate import darknet_files, locate_network
from yolo.support.errors import YoloError
from yolo.support.files import find_cfg
from yolo.support.ownership import Ledger

logger = logging.getLogger(__name__)


def make_weights(settings: WeightsSettings) -> None:
    network, source = locate_network(settings.model), _read_source(settings)
    transfer = take_leading(source, network, fresh_weights(network, settings.seed))
    with Ledger(settings.output.parent, "make_weights").writing(settings.output) as partial:
        write_weights(partial, network, transfer.arrays)
    origins = dict.fromkeys(transfer.loaded, "loaded") | dict.fromkeys(transfer.fresh, "fresh")
    logger.info(layer_table(network, origins))
    nothing = "" if transfer.loaded else " The two networks begin differently, so all is fresh."
    logger.info(f"Wrote {settings.output} ({transfer.describe()}).{nothing}")


def _read_source(settings: WeightsSettings) -> TrainedWeights:
    model, weights = settings.from_model, settings.from_weights
    if is_pretrained(model):
        network, arrays, _, path = read_pretrained(str(model))
        return read_source(find_weights(weights), network) if weights else TrainedWeights(network, arrays, path)
    files = None if weights else darknet_files(model)
    cfg, weights = files[:2] if files else (find_cfg(model), weights)
    if not weights:
        raise YoloError(f"{cfg}: a cfg holds no weights. Name their file with --from_weights.")
    return read_intact_source(find_weights(weights), read_body(cfg))
