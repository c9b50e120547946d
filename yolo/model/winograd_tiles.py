"""The tables of Winograd's F(4x4, 3x3), a 3x3 convolution with a quarter of the multiplications. NumPy only.

Each 6x6 window becomes 36 numbers a channel, and so does each kernel. The convolution is then 36 matrix products, whose
results turn back into the window's middle 4x4 pixels, its tile. Neither oneDNN nor ONNX Runtime has this on x86.
"""

import math

import numpy as np

from yolo.darknet.layers import Convolution

TILE, WINDOW = 4, 6
POINTS = (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)  # And infinity. They round less than the usual 0, ±1 and ±2.


def _evaluation(terms: int) -> np.ndarray:
    """[WINDOW, terms]: from a polynomial's coefficients to its values at the points."""
    return np.vstack([np.vander(POINTS, terms, increasing=True), np.eye(terms)[-1]])


FROM_WINDOW = np.linalg.inv(_evaluation(WINDOW)).T.astype(np.float32)  # Along one axis.
FROM_KERNEL, FROM_TILE = (np.kron(_evaluation(side), _evaluation(side)).astype(np.float32) for side in (3, TILE))


def suits(layer: Convolution, least_width: int) -> bool:
    """The width is the multiplications for each number that is transformed. If it is low, that eats the gain."""
    window = layer.size, layer.stride, layer.padding, layer.dilation, layer.groups
    inputs, outputs = layer.input_channels, layer.shape.channels
    return window == (3, 1, 1, 1, 1) and inputs * outputs >= least_width * (inputs + outputs)


def number_windows(images: int, rows: int, columns: int) -> np.ndarray:
    """int32 [WINDOW, WINDOW, tiles]: pixels by their numbers, where the one after the last is the padding.

    The tiles hold each real pixel once. The maps lie side by side on one sheet, with padding between, so that a tile
    can span the ends of two.
    """
    zero = images * rows * columns
    down = max(count for count in range(1, math.isqrt(images) + 1) if images % count == 0)
    maps = np.arange(zero, dtype=np.int32).reshape(down, -1, rows, columns)
    gaps = [(0, 1 if side % TILE else TILE) for side in (rows, columns)]
    maps = np.pad(maps, [(0, 0), (0, 0), *gaps], constant_values=zero)
    sheet = np.pad(maps.swapaxes(1, 2).reshape(down * maps.shape[2], -1), (1, TILE), constant_values=zero)
    windows = np.lib.stride_tricks.sliding_window_view(sheet, (WINDOW, WINDOW))[::TILE, ::TILE]
    return np.moveaxis(windows[(windows[:, :, 1:-1, 1:-1] < zero).any(axis=(2, 3))], 0, 2)


def places_in_tiles(windows: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """int32 [images, rows, columns]: where each pixel lies among the tiles, [TILE, TILE, tiles], flattened."""
    return np.argsort(windows[1:-1, 1:-1], axis=None)[: math.prod(shape)].reshape(shape).astype(np.int32)
