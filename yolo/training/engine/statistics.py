"""Batch-norm statistics for an imported network, whose file had batch norm folded into its kernels."""

from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import tensorflow as tf

from yolo.darknet.layers import BATCH_NORM_EPSILON
from yolo.darknet.network import Network
from yolo.darknet.weights import Arrays
from yolo.export.samples import input_pixels
from yolo.inference.engine import fractions
from yolo.model.forward import forward
from yolo.model.ops import Activation, Parameters, Tensor
from yolo.model.tensorflow_ops import TensorFlowOps
from yolo.runs.export_info import ModelInfo
from yolo.training.planning.plan import Plan

MEASURED_PIXELS = 1_500_000
MEASURED_IMAGES = (2, 32)
# Of a layer's mean variance. A channel that these few images leave flat may not be flat in others.
LEAST_VARIANCE_FRACTION = 1e-3


@dataclass
class _Measuring(TensorFlowOps):
    """Inference, which also notes the statistics that training would see."""

    moments: dict[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)

    def normalise(self, x: Tensor, owner: str, parameters: Parameters, activation: Activation) -> Tensor:
        if f"{owner}/scale" not in parameters:
            return super().normalise(x, owner, parameters, activation)
        mean, variance = (moment.numpy() for moment in tf.nn.moments(x, [0, 1, 2]))
        self.moments[owner] = mean, np.maximum(variance, LEAST_VARIANCE_FRACTION * variance.mean())
        gain = _gain(parameters, owner)
        return activation(self, self.affine(x, gain, parameters[f"{owner}/bias"] - parameters[f"{owner}/mean"] * gain))


def _gain(arrays: Parameters, owner: str) -> np.ndarray:
    return arrays[f"{owner}/scale"] / np.sqrt(arrays[f"{owner}/variance"] + BATCH_NORM_EPSILON)


def with_measured_statistics(network: Network, arrays: Arrays, owners: list[str], images: np.ndarray) -> Arrays:
    """These layers get the statistics of uint8 images [N, H, W, 3], and a scale and bias that keep their outputs."""
    ops, arrays = _Measuring(), dict(arrays)
    with tf.device("CPU:0"):
        forward(network, arrays, tf.constant(fractions(images)), ops)
    for owner in owners:
        (mean, variance), gain = ops.moments[owner], _gain(arrays, owner)
        arrays[f"{owner}/bias"] = arrays[f"{owner}/bias"] + (mean - arrays[f"{owner}/mean"]) * gain
        arrays[f"{owner}/scale"] = gain * np.sqrt(variance + BATCH_NORM_EPSILON)
        arrays[f"{owner}/mean"], arrays[f"{owner}/variance"] = mean, variance
    return arrays


def starting_weights(plan: Plan) -> Arrays:
    """Training normalises by each batch's own statistics, which would undo a layer that has never had any."""
    network, arrays = plan.network, plan.initial.arrays
    loaded = (network.layers[index].name for index in plan.initial.loaded)
    owners = [name for name in loaded if f"{name}/mean" in arrays and not arrays[f"{name}/mean"].any()]
    if not owners:
        return arrays
    count = int(np.clip(MEASURED_PIXELS // np.prod(network.size_wh), *MEASURED_IMAGES))
    records = list(islice(plan.train, count))
    images = input_pixels(records * (2 // len(records) or 1), plan.train, ModelInfo.of(network, plan.start.classes))
    return with_measured_statistics(network, arrays, owners, images)
