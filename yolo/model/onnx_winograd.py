"""Wide 3x3 convolutions by the method of `winograd_tiles`, for ONNX Runtime on one core and one image at a time."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from yolo.darknet.layers import Convolution
from yolo.model.onnx_graph import OnnxGraph
from yolo.model.onnx_ops import OnnxOps, Value
from yolo.model.winograd_tiles import (
    FROM_KERNEL,
    FROM_TILE,
    FROM_WINDOW,
    TILE,
    WINDOW,
    number_windows,
    places_in_tiles,
    suits,
)

LEAST_WIDTH = 32
LEAST_FLOPS = 150_000_000  # A smaller layer gains less than the further ops cost.
LEAST_TILES = 16  # With fewer, fetching the kernels takes longer than using them.
MAX_FLOATS = 1 << 25  # Of all transformed kernels, which are four times their size. Early layers gain most for it.


class WinogradOnnxOps(OnnxOps):
    def __init__(self, graph: OnnxGraph, dtype: Any) -> None:
        super().__init__(graph, dtype)
        self._room = MAX_FLOATS

    def convolve(self, layer: Convolution, x: Value, kernel: Any) -> Value:
        (rows, columns, outputs), inputs = layer.shape, layer.input_channels
        floats = WINDOW**2 * inputs * outputs
        is_large = layer.flops >= LEAST_FLOPS and math.ceil(rows / TILE) * math.ceil(columns / TILE) >= LEAST_TILES
        if not (suits(layer, LEAST_WIDTH) and is_large and floats <= self._room):
            return super().convolve(layer, x, kernel)
        self._room -= floats

        graph, x, windows = self._graph, self.stored_as(x), number_windows(1, rows, columns)
        pixels = graph.node("Concat", graph.reshape(x.name, [-1, inputs]), self._floats(np.zeros((1, inputs))), axis=0)
        found = graph.node("Gather", pixels, graph.constant(windows, np.int32))
        found = self._mix(FROM_WINDOW, self._mix(FROM_WINDOW, found, WINDOW, WINDOW), WINDOW)
        kernels = (FROM_KERNEL @ kernel.reshape(9, -1)).reshape(-1, inputs, outputs)
        tiles = self._mix(FROM_TILE.T, self._multiply(found, kernels, windows.shape[2]), WINDOW**2)
        places = graph.constant(places_in_tiles(windows, (1, rows, columns)), np.int32)
        return replace(
            x, name=graph.node("Gather", graph.reshape(tiles, [-1, outputs]), places), shape=(-1, *layer.shape)
        )

    def _floats(self, array: np.ndarray) -> str:
        return self._graph.constant(array, np.float32)

    def _mix(self, matrix: np.ndarray, x: str, *sides: int) -> str:
        """Applies the matrix along the last of these leading sides."""
        return self._graph.node("MatMul", self._floats(matrix), self._graph.reshape(x, [*sides, -1]))

    def _multiply(self, x: str, kernels: np.ndarray, tiles: int) -> str:
        """[WINDOW², tiles, inputs] by [WINDOW², inputs, outputs], in that order but of any shape."""
        graph, (count, inputs, _) = self._graph, kernels.shape
        if tiles > inputs:
            return graph.node("MatMul", graph.reshape(x, [count, tiles, inputs]), self._floats(kernels))
        # ONNX Runtime packs a constant matrix once, but a stack of them on every run.
        parts = graph.node_with_outputs("Split", count, graph.reshape(x, [-1, inputs]))
        products = [graph.node("MatMul", part, self._floats(each)) for part, each in zip(parts, kernels, strict=True)]
        return graph.node("Concat", *products, axis=0)
