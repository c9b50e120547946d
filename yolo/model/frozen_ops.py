"""The ops of a graph of constants, spelt so that OpenCV 4, LiteRT and Core ML read it as TensorFlow does."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from yolo.darknet.layers import Convolution
from yolo.model.ops import Ops, Tensor
from yolo.model.tensorflow_ops import TensorFlowOps


class FrozenOps(TensorFlowOps):
    """For one graph. Its parameters are arrays, since OpenCV cannot compute with a constant."""

    split = Ops.split  # OpenCV has no SplitV.
    local = Ops.local

    def __init__(self) -> None:
        self._kernels: dict[str, tf.Tensor] = {}  # By owner, so that a shared one is stored once.

    def slide(self, layer: Convolution, x: Tensor, kernel: Any, mode: str) -> Tensor:
        is_depthwise = 1 < layer.groups == layer.input_channels
        if layer.owner not in self._kernels:
            shape = (layer.size, layer.size, layer.groups, -1) if is_depthwise else kernel.shape
            self._kernels[layer.owner] = tf.constant(kernel.reshape(shape), name="kernel")
        convolve = tf.nn.depthwise_conv2d if is_depthwise else tf.nn.conv2d
        return convolve(x, self._kernels[layer.owner], [1, layer.stride, layer.stride, 1], mode)

    def connect(self, x: Tensor, matrix: Any) -> Tensor:
        """As a convolution, since OpenCV cannot turn a flat result back into a map."""
        kernel = matrix.reshape(-1, x.shape[3], x.shape[1], x.shape[2]).transpose(2, 3, 1, 0)
        return tf.nn.conv2d(x, tf.constant(kernel, name="kernel"), 1, "VALID")

    def add_bias(self, x: Tensor, bias: Any) -> Tensor:
        # OpenCV adds a vector along the batch, unless it can fuse it with the op before.
        if x.op.type in ("Conv2D", "DepthwiseConv2dNative"):
            return super().add_bias(x, bias)
        return self.affine(x, np.ones_like(bias), bias)

    def pad_below_all(self, x: Tensor, paddings: Sequence[Sequence[int]]) -> Tensor:
        """OpenCV pads with zeros only, so the edges are repeated."""
        for axis, (before, after) in enumerate(paddings, 1):
            edges = [self.slice(x, axis, at, at + 1) for at in [0] * before + [x.shape[axis] - 1] * after]
            x = self.concat([*edges[:before], x, *edges[before:]], axis)
        return x
