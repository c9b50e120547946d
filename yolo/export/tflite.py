"""model.tflite and its variants, in built-in ops only.

The body and the tail, which decodes and suppresses, are converted apart and then joined. So only the body is ever
reduced in precision, and boxes and scores never share an 8-bit scale.
"""

import io
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from ai_edge_litert.tools import flatbuffer_utils

from yolo.darknet.centres import is_anchor_free
from yolo.darknet.heads import AnchorHead
from yolo.darknet.layer import Head, Layer
from yolo.darknet.layers import Convolution
from yolo.darknet.network import Network
from yolo.export.job import File, Job
from yolo.export.tensorflow_nms import best_rows, named_outputs
from yolo.export.tflite_join import join
from yolo.inference.engine import fractions
from yolo.model.activations import ACTIVATIONS
from yolo.model.forward import forward
from yolo.model.frozen_ops import FrozenOps
from yolo.model.heads import decode_heads
from yolo.model.ops import Parameters, Tensor, mish_from_sigmoid
from yolo.runs.export_info import EMBEDDED_KEY, ModelInfo
from yolo.support.files import write_bytes
from yolo.support.runtime import native_logs_hidden


class _BodyOps(FrozenOps):
    def __init__(self) -> None:
        super().__init__()
        self.outputs: dict[int, Tensor] = {}  # By layer.

    def mish(self, x: Tensor) -> Tensor:
        return mish_from_sigmoid(self, x)

    def emit(self, layer: Layer, x: Tensor) -> Tensor:
        self.outputs[layer.index] = x
        return x


def _predictor(network: Network, head: Head) -> Convolution | None:
    """The convolution before a head, if it can be cut in two: one for the boxes, and one for the scores."""
    layer = network.layers[head.index - 1]
    is_plain = isinstance(head, AnchorHead) and head.index > 1
    return layer if is_plain and isinstance(layer, Convolution) and layer.groups == 1 else None


def _cuts(network: Network, head: Head) -> dict[str, np.ndarray]:
    """The tensors between the body and the tail, and which of the head's channels each holds."""
    channels = np.arange(head.shape.channels)
    if not (isinstance(head, AnchorHead) and _predictor(network, head)):
        return {head.name: channels}
    boxes, scores = np.split(channels.reshape(len(head.mask), -1), [head.BOX_ENTRIES], axis=1)
    return {f"{head.name}_boxes": boxes.ravel(), f"{head.name}_scores": scores.ravel()}


def _logit_gains(head: Head) -> np.ndarray:
    """What the body multiplies each of a head's channels by, and the tail divides by.

    Under a wide scale_x_y the centres' logits are far smaller than the sizes', with which they share an 8-bit scale.
    """
    gains = np.ones(head.shape.channels, np.float32)
    if isinstance(head, AnchorHead):
        gains[head.centre_channels()] = max(head.scale_x_y / 4, 1)
    return gains


def files(job: Job) -> list[File]:
    network, settings = job.model.network, job.settings
    body = _convert_body(job)

    def write(path: Path, info: ModelInfo) -> None:
        batch_size = settings.batch_size or (1 if info.suppression else None)
        specs = [
            tf.TensorSpec([batch_size, *head.shape[:2], len(channels)], name=name)
            for head in network.heads
            for name, channels in _cuts(network, head).items()
        ]
        tail = _convert(_converter(lambda *parts: _tail(network, iter(parts), info), specs))
        order = list(job.output_tensors(batch_size, info.suppression))
        file = io.BytesIO(join(body, tail, order, has_free_batch=batch_size is None))
        # As in TFLite's own metadata, files travel in a zip archive after the model.
        with zipfile.ZipFile(file, "a") as archive:
            archive.writestr(zipfile.ZipInfo("labels.txt"), "".join(f"{name}\n" for name in info.classes))
            archive.writestr(zipfile.ZipInfo(EMBEDDED_KEY), info.model_dump_json())
        write_bytes(path, file.getvalue())

    found = []
    for name, suppression in job.variants(".tflite", settings.precision):
        batch_size = settings.batch_size or (1 if suppression else None)
        tensors = job.input_tensor(batch_size) | job.output_tensors(batch_size, suppression)
        found.append(File(name, write, ("litert",), tensors, suppression, settings.precision))
    return found


