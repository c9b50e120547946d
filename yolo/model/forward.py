"""The forward pass, written once. Given variables it trains; given folded constants it is each exported graph."""

from yolo.darknet.layer import IMAGE, Head, Layer, Shape
from yolo.darknet.layers import (
    Activated,
    AveragePool,
    BatchNorm,
    Connected,
    Convolution,
    Crop,
    Dropout,
    Gate,
    Local,
    Pool,
    Reorg,
    Route,
    Shortcut,
    Upsample,
)
from yolo.darknet.network import Network
from yolo.model.activations import ACTIVATIONS
from yolo.model.heads import decode_heads
from yolo.model.ops import Ops, Parameters, Tensor


def predict(network: Network, folded: Parameters, images: Tensor, ops: Ops) -> dict[str, Tensor]:
    """The outputs of `decode_heads`, and each head's input as head_0, head_1, ..."""
    heads = forward(network, folded, images, ops)
    return decode_heads(network, heads, ops) | {f"head_{number}": head for number, head in enumerate(heads)}


def forward(network: Network, parameters: Parameters, images: Tensor, ops: Ops) -> list[Tensor]:
    """Each head's input, [N, rows, columns, channels], for float32 RGB images [N, H, W, 3] in 0..1.

    The parameters must be `Folded`, except those of the layers that `ops` trains.
    """
    logits, outputs = ops.logit_layers(network), {IMAGE: images}
    for layer in network.layers:
        with ops.scope(layer.name):
            is_precise = layer.index in logits or isinstance(layer, Head)
            inputs = [ops.receive(outputs[index], is_precise) for index in layer.inputs]
            name = layer.activation if isinstance(layer, Activated) and layer.index not in logits else "linear"
            output, activation = _apply(layer, inputs, parameters, ops), ACTIVATIONS[name]
            if isinstance(layer, Convolution | Connected | BatchNorm):
                owner = layer.owner if isinstance(layer, Convolution) else layer.name
                output = ops.normalise(output, owner, parameters, activation)
            else:
                output = activation(ops, output)
            outputs[layer.index] = ops.emit(layer, output)
    return [outputs[head.index] for head in network.heads]


def _apply(layer: Layer, inputs: list[Tensor], parameters: Parameters, ops: Ops) -> Tensor:
    """A layer, up to its batch norm and activation."""
    x = inputs[0]
    match layer:
        case Convolution():
            return ops.convolve(layer, x, parameters[f"{layer.owner}/kernel"])
        case Connected():
            return ops.connect(x, parameters[f"{layer.name}/matrix"])
        case Local():
            return ops.local(layer, x, parameters[f"{layer.name}/kernels"], parameters[f"{layer.name}/bias"])
        case AveragePool():
            return ops.average(x)
        case Gate():
            if x.shape[3] < layer.shape.channels:  # OpenCV cannot broadcast along the channels.
                x = ops.concat([x] * layer.shape.channels, 3)
            return inputs[1] * x
        case Reorg():
            return _reorg(layer, x, ops)
        case Crop():
            for axis, side in enumerate(layer.shape[:2], 1):
                margin = (x.shape[axis] - side) // 2
                x = ops.slice(x, axis, margin, margin + side)
            return x * 2.0 - 1.0 if layer.rescales else x
        case Pool():
            return ops.pool(layer, x)
        case Route():
            if layer.groups > 1:
                inputs = [_group(layer, source, ops) for source in inputs]
            return ops.concat(inputs, 3)
        case Shortcut():
            for source in inputs[1:]:
                x = x + _with_channels(source, layer.shape.channels, ops)
            return x
        case Upsample():
            return ops.upsample(layer, x)
        case Dropout():
            return ops.dropout(layer, x)
        case Head() | BatchNorm():
            return x
    raise NotImplementedError(type(layer).__name__)


def _group(layer: Route, x: Tensor, ops: Ops) -> Tensor:
    size = x.shape[3] // layer.groups
    return ops.slice(x, 3, layer.group_id * size, (layer.group_id + 1) * size)


def _reorg(layer: Reorg, x: Tensor, ops: Ops) -> Tensor:
    (_, height, width, channels), stride = x.shape, layer.stride
    if layer.is_space_to_depth:
        return _space_to_depth(x, stride, ops)
    # Darknet reads its channels-first memory as if the input already had the larger sides.
    x = _reread(x, Shape(height * stride, width * stride, channels // stride**2), ops)
    return _reread(_space_to_depth(x, stride, ops), layer.shape, ops)


def _space_to_depth(x: Tensor, stride: int, ops: Ops) -> Tensor:
    rows = [ops.slice(x, 1, first, x.shape[1], stride) for first in range(stride)]
    return ops.concat([ops.slice(part, 2, first, x.shape[2], stride) for part in rows for first in range(stride)], 3)


def _reread(x: Tensor, shape: Shape, ops: Ops) -> Tensor:
    """The map that has the same numbers in channels-first order."""
    x = ops.reshape(ops.transpose(x, [0, 3, 1, 2]), [shape.channels, shape.height, shape.width])
    return ops.transpose(x, [0, 2, 3, 1])


def _with_channels(x: Tensor, channels: int, ops: Ops) -> Tensor:
    """A shortcut adds only the channels that both sides have."""
    if x.shape[3] < channels:
        return ops.pad(x, [[0, 0], [0, 0], [0, channels - x.shape[3]]])
    return ops.slice(x, 3, 0, channels) if x.shape[3] > channels else x
