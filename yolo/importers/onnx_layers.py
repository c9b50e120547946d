"""Walking an ONNX graph, and writing a cfg section and its arrays for each op. This knows no family of detector."""

from collections.abc import Callable, Iterable, Sequence
from typing import ClassVar

import numpy as np

from yolo.darknet.cfg import Section
from yolo.darknet.layer import IMAGE, Layer, Place, Shape
from yolo.darknet.layers import BATCH_NORM_EPSILON, Pool
from yolo.darknet.network import LAYER_TYPES, MAX_LAYERS, Network, build
from yolo.darknet.weights import Arrays, require_possible
from yolo.importers.onnx_graph import Graph, Node

MIN_FILTER_LENGTH = 1e-12


class LayerWriter:
    """Tensors are named as in the graph. Kernels are float32 [y, x, channels, filters], for RGB images in 0..1."""

    def __init__(self, graph: Graph, size_wh: tuple[int, int], to_graph_input: np.ndarray) -> None:
        """`to_graph_input` is the [3, 3] matrix that takes a row of RGB in 0..1 to the pixel that the graph expects."""
        self._graph, self._to_graph_input = graph, to_graph_input
        self._image = Shape(size_wh[1], size_wh[0], 3)
        self._layers: list[Layer] = []
        self._arrays: Arrays = {}
        self._homes = {graph.input: IMAGE}  # The layer whose output each tensor is.

    def write_ancestors(self, tensors: Iterable[str]) -> None:
        """Writes the layers that compute these tensors, in the graph's order."""
        needed, nodes = set(tensors), []
        for node in reversed(self._graph.nodes.values()):
            if node.output in needed:
                nodes.append(node)
                needed.update(node.inputs[:1] if node.op == "Resize" else node.inputs)
        for node in reversed(nodes):
            if node.output in self._homes or node.op == "Slice" or self._space_to_depth_offsets(node.output):
                continue  # A convolution takes these in: the activation after it, or the slices before it.
            if node.op not in self._OPS:
                raise self._graph.error("this op is not supported", node)
            self._OPS[node.op](self, node)
            self._homes[node.output] = len(self._layers) - 1

    def finish(self, **net: object) -> tuple[Network, Arrays]:
        size = {"width": self._image.width, "height": self._image.height, "channels": 3}
        network = build(self._section("net", size | net), [layer.section for layer in self._layers])
        require_possible(self._arrays, self._graph.path, network)
        return network, {name: self._arrays[name] for name in network.array_shapes()}

    def shape_of(self, tensor: str) -> Shape:
        home = self._home(tensor)
        return self._image if home == IMAGE else self._layers[home].shape

    def add(self, name: str, **values: object) -> Layer:
        if len(self._layers) == MAX_LAYERS:
            raise self._graph.error(f"it has over {MAX_LAYERS:,} layers")
        self._layers.append(LAYER_TYPES[name].parse(Place(self._section(name, values), self._image, self._layers)))
        return self._layers[-1]

    def select(self, tensors: Sequence[str]) -> None:
        """Makes these tensors, joined along the channels, the next layer's input."""
        homes = list(map(self._home, tensors))
        if homes != [len(self._layers) - 1]:
            if IMAGE in homes:
                raise self._graph.error("only its first layer may read the image")
            self.add("route", layers=",".join(str(home - len(self._layers)) for home in homes))

    def read_convolution(self, node: Node) -> tuple[np.ndarray, np.ndarray]:
        """Its kernel and bias."""
        kernel = self._graph.constant(node, 1).astype(np.float32)
        if kernel.ndim != 4 or kernel.shape[2] != kernel.shape[3]:
            raise self._graph.error("only square kernels are supported", node)
        bias = self._graph.constant(node, 2, np.zeros(len(kernel))).astype(np.float32)
        return kernel.transpose(2, 3, 1, 0), bias

    def add_convolution(self, kernel: np.ndarray, bias: np.ndarray, normalised: bool, **values: object) -> None:
        """With `normalised`, it gets a batch norm that changes no output, so that it can be trained with one."""
        arrays = {"kernel": kernel, "bias": bias}
        if normalised:
            # Behind a batch norm, a filter's length sets only how fast it learns. All get the same.
            lengths = np.maximum(np.sqrt(np.square(kernel, dtype=np.float64).sum(axis=(0, 1, 2))), MIN_FILTER_LENGTH)
            arrays |= {"kernel": kernel / lengths, "scale": lengths, "mean": np.zeros_like(bias)}
            arrays["variance"] = np.full_like(bias, 1 - BATCH_NORM_EPSILON)
        keys = {"batch_normalize": 1 if normalised else None, "filters": kernel.shape[3], "size": kernel.shape[0]}
        layer = self.add("convolutional", **keys, **values)
        if layer.array_shapes() != {role: array.shape for role, array in arrays.items()}:
            raise self._graph.error(f"the weights of layer {layer.index} do not fit its input")
        self._arrays |= {f"{layer.name}/{role}": np.ascontiguousarray(x, np.float32) for role, x in arrays.items()}

    def _section(self, name: str, values: dict[str, object]) -> Section:
        return Section(name, self._graph.path, 0).with_values(values)

    def _home(self, tensor: str) -> int:
        if tensor not in self._homes:
            raise self._graph.error(f"{tensor!r} is used in a way that no Darknet layer can express")
        return self._homes[tensor]

    def _uniform(self, node: Node, key: str, default: int) -> int:
        """An attribute that has one value for all axes."""
        values = set(np.ravel(node.attributes.get(key, default)).tolist())
        if len(values) != 1 or node.attributes.get("auto_pad", b"NOTSET") != b"NOTSET":
            raise self._graph.error(f"its {key} should be explicit, and the same on all sides", node)
        return values.pop()

    def _convolution(self, node: Node) -> None:
        (kernel, bias), source = self.read_convolution(node), node.inputs[0]
        stride, padding = self._uniform(node, "strides", 1), self._uniform(node, "pads", 0)
        groups = self._uniform(node, "group", 1)
        if self._uniform(node, "dilations", 1) != 1:
            raise self._graph.error("dilation is not supported", node)
        offsets = self._space_to_depth_offsets(source)
        if (offsets or source == self._graph.input) and (groups, kernel.shape[2]) != (1, 3 * max(len(offsets), 1)):
            raise self._graph.error("its kernel does not fit an image of three channels", node)
        if offsets:
            # Space-to-depth and a convolution are one convolution of twice the size, stride and padding.
            whole = np.zeros((2 * len(kernel), 2 * len(kernel), 3, len(bias)), np.float32)
            for (row, column), part in zip(offsets, np.split(kernel, 4, axis=2), strict=True):
                whole[row::2, column::2] += part
            kernel, source, stride, padding = whole, self._graph.input, 2 * stride, 2 * padding
        if source == self._graph.input:
            kernel = np.einsum("cd,yxdf->yxcf", self._to_graph_input, kernel)
        self.select([source])
        activation, output = self._activation_after(node.output)
        values: dict[str, object] = {"stride": stride, "groups": groups if groups > 1 else None}
        values |= {"pad": 1} if padding == len(kernel) // 2 else {"padding": padding}
        self.add_convolution(kernel, bias, normalised=True, **values, activation=activation)
        self._homes |= dict.fromkeys(output, len(self._layers) - 1)

    def _activation_after(self, tensor: str) -> tuple[str, list[str]]:
        """The activation that alone reads a tensor, and the tensors that its nodes make."""
        readers = self._graph.readers[tensor]
        ops, outputs = [node.op for node in readers], [node.output for node in readers]
        if ops == ["Sigmoid", "Mul"] and self._graph.readers[outputs[0]] == readers[1:]:
            return "swish", outputs
        if ops == ["Relu"]:
            return "relu", outputs
        if ops == ["LeakyRelu"] and np.isclose(readers[0].attributes.get("alpha", 0.01), 0.1):
            return "leaky", outputs
        return "linear", []

    def _space_to_depth_offsets(self, tensor: str) -> list[tuple[int, int]]:
        """If the tensor joins four slices of every other row and column of the image: where each begins."""
        graph, node = self._graph, self._graph.nodes.get(tensor)
        if not (node and node.op == "Concat" and len(node.inputs) == 4 and node.attributes.get("axis") == 1):
            return []
        offsets = []
        for name in node.inputs:
            starts: dict[int, int] = {}
            while (cut := graph.nodes.get(name)) and cut.op == "Slice":
                columns = (graph.constant(cut, place, [1]).ravel().tolist() for place in range(1, 5))
                for start, end, axis, step in zip(*columns, strict=False):
                    if start not in (0, 1) or end < max(self._image) or step != 2 or axis % 4 in starts:
                        return []
                    starts[axis % 4] = start
                name = cut.inputs[0]
            if name != graph.input or starts.keys() != {2, 3}:
                return []
            offsets.append((starts[2], starts[3]))
        return offsets

    def _concat(self, node: Node) -> None:
        if node.attributes.get("axis") not in (1, -3) or len(node.inputs) < 2:
            raise self._graph.error("only channels can be joined", node)
        self.select(node.inputs)

    def _add(self, node: Node) -> None:
        if len(node.inputs) != 2 or len(set(map(self.shape_of, node.inputs))) > 1:
            raise self._graph.error("only two maps of one shape can be added", node)
        earlier, later = sorted(node.inputs, key=self._home)
        self.select([later])
        self.add("shortcut", **{"from": self._home(earlier) - len(self._layers)}, activation="linear")

    def _max_pool(self, node: Node) -> None:
        size, stride = self._uniform(node, "kernel_shape", 1), self._uniform(node, "strides", 1)
        if (stride, 2 * self._uniform(node, "pads", 0), self._uniform(node, "dilations", 1)) != (1, size - 1, 1):
            raise self._graph.error("only a pool that keeps its input's size is supported", node)
        # A small pool of the previous, smaller pool gives the same maxima several times faster.
        previous = self._layers[-1] if self._layers else None
        siblings = [other.output for other in self._graph.readers[node.inputs[0]] if other.op == "MaxPool"]
        if isinstance(previous, Pool) and (reach := self._pool_size_at(siblings, previous.index)) and reach < size:
            size -= reach - 1
        else:
            self.select(node.inputs[:1])
        self.add("maxpool", size=size, stride=1)

    def _pool_size_at(self, pools: Sequence[str], index: int) -> int:
        """The size in the graph of the one of these pools that is layer `index`, or 0."""
        found = (self._graph.nodes[name] for name in pools if self._homes.get(name) == index)
        return next((self._uniform(node, "kernel_shape", 1) for node in found), 0)

    def _resize(self, node: Node) -> None:
        scales = self._graph.constant(node, 2).tolist()
        rounding = (node.attributes.get(key) for key in ("mode", "coordinate_transformation_mode", "nearest_mode"))
        if scales != [1, 1, 2, 2] or list(rounding) != [b"nearest", b"asymmetric", b"floor"]:
            raise self._graph.error("only doubling by nearest neighbours is supported", node)
        self.select(node.inputs[:1])
        self.add("upsample", stride=2)

    _OPS: ClassVar[dict[str, Callable[[LayerWriter, Node], None]]] = {
        "Conv": _convolution,
        "Concat": _concat,
        "Add": _add,
        "MaxPool": _max_pool,
        "Resize": _resize,
    }
