"""YOLOX of any width and depth, from an ONNX file whose output is not decoded, as a valid Darknet network."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from yolo.darknet.network import Network
from yolo.darknet.weights import Arrays
from yolo.importers.onnx_graph import Graph, Node
from yolo.importers.onnx_layers import LayerWriter

TO_BGR_BYTES = np.eye(3, dtype=np.float32)[::-1] * 255
DEFAULT_SIDE = 416  # For a file with a dynamic input.
ANCHOR_CELLS = 4
# YOLOX's centres are linear, and [yolo]'s go through a sigmoid. So wide a sigmoid is straight to within 0.001 of a cell
# for three cells each way.
SCALE_X_Y = 256


class _Level(NamedTuple):
    """The three 1x1 convolutions that end one level."""

    box: Node
    objectness: Node
    classes: Node


def import_yolox(path: Path) -> tuple[Network, Arrays]:
    graph = Graph(path)
    if len(graph.input_shape) != 4 or graph.input_shape[1] != 3:
        raise graph.error(f"its input is {graph.input_shape}, not [N, 3, height, width]")
    height, width = (side or DEFAULT_SIDE for side in graph.input_shape[2:])
    levels, writer = _find_levels(graph), LayerWriter(graph, (width, height), TO_BGR_BYTES)
    writer.write_ancestors(node.inputs[0] for level in levels for node in level)
    strides = [round(width / writer.shape_of(level.box.inputs[0]).width) for level in levels]
    anchors = ",".join(str(ANCHOR_CELLS * stride) for stride in strides for _ in "wh")
    for number, level in enumerate(levels):
        classes = _write_predictor(graph, writer, level)
        writer.add("yolo", mask=number, anchors=anchors, num=len(levels), classes=classes, scale_x_y=SCALE_X_Y)
    return writer.finish(letter_box=1)


def _find_levels(graph: Graph) -> list[_Level]:
    """Back from the output, [N, cells, 5 + classes]."""
    last = graph.nodes.get(graph.output)
    if not last or last.op != "Transpose" or list(last.attributes.get("perm", ())) != [0, 2, 1]:
        raise graph.error("this is not a YOLOX model with raw outputs")
    levels = []
    for flat in graph.producer(last.inputs[0], "Concat").inputs:
        joined = graph.producer(graph.producer(flat, "Reshape").inputs[0], "Concat")
        if len(joined.inputs) != 3:
            raise graph.error("it should join boxes, objectness and classes", joined)
        logits = [joined.inputs[0], *(graph.producer(name, "Sigmoid").inputs[0] for name in joined.inputs[1:])]
        levels.append(_Level(*(graph.producer(name, "Conv") for name in logits)))
    return levels


def _write_predictor(graph: Graph, writer: LayerWriter, level: _Level) -> int:
    """Writes the three as one block-sparse convolution on their joined inputs. Returns the number of classes."""
    sources = list(dict.fromkeys(node.inputs[0] for node in level))
    widths = [writer.shape_of(source).channels for source in sources]
    kernels, biases = [], []
    for node, filters in zip(level, (4, 1, None), strict=True):
        (kernel, bias), place = writer.read_convolution(node), sources.index(node.inputs[0])
        if kernel.shape != (1, 1, widths[place], filters or len(bias)):
            raise graph.error("this is not the shape of a YOLOX predictor", node)
        kernels.append(np.pad(kernel, [(0, 0), (0, 0), (sum(widths[:place]), sum(widths[place + 1 :])), (0, 0)]))
        biases.append(bias)
    kernel, bias = np.concatenate(kernels, axis=3), np.concatenate(biases)
    # Near its middle, [yolo]'s offset is 1/2 + scale_x_y * z / 4.
    kernel[..., :2] *= 4 / SCALE_X_Y
    bias[:2] = (bias[:2] - 0.5) * 4 / SCALE_X_Y
    bias[2:4] -= math.log(ANCHOR_CELLS)
    writer.select(sources)
    writer.add_convolution(kernel, bias, normalised=False, stride=1, pad=1, activation="linear")
    return len(biases[2])
