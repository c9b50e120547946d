"""The ops in ONNX, which needs no TensorFlow. Maps are stored channels first, and transposed only if they must be."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

import numpy as np
import onnx
from onnx import helper

from yolo import __version__
from yolo.config.settings import DEFAULT_OPSET
from yolo.darknet.layers import Convolution, Pool, Upsample
from yolo.darknet.network import Network
from yolo.model.forward import predict
from yolo.model.onnx_graph import BATCH, OnnxGraph
from yolo.model.ops import Function, Ops, Parameters, mish_from_sigmoid, window_paddings

CHANNELS_FIRST = (0, 3, 1, 2)


@dataclass(frozen=True)
class Value:
    ops: OnnxOps
    name: str
    shape: tuple[int, ...]  # As the forward pass sees it, with -1 first.
    order: tuple[int, ...]  # Which of those axes each stored axis is.
    dtype: Any

    def __add__(self, other: Value | float) -> Value:
        return self.ops.combine("Add", self, other)

    def __sub__(self, other: Value | float) -> Value:
        return self.ops.combine("Sub", self, other)

    def __mul__(self, other: Value | float) -> Value:
        return self.ops.combine("Mul", self, other)

    def __truediv__(self, other: Value | float) -> Value:
        return self.ops.combine("Div", self, other)


class OnnxOps(Ops):
    def __init__(self, graph: OnnxGraph, dtype: Any) -> None:
        self._graph, self._dtype = graph, dtype
        self._kernels: dict[str, str] = {}  # By owner, so that a shared one is stored once.

    def _then(self, op: str, x: Value, *constants: Any, **attributes: Any) -> Value:
        names = (self._graph.constant(value, x.dtype) for value in constants)
        return replace(x, name=self._graph.node(op, x.name, *names, **attributes))

    def stored_as(self, x: Value, order: Sequence[int] | None = None) -> Value:
        """By default, in the order in which the forward pass sees it."""
        order = tuple(order or range(len(x.shape)))
        if order == x.order:
            return x
        return replace(self._then("Transpose", x, perm=[x.order.index(axis) for axis in order]), order=order)

    def combine(self, op: str, x: Value, other: Any) -> Value:
        """`other` is a value or a constant, and broadcasts to the shape of x."""
        if isinstance(other, Value):
            return replace(x, name=self._graph.node(op, x.name, self.stored_as(other, x.order).name))
        if np.ndim(other):
            other = np.array(other, ndmin=len(x.shape)).transpose(x.order)
        return self._then(op, x, other)

    def scope(self, name: str) -> AbstractContextManager[Any]:
        return self._graph.scope(name)

    def receive(self, x: Value, is_precise: bool) -> Value:
        dtype = np.float32 if is_precise else self._dtype
        return x if dtype == x.dtype else replace(x, name=self._graph.cast(x.name, dtype), dtype=dtype)

    def apply(self, function: Function, x: Value) -> Value:
        if function == "softmax":  # Before opset 13, it can only be over the last stored axis.
            return self._then("Softmax", self.stored_as(x), axis=len(x.shape) - 1)
        return self.clip(x, 0, 6) if function == "relu6" else self._then(function.capitalize(), x)

    def mish(self, x: Value) -> Value:
        return mish_from_sigmoid(self, x)

    def leaky_relu(self, x: Value, slope: float) -> Value:
        return self._then("LeakyRelu", x, alpha=slope)

    def clip(self, x: Value, low: float, high: float) -> Value:
        return self._then("Clip", x, low, high)

    def affine(self, x: Value, gain: Any, bias: Any) -> Value:
        return self.combine("Add", self.combine("Mul", x, gain), bias)

    def add_bias(self, x: Value, bias: Any) -> Value:
        last = self._graph.proto.node[-1]
        if last.op_type != "Conv" or last.output[0] != x.name:
            return self.combine("Add", x, bias)
        last.input.append(self._graph.constant(bias, x.dtype))
        return x

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        shape = (-1, *shape)
        name = self._graph.reshape(self.stored_as(x).name, shape)
        return replace(x, name=name, shape=shape, order=tuple(range(len(shape))))

    def transpose(self, x: Value, axes: Sequence[int]) -> Value:
        return replace(x, shape=tuple(x.shape[axis] for axis in axes), order=tuple(map(axes.index, x.order)))

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        if not parts[1:]:
            return parts[0]
        order = CHANNELS_FIRST if len(parts[0].shape) == 4 else parts[0].order
        name = self._graph.node("Concat", *(self.stored_as(x, order).name for x in parts), axis=order.index(axis))
        return _resized(replace(parts[0], order=order), name, axis, sum(part.shape[axis] for part in parts))

    def slice(self, x: Value, axis: int, start: int, stop: int, step: int = 1) -> Value:
        name = self._graph.slice(x.name, x.order.index(axis), start, stop, step)
        return _resized(x, name, axis, len(range(start, stop, step)))

    def pad(self, x: Value, paddings: Sequence[Sequence[int]]) -> Value:
        sides = np.array([[0, 0], *paddings])
        name = self._graph.node("Pad", x.name, self._graph.constant(sides[list(x.order)].T.ravel()))
        return replace(x, name=name, shape=tuple((x.shape + sides.sum(axis=1)).tolist()))

    def _on_map(self, op: str, x: Value, shape: Sequence[int], *inputs: str, **attributes: Any) -> Value:
        x = self.stored_as(x, CHANNELS_FIRST)
        return replace(x, name=self._graph.node(op, x.name, *inputs, **attributes), shape=(-1, *shape))

    def convolve(self, layer: Convolution, x: Value, kernel: Any) -> Value:
        if layer.owner not in self._kernels:
            self._kernels[layer.owner] = self._graph.constant(kernel.transpose(3, 2, 0, 1), x.dtype)
        options = _window(layer, [[layer.padding] * 2] * 2) | {"group": layer.groups, "dilations": [layer.dilation] * 2}
        return self._on_map("Conv", x, layer.shape, self._kernels[layer.owner], **options)

    def connect(self, x: Value, matrix: Any) -> Value:
        kernel = self._graph.constant(matrix.reshape(-1, x.shape[3], *x.shape[1:3]), x.dtype)
        return self._on_map("Conv", x, (1, 1, len(matrix)), kernel, kernel_shape=x.shape[1:3])

    def pool(self, layer: Pool, x: Value) -> Value:
        op = "AveragePool" if layer.is_average else "MaxPool"
        return self._on_map(op, x, layer.shape, **_window(layer, window_paddings(layer, x)))

    def average(self, x: Value) -> Value:
        return self._on_map("GlobalAveragePool", x, (1, 1, x.shape[3]))

    def upsample(self, layer: Upsample, x: Value) -> Value:
        # Before opset 13, the unused region cannot be left out.
        region, scales = (self._graph.constant(value, np.float32) for value in ([], [1, 1, *[layer.stride] * 2]))
        rules = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return self._on_map("Resize", x, layer.shape, region, scales, **rules)


def _resized(x: Value, name: str, axis: int, size: int) -> Value:
    return replace(x, name=name, shape=(*x.shape[:axis], size, *x.shape[axis + 1 :]))


def _window(layer: Convolution | Pool, paddings: list[list[int]]) -> dict[str, Any]:
    pads = [side[end] for end in (0, 1) for side in paddings]
    return {"kernel_shape": [layer.size] * 2, "strides": [layer.stride] * 2, "pads": pads}


def build_onnx(
    network: Network,
    folded: Parameters,
    opset: int = DEFAULT_OPSET,
    batch_size: int | None = None,
    dtype: Any = np.float32,
    outside: BinaryIO | None = None,
    spelling: type[OnnxOps] = OnnxOps,
) -> onnx.ModelProto:
    """From `input`, float32 [N, 3, H, W], to `boxes` and `scores`. `dtype` is that of the hidden layers.

    With `outside`, the model is for this process: large weights go to that file, and the heads are outputs too.
    """
    opsets = [helper.make_opsetid("", opset)]
    model = onnx.ModelProto(
        ir_version=helper.find_min_ir_version_for(opsets),
        opset_import=opsets,
        producer_name="yolotf",
        producer_version=__version__,
    )
    model.graph.name = network.path.stem.encode(errors="replace").decode()
    graph, batch = OnnxGraph(model.graph, outside), batch_size or BATCH
    ops = spelling(graph, dtype)
    graph.add_input("input", [batch, 3, network.image.height, network.image.width])
    images = Value(ops, "input", (-1, *network.image), CHANNELS_FIRST, np.float32)
    for name, x in predict(network, folded, images, ops).items():
        if outside is not None or not name.startswith("head_"):
            graph.add_output(ops.stored_as(x).name, name, [batch, *x.shape[1:]])
    return model