def _convert_body(job: Job) -> bytes:
    network, settings = job.model.network, job.settings

    converter = _converter(
        partial(_body, network, job.folded), [tf.TensorSpec([settings.batch_size, *network.image], name="input")]
    )
    # In YOLOX's stem a few channels span a hundred times what the others do, so no one 8-bit scale serves them all.
    has_float_stem = settings.precision == "int8" and is_anchor_free(network)
    float_tensors = _tensor_names(_convert(converter), network.layers[: network.stem_layers]) if has_float_stem else []
    if settings.precision != "float32":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if settings.precision == "float16":
        converter.target_spec.supported_types = [tf.float16]
    elif (images := job.calibration) is not None:
        shape = (settings.batch_size or 1, *network.image)
        starts = range(0, len(images), shape[0])
        converter.representative_dataset = lambda: ([fractions(np.resize(images[n:], shape))] for n in starts)
    return _convert(converter, float_tensors)


def _tensor_names(model: bytes, layers: Sequence[Layer]) -> list[str]:
    scopes = tuple(f"{layer.name}/" for layer in layers)
    (graph,) = flatbuffer_utils.read_model_from_bytearray(bytearray(model)).subgraphs
    names = (tensor.name.decode() for tensor in graph.tensors)
    return [name for name in names if name.startswith(scopes)]


def _body(network: Network, folded: Parameters, images: tf.Tensor) -> dict[str, tf.Tensor]:
    """Up to the logits."""
    ops, outputs = _BodyOps(), {}
    for head, whole in zip(network.heads, forward(network, folded, images, ops), strict=True):
        if (layer := _predictor(network, head)) is None:
            outputs[head.name] = whole
            continue
        for name, channels in _cuts(network, head).items():
            gains = _logit_gains(head)[channels]
            kernel, bias = (folded[f"{layer.owner}/{role}"][..., channels] * gains for role in ("kernel", "bias"))
            with ops.scope(name):
                x = ops.convolve(replace(layer, owner=name), ops.outputs[layer.inputs[0]], kernel)
                outputs[name] = ops.add_bias(x, bias)
    return outputs


def _tail(network: Network, parts: Iterator[tf.Tensor], info: ModelInfo) -> dict[str, tf.Tensor]:
    ops, heads = FrozenOps(), []
    for head in network.heads:
        if layer := _predictor(network, head):
            rows = [ops.reshape(x, [head.slots, x.shape[1:].num_elements() // head.slots]) for x in islice(parts, 2)]
            if (gains := _logit_gains(head)[: rows[0].shape[2]]).max() > 1:
                rows[0] *= 1 / gains
            heads.append(ACTIVATIONS[layer.activation](ops, ops.concat(rows, 2)))
        else:
            heads.append(next(parts))
    outputs = decode_heads(network, heads, ops)
    if not info.suppression:
        return outputs
    images = zip(tf.unstack(outputs["boxes"] * (info.size_wh * 2)), tf.unstack(outputs["scores"]), strict=True)
    return named_outputs(tf.stack([best_rows(*image, info.suppression) for image in images]), info.suppression)


def _converter(function: Callable[..., dict[str, tf.Tensor]], specs: list[tf.TensorSpec]) -> Any:
    traced = tf.function(function, autograph=False).get_concrete_function(*specs)
    return tf.lite.TFLiteConverter.from_concrete_functions([traced], tf.Module())


def _convert(converter: Any, float_tensors: Sequence[str] = ()) -> bytes:
    with native_logs_hidden():
        if not float_tensors:
            return converter.convert()
        # Only the debugger can leave chosen ops out of the quantisation.
        options = tf.lite.experimental.QuantizationDebugOptions(denylisted_nodes=list(float_tensors))
        debugger = tf.lite.experimental.QuantizationDebugger(
            converter=converter, debug_dataset=converter.representative_dataset, debug_options=options
        )
        return debugger.get_nondebug_quantized_model()
