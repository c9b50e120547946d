"""Joining two TFLite models into one, where the second reads what the first gives."""

from collections.abc import Sequence
from typing import Any

from ai_edge_litert.tools import flatbuffer_utils


def join(first: bytes, second: bytes, outputs: Sequence[str], has_free_batch: bool) -> bytes:
    """Their signatures' names say what feeds what. The result has these `outputs`, in this order and so named."""
    model, tail = (flatbuffer_utils.read_model_from_bytearray(bytearray(data)) for data in (first, second))
    (graph,), (tail_graph,) = model.subgraphs, tail.subgraphs
    (signature,), (tail_signature,) = model.signatureDefs, tail.signatureDefs

    if not has_free_batch:
        for tensor in graph.tensors:
            tensor.shapeSignature = None
    given = {entry.name: entry.tensorIndex for entry in signature.outputs}
    places = {-1: -1} | {entry.tensorIndex: given[entry.name] for entry in tail_signature.inputs}
    for number, tensor in enumerate(tail_graph.tensors):
        if number not in places:
            places[number] = len(graph.tensors)
            tensor.name, tensor.buffer = b"tail/" + tensor.name, tensor.buffer + len(model.buffers)
            graph.tensors.append(tensor)
    for operator in tail_graph.operators:
        operator.opcodeIndex += len(model.operatorCodes)
        operator.inputs, operator.outputs = ([places[n] for n in side] for side in (operator.inputs, operator.outputs))
    graph.operators += tail_graph.operators
    _require_newer_runtime(model, tail)
    model.operatorCodes += tail.operatorCodes
    model.buffers += tail.buffers

    signature.outputs = sorted(tail_signature.outputs, key=lambda entry: outputs.index(entry.name.decode()))
    for entry in signature.outputs:
        entry.tensorIndex = places[entry.tensorIndex]
    graph.outputs = [entry.tensorIndex for entry in signature.outputs]
    for entry in (*signature.inputs, *signature.outputs):
        graph.tensors[entry.tensorIndex].name = entry.name
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model))


def _require_newer_runtime(model: Any, tail: Any) -> None:
    """Each part records the oldest runtime that has all its ops."""
    own, other = (
        next(part.buffers[entry.buffer] for entry in part.metadata if entry.name == b"min_runtime_version")
        for part in (model, tail)
    )

    def version(buffer: Any) -> list[int]:
        return [int(number) for number in bytes(buffer.data).rstrip(b"\0").split(b".") if number]

    own.data = max(own, other, key=version).data
