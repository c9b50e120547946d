"""OpenCV's dnn module, on our own exports and on foreign Caffe, TensorFlow and Darknet detectors."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from yolo.config.settings import BlobSettings
from yolo.darknet.heads import Region
from yolo.darknet.network import Network
from yolo.darknet.weights import Arrays, write_weights
from yolo.inference.engine import MAX_COPIES, Engine, Outputs, Runner, fractions
from yolo.runs.export_info import Suppression
from yolo.runs.foreign import ForeignModel
from yolo.support.errors import YoloError, one_line
from yolo.support.runtime import native_logs_hidden
from yolo.support.storage import Location
from yolo.support.tables import table

Reader = Callable[[], Any]  # Makes a cv2.dnn.Net.

OUR_BLOB = BlobSettings(scale=1 / 255, swap_rb=True)


def _buffer(data: bytes) -> np.ndarray:
    return np.frombuffer(data, np.uint8)


def export_reader(path: Location) -> Reader:
    read = cv2.dnn.readNetFromONNX if path.suffix.lower() == ".onnx" else cv2.dnn.readNetFromTensorflow
    return partial(read, _buffer(path.read_bytes()))


def foreign_reader(model: ForeignModel) -> Reader:
    weights, description = _buffer(model.path.read_bytes()), _buffer(model.description.encode())
    if model.is_caffe:
        return partial(cv2.dnn.readNetFromCaffe, description, weights)
    return partial(cv2.dnn.readNetFromTensorflow, weights, description)


def darknet_reader(network: Network, arrays: Arrays) -> Reader:
    for layer in network.layers:
        # OpenCV would load these, and then give other numbers with no word.
        for key, harmless in {"dilation": "1", "share_index": "", "scale_wh": "0"}.items():
            if layer.section.values.get(key, harmless) != harmless:
                raise layer.section.error("OpenCV's Darknet reader ignores this key. Use another --engine.", key)
    with tempfile.TemporaryDirectory() as scratch:
        write_weights(path := Path(scratch, "weights"), network, arrays)
        return partial(cv2.dnn.readNetFromDarknet, _buffer(network.to_cfg().encode()), _buffer(path.read_bytes()))


def darknet_suppression(network: Network) -> Suppression:
    """What OpenCV's Darknet reader does of its own accord."""
    is_region = isinstance(network.heads[0], Region)
    floor = max(head.section.number("thresh", 0.001 if is_region else 0.2) for head in network.heads)
    return Suppression(score_threshold=floor, iou_threshold=0.4 if is_region else 1)


class OpenCvEngine(Engine):
    name = "OpenCV"

    def __init__(self, path: Location, read: Reader, blob: BlobSettings = OUR_BLOB, profile: bool = False) -> None:
        super().__init__(workers=1 if profile else MAX_COPIES)
        self._path, self._read, self._blob = path, read, blob
        self._ticks: dict[tuple[str, str], list[float]] | None = defaultdict(list) if profile else None

    def _open(self, threads: int) -> Runner:
        """OpenCV shares its own threads out among the networks that run at once."""
        try:
            with native_logs_hidden():
                net = self._read()
        except cv2.error as error:
            raise self._error(error) from None
        return partial(self._run, net, net.getUnconnectedOutLayersNames())

    def _error(self, error: Any) -> YoloError:
        reason = one_line((error.err or str(error)).replace(">", " "))[:300]
        return YoloError(
            f"{self._path}: OpenCV {cv2.__version__} cannot run this ({reason}). Check its files and size."
        )

    def _run(self, net: Any, names: Sequence[str], batch: np.ndarray) -> Outputs:
        blob = self._blob
        planes = fractions(batch.transpose(0, 3, 1, 2)[:, :: 1 if blob.swap_rb else -1])
        if blob.mean or blob.scale != OUR_BLOB.scale:
            planes = (planes * 255 - np.array(blob.mean or 0, np.float32).reshape(-1, 1, 1)) * (blob.scale or 1)
        try:
            net.setInput(planes)
            outputs = dict(zip(names, net.forward(names), strict=True))
        except cv2.error as error:
            raise self._error(error) from None
        if self._ticks is not None:
            for name, ticks in zip(net.getLayerNames(), np.ravel(net.getPerfProfile()[1]), strict=True):
                self._ticks[name, net.getLayer(name).type].append(ticks / len(batch))
        return self._interpret(outputs, batch.shape)

    def _interpret(self, outputs: Outputs, shape: tuple[int, ...]) -> Outputs:
        images, height, width, _ = shape
        if "boxes" in outputs and "scores" in outputs:
            return outputs
        for output in outputs.values():
            if output.ndim == 4 and output.shape[:2] == (1, 1) and output.shape[3] == 7:
                rows = output[0, 0][output[0, 0, :, 2] > 0]
                boxes = rows[:, 3:] * np.array([width, height] * 2, np.float32)
                return {"detections": np.hstack([boxes, rows[:, [2, 1]]]), "batch_index": rows[:, 0].astype(int)}
        if all(name.startswith(("yolo_", "detection_out")) and each.ndim < 4 for name, each in outputs.items()):
            rows = np.concatenate([each.reshape(images, -1, each.shape[-1]) for each in outputs.values()], axis=1)
            centres, halves = rows[..., :2], rows[..., 2:4] / 2
            return {"boxes": np.concatenate([centres - halves, centres + halves], axis=2), "scores": rows[..., 5:]}
        found = ", ".join(f"{name} {list(output.shape)}" for name, output in outputs.items())
        raise YoloError(f"{self._path}: its outputs are {found}. Give a detector that ends in [1, 1, N, 7] rows.")

    def describe_times(self) -> str:
        """The median over the images so far. A layer that was fused into another takes none, and is left out."""
        times = {key: 1000 * np.median(ticks) / cv2.getTickFrequency() for key, ticks in (self._ticks or {}).items()}
        total = sum(times.values()) or 1
        rows = [[*key, f"{ms:.3f}", f"{ms / total:.1%}"] for key, ms in times.items() if ms]
        return table([["layer", "type", "ms", "share"], *rows, ["all", "", f"{total:.3f}", ""]])
