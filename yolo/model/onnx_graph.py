"""Adding nodes and constants to an ONNX graph."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from onnx import helper, numpy_helper

BATCH = "batch"  # The name of the first axis, where it is free.
ALIGNMENT = 1 << 16  # Of each constant in a file, so that it can be mapped.
MIN_OUTSIDE_BYTES = 1 << 18  # Shapes and the like must stay where shape inference can read them.


class OnnxGraph:
    """Writes into a GraphProto, under names that it does not use yet."""

    def __init__(self, proto: onnx.GraphProto, outside: BinaryIO | None = None) -> None:
        """Given `outside`, large constants are written to that file, which must lie beside the model."""
        self.proto, self._outside, self._scope = proto, outside, ""
        self._taken = {name for node in proto.node for name in (node.name, *node.output)}
        self._taken |= {value.name for value in proto.input} | {tensor.name for tensor in proto.initializer}

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        outer, self._scope = self._scope, f"{self._scope}{name}/"
        try:
            yield
        finally:
            self._scope = outer

    def fresh_name(self, stem: str) -> str:
        name = self._scope + stem
        while name in self._taken:
            name = f"{name}_{len(self._taken)}"
        self._taken.add(name)
        return name

    def constant(self, value: Any, dtype: Any = np.int64) -> str:
        array, name = np.asarray(value, dtype, order="C"), self.fresh_name("constant")
        if self._outside is None or array.nbytes < MIN_OUTSIDE_BYTES:
            self.proto.initializer.append(numpy_helper.from_array(array, name))
        else:
            tensor = self.proto.initializer.add(name=name, dims=array.shape, data_type=_element_type(dtype))
            tensor.data_location = onnx.TensorProto.EXTERNAL
            place = {"location": Path(self._outside.name).name, "offset": self._outside.tell(), "length": array.nbytes}
            for key, entry in place.items():
                tensor.external_data.add(key=key, value=str(entry))
            self._outside.write(array.data)
            self._outside.write(bytes(-array.nbytes % ALIGNMENT))
        return name

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self.node_with_outputs(op, 1, *inputs, **attributes)[0]

    def node_with_outputs(self, op: str, count: int, *inputs: str, **attributes: Any) -> list[str]:
        outputs = [self.fresh_name(op) for _ in range(count)]
        self.proto.node.append(helper.make_node(op, inputs, outputs, outputs[0], **attributes))
        return outputs

    def cast(self, x: str, dtype: Any) -> str:
        return self.node("Cast", x, to=_element_type(dtype))

    def reshape(self, x: str, shape: Sequence[int]) -> str:
        return self.node("Reshape", x, self.constant(shape))

    def slice(self, x: str, axis: int, start: int, stop: int, step: int = 1) -> str:
        return self.node("Slice", x, *(self.constant([value]) for value in (start, stop, axis, step)))

    def rename(self, old: str, new: str) -> None:
        """Gives a tensor another name, wherever it is used."""
        for node in self.proto.node:
            for names in (node.input, node.output):
                if old in names:
                    names[:] = [new if name == old else name for name in names]
        definitions: list[Any] = [*self.proto.initializer, *self.proto.value_info, *self.proto.input]
        for value in definitions:
            value.name = new if value.name == old else value.name
        self._taken.add(new)

    def add_input(self, name: str, shape: Sequence[int | str]) -> None:
        self.proto.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
        self._taken.add(name)

    def add_output(self, x: str, name: str, shape: Sequence[int | str], dtype: Any = np.float32) -> None:
        """Whatever has that name so far gets another."""
        if name in self._taken:
            self.rename(name, moved := self.fresh_name(name))
            x = moved if x == name else x
        if any(x == value.name for value in (*self.proto.input, *self.proto.output)):
            x = self.node("Identity", x)
        self.rename(x, name)
        self.proto.output.append(helper.make_tensor_value_info(name, _element_type(dtype), shape))


def _element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
