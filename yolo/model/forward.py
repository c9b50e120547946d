"""The forward pass, written once. Given variables it trains; given folded constants it is the frozen graph."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from yolo.darknet.layers import (
    BATCH_NORM_EPSILON,
    IMAGE,
    Convolution,
    Dropout,
    Layer,
    MaxPool,
    Route,
    Shortcut,
    Upsample,
    Yolo,
)
from yolo.darknet.network import Network

Parameters = Mapping[str, Any]  # Arrays, tensors or variables, keyed as in Network.array_shapes.

_ACTIVATIONS: dict[str, Callable[[tf.Tensor], tf.Tensor]] = {
    "linear": lambda x: x,
    "leaky": lambda x: tf.nn.leaky_relu(x, 0.1),
    "logistic": tf.sigmoid,
    "relu": tf.nn.relu,
    "relu6": tf.nn.relu6,
    "mish": lambda x: x * tf.tanh(tf.nn.softplus(x)),
    "swish": lambda x: x * tf.sigmoid(x),
}


@dataclass
class Training:
    """What a training pass needs beyond the weights, and the batch statistics that it leaves behind."""

    seed: tf.Tensor  # int64 [2]
    xla: bool = False
    statistics: dict[str, tf.Tensor] = field(default_factory=dict)


def forward(
    network: Network, parameters: Parameters, images: tf.Tensor, training: Training | None = None
) -> list[tf.Tensor]:
    """Each head's input, [N, rows, columns, channels], for float32 RGB images [N, H, W, 3] in 0..1.

    Without `training`, the parameters must come from `fold_batch_norm`. With it, a new_coords head gets logits,
    on which its loss is stable, in place of the logistic that the cfg puts before it.
    """
    logits = {network.predictor(head).index for head in network.heads} if training else set()
    outputs = {IMAGE: images}
    for layer in network.layers:
        with tf.name_scope(layer.name):
            output = _apply(layer, [outputs[index] for index in layer.inputs], parameters, training)
            if isinstance(layer, Convolution | Shortcut) and layer.index not in logits:
                output = _ACTIVATIONS[layer.activation](output)
        outputs[layer.index] = output
    return [outputs[head.index] for head in network.heads]


def _apply(layer: Layer, inputs: list[tf.Tensor], parameters: Parameters, training: Training | None) -> tf.Tensor:
    x = inputs[0]
    match layer:
        case Convolution():
            x = _convolve(layer, x, parameters[f"{layer.name}/kernel"])
            bias = parameters[f"{layer.name}/bias"]
            if not (training and layer.batch_normalize):
                return tf.nn.bias_add(x, bias)
            scale = parameters[f"{layer.name}/scale"]
            x, mean, variance, *_ = tf.raw_ops.FusedBatchNormV3(
                x=x, scale=scale, offset=bias, mean=[], variance=[], epsilon=BATCH_NORM_EPSILON
            )
            training.statistics |= {f"{layer.name}/mean": mean, f"{layer.name}/variance": variance}
            return x
        case MaxPool():
            return _max_pool(layer, x)
        case Route():
            if layer.groups > 1:
                inputs = [tf.split(source, layer.groups, axis=3)[layer.group_id] for source in inputs]
            return tf.concat(inputs, axis=3) if len(inputs) > 1 else inputs[0]
        case Shortcut():
            for source in inputs[1:]:
                x += _with_channels(source, layer.shape.channels)
            return x
        case Upsample() if training and training.xla:  # XLA has no gradient for the resize op.
            repeated = tf.tile(x[:, :, None, :, None], [1, 1, layer.stride, 1, layer.stride, 1])
            return tf.reshape(repeated, [-1, *layer.shape])
        case Upsample():
            return tf.raw_ops.ResizeNearestNeighbor(images=x, size=layer.shape[:2])
        case Dropout() if training:
            seed = tf.random.experimental.stateless_fold_in(training.seed, layer.index)
            return tf.nn.experimental.stateless_dropout(x, layer.probability, seed)
        case Dropout() | Yolo():
            return x
    raise NotImplementedError(type(layer).__name__)


def _convolve(layer: Convolution, x: tf.Tensor, kernel: Any) -> tf.Tensor:
    x, padding = _pad(x, layer, layer.padding, 0.0)
    strides = [1, layer.stride, layer.stride, 1]
    if layer.groups == 1:
        return tf.nn.conv2d(x, kernel, strides, padding)
    if layer.groups == layer.input_channels:
        return tf.nn.depthwise_conv2d(
            x, tf.reshape(kernel, [layer.size, layer.size, layer.groups, -1]), strides, padding
        )
    # A grouped Conv2D has no gradient on most CPUs.
    parts = zip(tf.split(x, layer.groups, axis=3), tf.split(kernel, layer.groups, axis=3), strict=True)
    return tf.concat([tf.nn.conv2d(part, weights, strides, padding) for part, weights in parts], axis=3)


def _max_pool(layer: MaxPool, x: tf.Tensor) -> tf.Tensor:
    x, padding = _pad(x, layer, layer.padding // 2, tf.float32.min)
    return tf.nn.max_pool2d(x, layer.size, layer.stride, padding)


def _pad(x: tf.Tensor, layer: Convolution | MaxPool, before: int, value: float) -> tuple[tf.Tensor, str]:
    """Gives the windows Darknet's positions. Returns the input, and the padding mode for the op.

    SAME is used where it agrees with Darknet. An op's explicit padding would leave oneDNN, so the rest is a Pad.
    """
    sides = list(zip(x.shape[1:3], layer.shape[:2], strict=True))
    totals = [max((out - 1) * layer.stride + layer.size - side, 0) for side, out in sides]
    if before == 0 and not any(totals):
        return x, "VALID"
    if all(out == -(-side // layer.stride) for side, out in sides) and all(total // 2 == before for total in totals):
        return x, "SAME"
    paddings = [[0, 0], *([before, max(total - before, 0)] for total in totals), [0, 0]]
    return tf.pad(x, paddings, constant_values=value), "VALID"


def _with_channels(x: tf.Tensor, channels: int) -> tf.Tensor:
    """A shortcut adds only the channels that both sides have."""
    if x.shape[3] < channels:
        return tf.pad(x, [[0, 0], [0, 0], [0, 0], [0, channels - x.shape[3]]])
    return x[:, :, :, :channels] if x.shape[3] > channels else x


def fold_batch_norm(network: Network, parameters: Parameters) -> dict[str, Any]:
    """A kernel and a bias for each convolution, with its batch norm inside. Takes arrays or tensors."""
    folded: dict[str, Any] = {}
    for layer in network.layers:
        if isinstance(layer, Convolution):
            own = {role: parameters[f"{layer.name}/{role}"] for role in layer.array_shapes()}
            kernel, bias = own["kernel"], own["bias"]
            if layer.batch_normalize:
                gain = own["scale"] / (own["variance"] + BATCH_NORM_EPSILON) ** 0.5
                kernel, bias = kernel * gain, bias - own["mean"] * gain
            folded |= {f"{layer.name}/kernel": kernel, f"{layer.name}/bias": bias}
    return folded
