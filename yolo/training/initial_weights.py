"""The weights that a run starts from."""

import math
import re
from pathlib import Path

import numpy as np

from yolo.darknet.network import Network
from yolo.darknet.weights import Arrays, classes_that_fit, count_floats, read_weights

OBJECTS_PER_HEAD = 4


def fresh_weights(network: Network, seed: int) -> Arrays:
    random = np.random.default_rng(seed)
    arrays = {}
    for name, shape in network.array_shapes().items():
        if name.endswith("/kernel"):
            arrays[name] = (random.uniform(-1, 1, shape) / math.sqrt(math.prod(shape[:-1]))).astype(np.float32)
        else:
            arrays[name] = np.full(shape, name.endswith(("/scale", "/variance")), np.float32)
    # Heads begin by expecting few objects, of any class alike, so that the first steps are not spent learning that.
    for head in network.trained_heads:
        bias = arrays[f"{network.predictor(head).name}/bias"].reshape(len(head.mask), -1)
        bias[:, 4] = math.log(OBJECTS_PER_HEAD / (head.slots + OBJECTS_PER_HEAD))
        bias[:, 5:] = -math.log(head.classes - 0.99)
    return arrays


def given_weights(path: Path, network: Network, seed: int) -> tuple[Arrays, str]:
    """The weights of a file, with fresh ones where it has none that fit; and words that say which."""
    # Only its name tells a backbone, such as darknet53.conv.74, from a file that was cut off.
    if backbone := re.search(r"\.conv\.(\d+)(\.weights)?$", path.name):
        layers = int(backbone[1])
        arrays = fresh_weights(network, seed) | read_weights(path, network, layers)
        return arrays, f"{path}; the layers from {layers} on start afresh"
    classes = classes_that_fit(network, count_floats(path)) or network.classes
    arrays = read_weights(path, network.with_classes(classes))
    if classes == network.classes:
        return arrays, str(path)
    predictors = [network.predictor(head) for head in network.trained_heads]
    prefixes = tuple(f"{layer.name}/" for layer in predictors)
    arrays |= {name: array for name, array in fresh_weights(network, seed).items() if name.startswith(prefixes)}
    numbers = ", ".join(str(layer.index) for layer in predictors)
    return arrays, f"{path}; it has {classes} classes, so layers {numbers} start afresh"
