"""model.cfg, model.weights and model.names, for Darknet and OpenCV."""

from pathlib import Path
from typing import Any

from yolo.darknet.network import read_network
from yolo.darknet.weights import read_weights, write_weights
from yolo.datasets.names import write_names
from yolo.files import write_text
from yolo.inference.engines import Engine, NetworkEngine
from yolo.runs.locate import DarknetModel


def write(model: DarknetModel, folder: Path) -> dict[str, dict[str, Any]]:
    write_text(folder / "model.cfg", model.network.to_cfg())
    write_weights(folder / "model.weights", model.network, model.arrays)
    write_names(folder / "model.names", model.names)
    return {"model.weights": {}, "model.cfg": {}, "model.names": {}}


def reload(folder: Path) -> Engine:
    network = read_network(folder / "model.cfg")
    return NetworkEngine(network, read_weights(folder / "model.weights", network))
