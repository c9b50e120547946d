"""The nodes and constants of an ONNX file. The default start is one, so reading it must not need the `onnx` extra."""

import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from yolo.support.errors import YoloError
from yolo.support.files import require_file
from yolo.support.protos import message_class

MAX_BYTES = 1 << 30

# The fields of onnx.proto that are read here, with their numbers there. A name that starts with * is a list.
_MESSAGES = {
    "Model": {"graph": (7, "Graph")},
    "Graph": {"*node": (1, "Node"), "*initializer": (5, "Tensor"), "*input": (11, "Value"), "*output": (12, "Value")},
    "Node": {"*input": (1, "string"), "*output": (2, "string"), "op": (4, "string"), "*attribute": (5, "Attribute")},
    "Attribute": {"name": (1, "string"), "f": (2, "float"), "i": (3, "int64"), "s": (4, "bytes"), "t": (5, "Tensor")}
    | {"*ints": (8, "int64")},
    "Tensor": {"*dims": (1, "int64"), "type": (2, "int32"), "*floats": (4, "float"), "*ints": (7, "int64")}
    | {"name": (8, "string"), "raw": (9, "bytes")},
    "Value": {"name": (1, "string"), "type": (2, "Type")},
    "Type": {"tensor": (1, "TensorType")},
    "TensorType": {"shape": (2, "Shape")},
    "Shape": {"*dim": (1, "Dimension")},
    "Dimension": {"value": (1, "int64")},
}
# The attributes that are read, and their fields. Going by name, a damaged file cannot give one another type.
_ATTRIBUTE_FIELDS = {
    **dict.fromkeys(("axis", "group"), "i"),
    **dict.fromkeys(("dilations", "kernel_shape", "pads", "perm", "strides"), "ints"),
    **dict.fromkeys(("auto_pad", "coordinate_transformation_mode", "mode", "nearest_mode"), "s"),
    "alpha": "f",
    "value": "t",
}
_DTYPES = {1: "<f4", 6: "<i4", 7: "<i8", 10: "<f2", 11: "<f8"}


@dataclass(frozen=True, eq=False)
class Node:
    op: str
    inputs: list[str]
    output: str  # The first, which also names the node in messages.
    attributes: dict[str, Any]


class Graph:
    """Nodes that compute only a constant, and Identity nodes, are resolved and left out."""

    def __init__(self, path: Path) -> None:
        self.path, graph = path, _parse(path)
        self.constants = {tensor.name: self._array(tensor) for tensor in graph.initializer}
        inputs = [value for value in graph.input if value.name not in self.constants]
        if len(inputs) != 1 or len(graph.output) != 1:
            raise self.error(f"it has {len(inputs)} inputs and {len(graph.output)} outputs, not one of each")
        self.input = inputs[0].name
        self.input_shape = [dim.value for dim in inputs[0].type.tensor.shape.dim]  # A dynamic side is 0.
        self.nodes: dict[str, Node] = {}  # By output, in an order in which they can run.
        self.readers: dict[str, list[Node]] = defaultdict(list)
        aliases: dict[str, str] = {}
        for stored in graph.node:
            known = (each for each in stored.attribute if each.name in _ATTRIBUTE_FIELDS)
            attributes = {each.name: getattr(each, _ATTRIBUTE_FIELDS[each.name]) for each in known}
            node = Node(stored.op, [aliases.get(x, x) for x in stored.input], [*stored.output, ""][0], attributes)
            if node.op == "Identity" and node.inputs:
                aliases[node.output] = node.inputs[0]
            elif node.op == "Constant" and "value" in attributes:
                self.constants[node.output] = self._array(attributes["value"])
            elif node.op == "Unsqueeze" and node.inputs and node.inputs[0] in self.constants:
                self.constants[node.output] = np.atleast_1d(self.constants[node.inputs[0]])
            else:
                self.nodes[node.output] = node
                for name in node.inputs:
                    self.readers[name].append(node)
        self.output = aliases.get(graph.output[0].name, graph.output[0].name)

    def error(self, fault: str, node: Node | None = None) -> YoloError:
        where = f"the {node.op} node that makes {node.output!r}: " if node else ""
        return YoloError(f"{self.path}: {where}{fault}. Use the ONNX file as its publisher released it.")

    def producer(self, name: str, op: str) -> Node:
        node = self.nodes.get(name)
        if not node or node.op != op:
            raise self.error(f"a {op} node should make {name!r}")
        return node

    def constant(self, node: Node, place: int, default: Any = None) -> np.ndarray:
        """The node's input at this place. Given a default, it may be absent."""
        name = node.inputs[place] if place < len(node.inputs) else ""
        if name in self.constants:
            return self.constants[name]
        if name or default is None:
            raise self.error(f"input {place} should be a constant", node)
        return np.asarray(default)

    def _array(self, tensor: Any) -> np.ndarray:
        if tensor.type not in _DTYPES:
            raise self.error(f"{tensor.name!r} is quantised, or has another type that is not supported")
        dtype = np.dtype(_DTYPES[tensor.type])
        data = tensor.raw or np.array(tensor.floats or tensor.ints, dtype).tobytes()
        if len(data) != math.prod(tensor.dims) * dtype.itemsize or min(tensor.dims, default=0) < 0:
            raise self.error(f"the values of {tensor.name!r} are missing or damaged")
        return np.frombuffer(data, dtype).reshape(tuple(tensor.dims))


def _parse(path: Path) -> Any:
    if require_file(path, "an ONNX file").stat().st_size > MAX_BYTES:
        raise YoloError(f"{path}: too large for an ONNX model (the limit is {MAX_BYTES >> 30} GB). Check the path.")
    try:
        graph = message_class(_description(), "Model").FromString(path.read_bytes()).graph
    except DecodeError:
        graph = None
    if not (graph and graph.node):
        raise YoloError(f"{path}: this is not an ONNX file, or it is cut off. Download it again.")
    return graph


def _description() -> str:
    def field(name: str, number: int, kind: str) -> str:
        label = "LABEL_REPEATED" if name.startswith("*") else "LABEL_OPTIONAL"
        typed = f'type_name: "{kind}"' if kind in _MESSAGES else f"type: TYPE_{kind.upper()}"
        return f'field {{name: "{name.lstrip("*")}" number: {number} label: {label} {typed}}}'

    return "\n".join(
        f'message_type {{name: "{message}" {" ".join(field(name, *rest) for name, rest in fields.items())}}}'
        for message, fields in _MESSAGES.items()
    )
