"""model.tflite and its variants, in built-in ops only.

The body and the tail, which decodes and suppresses, are converted apart and then joined. So only the body is ever
reduced in precision, and boxes and scores never share an 8-bit scale.
"""

import io
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from yolo.darknet.layer import Layer
from yolo.darknet.layers import Convolution
from yolo.darknet.network import Network
from yolo.export.job import File, Job
from yolo.export.tensorflow_nms import best_rows, named_outputs
from yolo.export.tflite_join import join
from yolo.files import write_bytes
from yolo.inference.engine import fractions
from yolo.model.activations import ACTIVATIONS
from yolo.model.forward import forward
from yolo.model.frozen_ops import FrozenOps
from yolo.model.heads import decode_heads
from yolo.model.ops import Tensor, mish_from_sigmoid
from yolo.runs.export_info import EMBEDDED_KEY, ModelInfo
from yolo.runtime import native_logs_hidden


class _BodyOps(FrozenOps):
    def mish(self, x: Tensor) -> Tensor:
        return mish_from_sigmoid(self, x)

    def logit_layers(self, network: Network) -> set[int]:
        return {layer.index for layer in _predictors(network).values()}


def _predictors(network: Network) -> dict[int, Convolution]:
    """The convolutions that only a head reads, by that head's number. Their activation goes in the tail."""
    readers = [index for layer in network.layers for index in layer.inputs]
    before: dict[int, Layer] = {head.index: network.layers[head.index - 1] for head in network.heads}
    return {n: layer for n, layer in before.items() if isinstance(layer, Convolution) and readers.count(n - 1) == 1}


def files(job: Job) -> list[File]:
    network, settings = job.model.network, job.settings
    body = _convert_body(job)

    def write(path: Path, info: ModelInfo) -> None:
        batch_size = settings.batch_size or (1 if info.suppression else None)
        specs = [tf.TensorSpec([batch_size, *head.shape], name=f"head_{n}") for n, head in enumerate(network.heads)]
        tail = _convert(_converter(lambda *heads: _tail(network, heads, info), specs))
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

    def body(images: tf.Tensor) -> dict[str, tf.Tensor]:
        return {f"head_{n}": head for n, head in enumerate(forward(network, job.folded, images, _BodyOps()))}

    converter = _converter(body, [tf.TensorSpec([settings.batch_size, *network.image], name="input")])
    if settings.precision != "float32":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if settings.precision == "float16":
        converter.target_spec.supported_types = [tf.float16]
    elif (pictures := job.calibration) is not None:
        shape = (settings.batch_size or 1, *network.image)
        starts = range(0, len(pictures), shape[0])
        converter.representative_dataset = lambda: ([fractions(np.resize(pictures[n:], shape))] for n in starts)
    return _convert(converter)


def _tail(network: Network, logits: Sequence[tf.Tensor], info: ModelInfo) -> dict[str, tf.Tensor]:
    ops, predictors = FrozenOps(), _predictors(network)
    heads = [
        ACTIVATIONS[predictors[head.index].activation](ops, x) if head.index in predictors else x
        for head, x in zip(network.heads, logits, strict=True)
    ]
    outputs = decode_heads(network, heads, ops)
    if not info.suppression:
        return outputs
    pictures = zip(tf.unstack(outputs["boxes"] * (info.size_wh * 2)), tf.unstack(outputs["scores"]), strict=True)
    return named_outputs(tf.stack([best_rows(*picture, info.suppression) for picture in pictures]), info.suppression)


def _converter(function: Callable[..., dict[str, tf.Tensor]], specs: list[tf.TensorSpec]) -> Any:
    traced = tf.function(function, autograph=False).get_concrete_function(*specs)
    return tf.lite.TFLiteConverter.from_concrete_functions([traced], tf.Module())


def _convert(converter: Any) -> bytes:
    with native_logs_hidden():
        return converter.convert()
