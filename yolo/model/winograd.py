"""3x3 convolutions and their gradients in a CPU's training step, by the method of `winograd_tiles`."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from yolo.darknet.layers import Convolution
from yolo.model.gradients import in_own_scope
from yolo.model.winograd_tiles import (
    FROM_KERNEL,
    FROM_TILE,
    FROM_WINDOW,
    WINDOW,
    number_windows,
    places_in_tiles,
    suits,
)

LEAST_WIDTH = 16


def is_faster(layer: Convolution, x: tf.Tensor) -> bool:
    return suits(layer, LEAST_WIDTH) and x.dtype == tf.float32 and x.shape.is_fully_defined()


def convolve(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """As `tf.nn.conv2d` with stride 1 and SAME padding."""
    windows = number_windows(*x.shape[:3])

    @tf.custom_gradient
    def convolve_with_gradient(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable[..., tuple]]:
        pixels, kernels = _pixels(x), _mix(FROM_KERNEL, kernel)

        @in_own_scope
        def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            # The input's gradient is a convolution with the mirrored kernel. Mirroring the windows does as well.
            mirrored = windows[::-1, ::-1]
            transformed = _transform(_pixels(upstream), mirrored)
            with tf.control_dependencies([transformed]):  # Or this would be held from the forward pass on.
                tiles = _mix(FROM_TILE, tf.gather(pixels, mirrored[1:-1, 1:-1]))
            return (
                _to_maps(tf.matmul(transformed, kernels, transpose_b=True), mirrored, x.shape),
                tf.reshape(_mix(FROM_KERNEL.T, tf.matmul(tiles, transformed, transpose_a=True)), kernel.shape),
            )

        return _to_maps(tf.matmul(_transform(pixels, windows), kernels), windows, x.shape), gradients

    return convolve_with_gradient(x, kernel)


def _pixels(maps: tf.Tensor) -> tf.Tensor:
    """[N * rows * columns + 1, channels]. The last is zero, for the padding."""
    return tf.pad(tf.reshape(maps, [-1, maps.shape[3]]), [[0, 1], [0, 0]])


def _mix(matrix: np.ndarray, x: tf.Tensor) -> tf.Tensor:
    """Applies the matrix over all but the last two axes."""
    return tf.reshape(tf.matmul(matrix, tf.reshape(x, [matrix.shape[1], -1])), [len(matrix), *x.shape[-2:]])


def _transform(pixels: tf.Tensor, windows: np.ndarray) -> tf.Tensor:
    """[WINDOW², tiles, channels]"""
    x = tf.matmul(FROM_WINDOW, tf.reshape(tf.gather(pixels, windows), [WINDOW, WINDOW, -1]))
    x = tf.matmul(FROM_WINDOW, tf.reshape(x, [WINDOW, -1]))
    return tf.reshape(x, [WINDOW**2, windows.shape[2], pixels.shape[1]])


def _to_maps(products: tf.Tensor, windows: np.ndarray, shape: tf.TensorShape) -> tf.Tensor:
    """From [WINDOW², tiles, channels] to [N, rows, columns, channels], with the first three sides of `shape`."""
    places = places_in_tiles(windows, tuple(shape[:3]))
    return tf.gather(tf.reshape(_mix(FROM_TILE.T, products), [-1, products.shape[2]]), places)
