"""A convolution whose kernel's gradient is a matrix product over its windows, up to twice as fast as oneDNN's."""

import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from yolo.darknet.layers import Convolution
from yolo.model.gradients import in_own_scope

LEAST_CHANNELS = 16  # Fewer make too short a run of memory to gather quickly.


def is_faster(layer: Convolution, x: tf.Tensor, mode: str) -> bool:
    is_plain = mode == "VALID" and layer.groups == 1 and layer.size <= 3
    return is_plain and x.shape[3] >= LEAST_CHANNELS and x.dtype == tf.float32 and x.shape.is_fully_defined()


def convolve(x: tf.Tensor, kernel: tf.Tensor, stride: int) -> tf.Tensor:
    """As `tf.nn.conv2d` with VALID padding."""
    strides = [1, stride, stride, 1]

    @tf.custom_gradient
    def convolve_with_gradient(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable[..., tuple]]:
        @in_own_scope
        def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            with tf.control_dependencies([upstream]):  # Or the windows would be held from the forward pass on.
                windows = _windows(x, kernel.shape[0], stride)
            of_kernel = tf.matmul(windows, tf.reshape(upstream, [-1, kernel.shape[3]]), transpose_a=True)
            of_input = tf.raw_ops.Conv2DBackpropInput(
                input_sizes=x.shape, filter=kernel, out_backprop=upstream, strides=strides, padding="VALID"
            )
            return of_input, tf.reshape(of_kernel, kernel.shape)

        return tf.nn.conv2d(x, kernel, strides, "VALID"), gradients

    return convolve_with_gradient(x, kernel)


def _windows(x: tf.Tensor, size: int, stride: int) -> tf.Tensor:
    """[N * output rows * output columns, size² * channels]"""
    pixels = tf.reshape(x, [-1, x.shape[3]])
    if size == stride == 1:
        return pixels
    numbers = np.arange(math.prod(x.shape[:3]), dtype=np.int32).reshape(x.shape[:3])
    windows = np.lib.stride_tricks.sliding_window_view(numbers, (1, size, size))[:, ::stride, ::stride]
    return tf.reshape(tf.gather(pixels, windows.ravel()), [-1, size * size * x.shape[3]])
