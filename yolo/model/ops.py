"""The few ops in which the forward pass and the decoding are written. Each runtime spells them in its own way.

Maps are [N, rows, columns, channels], whatever a runtime stores. Tensors have a `shape`, and take +, -, * and / with
each other and with numbers. Only a number that comes second may be subtracted or divided by, as OpenCV needs.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import accumulate, pairwise
from typing import Any, Literal

from yolo.darknet.layer import Layer
from yolo.darknet.layers import Convolution, Dropout, Local, Pool, Upsample
from yolo.darknet.network import Network

Tensor = Any
Parameters = Mapping[str, Any]  # Arrays, tensors or variables, keyed as in Network.array_shapes.
Function = Literal["relu", "relu6", "sigmoid", "tanh", "exp", "elu", "floor", "softplus", "softmax"]
Activation = Callable[["Ops", Tensor], Tensor]


class Ops(ABC):
    @abstractmethod
    def scope(self, name: str) -> AbstractContextManager[Any]:
        """Names the ops that are made inside."""

    @abstractmethod
    def apply(self, function: Function, x: Tensor) -> Tensor:
        """Element by element, except that the softmax is over the last axis."""

    @abstractmethod
    def leaky_relu(self, x: Tensor, slope: float) -> Tensor: ...

    @abstractmethod
    def clip(self, x: Tensor, low: float, high: float) -> Tensor: ...

    @abstractmethod
    def affine(self, x: Tensor, gain: Any, bias: Any) -> Tensor:
        """x * gain + bias, for a map and vectors [channels], or for [N, K, L] and columns [K, 1]."""

    @abstractmethod
    def add_bias(self, x: Tensor, bias: Any) -> Tensor: ...

    @abstractmethod
    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        """`shape` leaves out the first axis, which takes what remains."""

    @abstractmethod
    def transpose(self, x: Tensor, axes: Sequence[int]) -> Tensor: ...

    @abstractmethod
    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor: ...

    @abstractmethod
    def slice(self, x: Tensor, axis: int, start: int, stop: int, step: int = 1) -> Tensor: ...

    @abstractmethod
    def convolve(self, layer: Convolution, x: Tensor, kernel: Any) -> Tensor: ...

    @abstractmethod
    def connect(self, x: Tensor, matrix: Any) -> Tensor:
        """A whole map to [N, 1, 1, outputs]. The matrix is [outputs, inputs], in the order channel, y, x."""

    @abstractmethod
    def pool(self, layer: Pool, x: Tensor) -> Tensor: ...

    @abstractmethod
    def average(self, x: Tensor) -> Tensor:
        """Over the whole map, to [N, 1, 1, channels]."""

    @abstractmethod
    def upsample(self, layer: Upsample, x: Tensor) -> Tensor: ...

    @abstractmethod
    def pad(self, x: Tensor, paddings: Sequence[Sequence[int]]) -> Tensor:
        """Zeros before and after each of a map's three sides."""

    def split(self, x: Tensor, sizes: Sequence[int]) -> list[Tensor]:
        """Along the last axis."""
        return [self.slice(x, len(x.shape) - 1, *ends) for ends in pairwise([0, *accumulate(sizes)])]

    def mish(self, x: Tensor) -> Tensor:
        return x * self.apply("tanh", self.apply("softplus", x))

    def local(self, layer: Local, x: Tensor, kernels: Any, bias: Any) -> Tensor:
        """Each position as a connected layer of its own."""
        x = self.pad(x, [[layer.padding] * 2, [layer.padding] * 2, [0, 0]])

        def at(row: int, column: int) -> Tensor:
            window = self.slice(x, 1, row * layer.stride, row * layer.stride + layer.size)
            window = self.slice(window, 2, column * layer.stride, column * layer.stride + layer.size)
            return self.add_bias(self.connect(window, kernels[row * layer.shape.width + column]), bias[:, row, column])

        rows, columns = map(range, layer.shape[:2])
        return self.concat([self.concat([at(row, column) for column in columns], 2) for row in rows], 1)

    # The rest differ only in training, or in a reduced precision.

    def logit_layers(self, network: Network) -> set[int]:
        """The layers whose activation is left out."""
        return set()

    def receive(self, x: Tensor, is_precise: bool) -> Tensor:
        """A layer's input. A precise layer needs float32."""
        return x

    def emit(self, layer: Layer, x: Tensor) -> Tensor:
        """A layer's output."""
        return x

    def normalise(self, x: Tensor, owner: str, parameters: Parameters, activation: Activation) -> Tensor:
        """What remains of a layer's batch norm and bias once they are folded, and then its activation."""
        gain, bias = parameters.get(f"{owner}/gain"), parameters[f"{owner}/bias"]
        return activation(self, self.add_bias(x, bias) if gain is None else self.affine(x, gain, bias))

    def dropout(self, layer: Dropout, x: Tensor) -> Tensor:
        return x


def window_paddings(layer: Convolution | Pool, x: Tensor) -> list[list[int]]:
    """The rows and the columns, before and after, that put a layer's windows where Darknet has them."""
    before, size = layer.padding // 2, layer.size
    if isinstance(layer, Convolution):
        before, size = layer.padding, (layer.size - 1) * layer.dilation + 1
    sides = zip(x.shape[1:3], layer.shape[:2], strict=True)
    return [[before, max((out - 1) * layer.stride + size - side - before, 0)] for side, out in sides]


def mish_from_sigmoid(ops: Ops, x: Tensor) -> Tensor:
    """The same function with no softplus, which is slow in ONNX Runtime and ruinous in int8."""
    rest = ops.apply("sigmoid", x * -1.0)
    square = rest * rest
    return x * ((square * -1.0 + 1.0) / (square + 1.0))
