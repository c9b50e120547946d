"""The weights of a network that has learnt nothing."""

import math

import numpy as np

from yolo.darknet.heads import AnchorHead, YoloV1Head
from yolo.darknet.layer import Head
from yolo.darknet.network import Network
from yolo.darknet.weights import KERNEL_ROLES, Arrays

OBJECTS_PER_HEAD = 4


def fresh_weights(network: Network, seed: int, normalised_gain: float = 1.0) -> Arrays:
    """Kernels are uniform within the root of gain / inputs. Before a batch norm, the gain only scales the updates."""
    random = np.random.default_rng(seed)
    predictors = {network.predictor(head).index: head for head in network.heads}
    arrays = {}
    for layer in network.layers:
        shapes = layer.array_shapes()
        # Without batch norm, it takes 6 to keep the signal from fading.
        gain = 1.0 if layer.index in predictors else normalised_gain if "scale" in shapes else 6.0
        for role, shape in shapes.items():
            if role in KERNEL_ROLES:
                array = random.random(shape, np.float32)
                array -= 0.5
                array *= 2 * math.sqrt(gain / layer.fan_in)
            else:
                array = np.full(shape, role in ("scale", "variance"), np.float32)
            arrays[f"{layer.name}/{role}"] = array
        if shapes and layer.index in predictors:
            _expect_few_objects(predictors[layer.index], arrays, layer.name)
    return arrays


def _expect_few_objects(head: Head, arrays: Arrays, predictor: str) -> None:
    """Heads begin by expecting few objects, of any class alike, so that the first steps are not spent learning that."""
    bias, classes = arrays[f"{predictor}/bias"], head.class_channels()
    if isinstance(head, AnchorHead):
        bias[classes[:, 0] - 1] = math.log(OBJECTS_PER_HEAD / (head.slots + OBJECTS_PER_HEAD))
        bias[classes] = -math.log(head.classes - 0.99)
    elif isinstance(head, YoloV1Head):
        # Its outputs are the predictions themselves, so noise in them is all error.
        arrays[f"{predictor}/matrix"] *= 0.1
        bias[classes] = 1 / head.classes
        bias[-4 * head.slots :] = 0.5
