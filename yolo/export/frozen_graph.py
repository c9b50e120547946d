"""model.pb: constants only, batch norm folded, box decoding inside."""

from pathlib import Path
from typing import Any

import tensorflow as tf

from yolo.errors import YoloError
from yolo.files import write_bytes
from yolo.inference.engines import Engine, FrozenGraphEngine
from yolo.model.forward import fold_batch_norm
from yolo.model.graph import add_named_graph
from yolo.runs.locate import DarknetModel

MAX_FLOATS = 500_000_000  # A protocol buffer ends at 2 GB.


def write(model: DarknetModel, folder: Path) -> dict[str, dict[str, Any]]:
    network = model.network
    if network.floats > MAX_FLOATS:
        raise YoloError(f"{network.path}: a .pb file cannot hold over 2 GB of weights. Use --formats=darknet.")
    with tf.Graph().as_default() as graph:
        constants = {name: tf.constant(array, name=name) for name, array in fold_batch_norm(network, model.arrays)}
        add_named_graph(network, constants)
    write_bytes(folder / "model.pb", graph.as_graph_def().SerializeToString(deterministic=True))
    slots = sum(head.slots for head in network.heads)
    tensors = {
        "input": {"shape": [None, *network.image], "layout": "NHWC, float32 RGB in 0..1"},
        "boxes": {"shape": [None, slots, 4], "layout": "x1, y1, x2, y2 as fractions of the input"},
        "scores": {"shape": [None, slots, network.classes], "layout": "objectness times class probability"},
    }
    return {"model.pb": {"tensors": tensors}}


def reload(folder: Path) -> Engine:
    return FrozenGraphEngine(folder / "model.pb")
