"""3x3 convolutions and their gradients by Winograd's F(4x4, 3x3), which needs a quarter of the multiplications.

Each 6x6 window becomes 36 numbers a channel, and so does each kernel. The convolution is then 36 matrix products, whose
results turn back into the window's middle 4x4 pixels. oneDNN has no such kernel for x86 processors.
"""

import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from yolo.darknet.layers import Convolution
from yolo.model.gradients import in_own_scope

TILE, WINDOW = 4, 6
POINTS = (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)  # And infinity. They round less than the usual 0, ±1 and ±2.
LEAST_WIDTH = 16  # Multiplications for each number that is transformed. Below this, the transforms eat the gain.


def _evaluation(terms: int) -> np.ndarray:
    """[WINDOW, terms]: from a polynomial's coefficients to its values at the points."""
    return np.vstack([np.vander(POINTS, terms, increasing=True), np.eye(terms)[-1]])


_FROM_WINDOW = np.linalg.inv(_evaluation(WINDOW)).T.astype(np.float32)  # Along one axis.
_FROM_KERNEL, _FROM_TILE = (np.kron(_evaluation(side), _evaluation(side)).astype(np.float32) for side in (3, TILE))


def is_faster(layer: Convolution, x: tf.Tensor) -> bool:
    window = layer.size, layer.stride, layer.padding, layer.dilation, layer.groups
    inputs, outputs = layer.input_channels, layer.shape.channels
    is_wide = inputs * outputs >= LEAST_WIDTH * (inputs + outputs)
    return window == (3, 1, 1, 1, 1) and is_wide and x.dtype == tf.float32 and x.shape.is_fully_defined()


def convolve(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """As `tf.nn.conv2d` with stride 1 and SAME padding."""
    windows = _windows(*x.shape[:3])

    @tf.custom_gradient
    def convolve_with_gradient(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable[..., tuple]]:
        pixels, kernels = _pixels(x), _mix(_FROM_KERNEL, kernel)

        @in_own_scope
        def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            # The input's gradient is a convolution with the mirrored kernel. Mirroring the windows does as well.
            mirrored = windows[::-1, ::-1]
            transformed = _transform(_pixels(upstream), mirrored)
            with tf.control_dependencies([transformed]):  # Or this would be held from the forward pass on.
                tiles = _mix(_FROM_TILE, tf.gather(pixels, mirrored[1:-1, 1:-1]))
            return (
                _to_maps(tf.matmul(transformed, kernels, transpose_b=True), mirrored, x.shape),
                tf.reshape(_mix(_FROM_KERNEL.T, tf.matmul(tiles, transformed, transpose_a=True)), kernel.shape),
            )

        return _to_maps(tf.matmul(_transform(pixels, windows), kernels), windows, x.shape), gradients

    return convolve_with_gradient(x, kernel)


def _windows(pictures: int, rows: int, columns: int) -> np.ndarray:
    """int32 [WINDOW, WINDOW, tiles]: numbers of `_pixels`. The windows' middles hold each real pixel once.

    The maps lie side by side on one sheet, with zeros between, so that a tile can span the ends of two.
    """
    zero = pictures * rows * columns
    down = max(count for count in range(1, math.isqrt(pictures) + 1) if pictures % count == 0)
    maps = np.arange(zero, dtype=np.int32).reshape(down, -1, rows, columns)
    gaps = [(0, 1 if side % TILE else TILE) for side in (rows, columns)]
    maps = np.pad(maps, [(0, 0), (0, 0), *gaps], constant_values=zero)
    sheet = np.pad(maps.swapaxes(1, 2).reshape(down * maps.shape[2], -1), (1, TILE), constant_values=zero)
    windows = np.lib.stride_tricks.sliding_window_view(sheet, (WINDOW, WINDOW))[::TILE, ::TILE]
    return np.moveaxis(windows[(windows[:, :, 1:-1, 1:-1] < zero).any(axis=(2, 3))], 0, 2)


def _pixels(maps: tf.Tensor) -> tf.Tensor:
    """[N * rows * columns + 1, channels]. The last is zero, for the padding."""
    return tf.pad(tf.reshape(maps, [-1, maps.shape[3]]), [[0, 1], [0, 0]])


def _mix(matrix: np.ndarray, x: tf.Tensor) -> tf.Tensor:
    """Applies the matrix over all but the last two axes."""
    return tf.reshape(tf.matmul(matrix, tf.reshape(x, [matrix.shape[1], -1])), [len(matrix), *x.shape[-2:]])


def _transform(pixels: tf.Tensor, windows: np.ndarray) -> tf.Tensor:
    """[WINDOW², tiles, channels]"""
    x = tf.matmul(_FROM_WINDOW, tf.reshape(tf.gather(pixels, windows), [WINDOW, WINDOW, -1]))
    x = tf.matmul(_FROM_WINDOW, tf.reshape(x, [WINDOW, -1]))
    return tf.reshape(x, [WINDOW**2, windows.shape[2], pixels.shape[1]])


def _to_maps(products: tf.Tensor, windows: np.ndarray, shape: tf.TensorShape) -> tf.Tensor:
    """From [WINDOW², tiles, channels] to [N, rows, columns, channels], with the first three sides of `shape`."""
    places = np.argsort(windows[1:-1, 1:-1], axis=None)[: math.prod(shape[:3])].reshape(shape[:3])
    return tf.gather(tf.reshape(_mix(_FROM_TILE.T, products), [-1, products.shape[2]]), places.astype(np.int32))
