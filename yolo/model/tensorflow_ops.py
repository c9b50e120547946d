"""The ops in TensorFlow, on variables, tensors or arrays."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import tensorflow as tf

from yolo.darknet.layers import Convolution, Local, Pool, Upsample
from yolo.model.ops import Function, Ops, Tensor, window_paddings


class TensorFlowOps(Ops):
    def weight(self, value: Any, x: Tensor) -> Tensor:
        """A parameter, ready to be combined with x."""
        return tf.cast(value, x.dtype)

    def scope(self, name: str) -> AbstractContextManager[Any]:
        return tf.name_scope(name)

    def apply(self, function: Function, x: Tensor) -> Tensor:
        return getattr(tf if function in ("exp", "floor") else tf.nn, function)(x)

    def leaky_relu(self, x: Tensor, slope: float) -> Tensor:
        return tf.nn.leaky_relu(x, slope)

    def clip(self, x: Tensor, low: float, high: float) -> Tensor:
        return tf.clip_by_value(x, low, high)

    def affine(self, x: Tensor, gain: Any, bias: Any) -> Tensor:
        return x * self.weight(gain, x) + self.weight(bias, x)

    def add_bias(self, x: Tensor, bias: Any) -> Tensor:
        return tf.nn.bias_add(x, self.weight(bias, x))

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return tf.reshape(x, [-1, *shape])

    def transpose(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return tf.transpose(x, axes)

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return tf.concat(parts, axis) if parts[1:] else parts[0]

    def slice(self, x: Tensor, axis: int, start: int, stop: int, step: int = 1) -> Tensor:
        return x[tuple(slice(start, stop, step) if each == axis else slice(None) for each in range(len(x.shape)))]

    def split(self, x: Tensor, sizes: Sequence[int]) -> list[Tensor]:
        return tf.split(x, sizes, axis=-1)

    def pad(self, x: Tensor, paddings: Sequence[Sequence[int]]) -> Tensor:
        return tf.pad(x, [[0, 0], *paddings])

    def pad_below_all(self, x: Tensor, paddings: Sequence[Sequence[int]]) -> Tensor:
        """Rows and columns that change no maximum."""
        return tf.pad(x, [[0, 0], *paddings, [0, 0]], constant_values=float(x.dtype.min))

    def convolve(self, layer: Convolution, x: Tensor, kernel: Any) -> Tensor:
        paddings = window_paddings(layer, x)
        if layer.dilation > 1:
            # This is a plain convolution over each interleaved sub-grid, and only that has a gradient on a CPU.
            rate, crops = [layer.dilation] * 2, [[0, -side % layer.dilation] for side in x.shape[1:3]]
            x = tf.space_to_batch(x, rate, [[layer.padding, layer.padding + spare] for _, spare in crops])
            return tf.batch_to_space(self.slide(layer, x, kernel, "VALID"), rate, crops)
        # An op's explicit padding would leave oneDNN, which is also ten times slower on SAME past the input's size.
        mode = _padding_mode(layer, x, paddings)
        if mode is None or (mode == "SAME" and min(x.shape[1:3]) < layer.size):
            x, mode = self.pad(x, [*paddings, [0, 0]]), "VALID"
        return self.slide(layer, x, kernel, mode)

    def slide(self, layer: Convolution, x: Tensor, kernel: Any, mode: str) -> Tensor:
        """The convolution itself."""
        kernel, strides = self.weight(kernel, x), [1, layer.stride, layer.stride, 1]
        if layer.groups == 1:
            return tf.nn.conv2d(x, kernel, strides, mode)
        if layer.groups == layer.input_channels:
            kernel = tf.reshape(kernel, [layer.size, layer.size, layer.groups, -1])
            return tf.nn.depthwise_conv2d(x, kernel, strides, mode)
        # A grouped Conv2D has no gradient on most CPUs.
        parts = zip(tf.split(x, layer.groups, axis=3), tf.split(kernel, layer.groups, axis=3), strict=True)
        return tf.concat([tf.nn.conv2d(part, weights, strides, mode) for part, weights in parts], axis=3)

    def connect(self, x: Tensor, matrix: Any) -> Tensor:
        flat = self.reshape(tf.transpose(x, [0, 3, 1, 2]), [matrix.shape[1]])
        return self.reshape(tf.matmul(flat, self.weight(matrix, x), transpose_b=True), [1, 1, matrix.shape[0]])

    def local(self, layer: Local, x: Tensor, kernels: Any, bias: Any) -> Tensor:
        """All positions at once, since each slice of a variable would have a gradient as large as the whole."""
        positions = layer.shape.height * layer.shape.width
        x = self.pad(x, [[layer.padding] * 2, [layer.padding] * 2, [0, 0]])
        patches = tf.image.extract_patches(
            x, [1, layer.size, layer.size, 1], [1, layer.stride, layer.stride, 1], [1] * 4, "VALID"
        )
        # To [positions, N, entries], with the entries in the kernels' order.
        patches = tf.transpose(tf.reshape(patches, [-1, positions, layer.size**2, layer.input_channels]), [1, 0, 3, 2])
        x = tf.matmul(tf.reshape(patches, [positions, -1, layer.fan_in]), self.weight(kernels, x), transpose_b=True)
        return self.reshape(tf.transpose(x, [1, 0, 2]), layer.shape) + tf.transpose(self.weight(bias, x), [1, 2, 0])

    def pool(self, layer: Pool, x: Tensor) -> Tensor:
        paddings, pool = window_paddings(layer, x), tf.nn.avg_pool2d if layer.is_average else tf.nn.max_pool2d
        if mode := _padding_mode(layer, x, paddings):
            return pool(x, layer.size, layer.stride, mode)
        if not layer.is_average:
            return pool(self.pad_below_all(x, paddings), layer.size, layer.stride, "VALID")
        total, count = (self.pad(part, [*paddings, [0, 0]]) for part in (x, self.clip(x, 1.0, 1.0)))
        return pool(total, layer.size, layer.stride, "VALID") / pool(count, layer.size, layer.stride, "VALID")

    def average(self, x: Tensor) -> Tensor:
        return tf.reduce_mean(x, axis=[1, 2], keepdims=True)

    def upsample(self, layer: Upsample, x: Tensor) -> Tensor:
        return tf.raw_ops.ResizeNearestNeighbor(images=x, size=layer.shape[:2])


TENSORFLOW = TensorFlowOps()


def _padding_mode(layer: Convolution | Pool, x: Tensor, paddings: list[list[int]]) -> str | None:
    """The op's own padding that agrees with Darknet's, if one does."""
    if not any(map(any, paddings)):
        return "VALID"
    for side, out, (before, _) in zip(x.shape[1:3], layer.shape[:2], paddings, strict=True):
        if out != -(-side // layer.stride) or before != max((out - 1) * layer.stride + layer.size - side, 0) // 2:
            return None
    return "SAME"
