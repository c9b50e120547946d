"""Caffe and TensorFlow detectors that others made, which OpenCV runs."""

import re
from pathlib import Path
from typing import NamedTuple

from yolo.darknet.network import MAX_SIDE
from yolo.datasets.names import read_names
from yolo.runs.export_info import ModelInfo, Suppression
from yolo.support.errors import YoloError
from yolo.support.files import read_text, require_file
from yolo.support.storage import Location

WEIGHTS_SUFFIXES = {".prototxt": ".caffemodel", ".pbtxt": ".pb"}  # By that of the description.
SUFFIXES = (*WEIGHTS_SUFFIXES, *WEIGHTS_SUFFIXES.values())
MAX_CLASSES = 100_000


class ForeignModel(NamedTuple):
    info: ModelInfo
    path: Location  # Of the weights.
    description: str  # The text of its .prototxt or .pbtxt, if it has one.
    is_caffe: bool


def locate_foreign(
    path: Location, weights: Location | None, labels: Path | None, size_wh: tuple[int, int] | None
) -> ForeignModel:
    is_caffe = path.suffix.lower() in (".prototxt", ".caffemodel")
    if path.suffix.lower() in WEIGHTS_SUFFIXES:
        text = read_text(path, "a network's description")
        weights = weights or path.with_suffix(WEIGHTS_SUFFIXES[path.suffix.lower()])
        require_file(weights, f"its {WEIGHTS_SUFFIXES[path.suffix.lower()]} file as --weights")
    elif is_caffe or weights:
        raise YoloError(f"{path}: give the .prototxt or .pbtxt as --model, and this file as --weights.")
    else:
        text, weights = "", require_file(path, "a model")
    if not size_wh or max(size_wh) > MAX_SIDE:
        ours = " If yolotf froze it, put its model.json beside it instead." if path.suffix.lower() == ".pb" else ""
        raise YoloError(
            f"{path}: a foreign model needs blobFromImage's settings. Give --image_size (up to {MAX_SIDE} a side) "
            f"and the --blob flags.{ours}"
        )

    count = _number(text, "num_classes")
    if not (labels or (count and count <= MAX_CLASSES)):
        raise YoloError(f"{path}: this does not say how many classes it has. Name them with --labels, from class 0 on.")
    names = read_names(labels) if labels else list(map(str, range(int(count or 0))))
    if count and len(names) == count - 1 and not _number(text, "background_label_id"):
        names.insert(0, "background")
    if count and len(names) != count:
        raise YoloError(
            f"{labels}: this lists {len(names)} names, but {path} has {count:g} classes. Give its own list."
        )
    floor, overlap = _number(text, "confidence_threshold"), _number(text, "nms_threshold")
    suppression = Suppression(score_threshold=floor or 0, iou_threshold=overlap or 1)
    info = ModelInfo(classes=names, width=size_wh[0], height=size_wh[1], resize="stretch", suppression=suppression)
    return ForeignModel(info, weights, text, is_caffe)


def _number(text: str, key: str) -> float | None:
    """The last value of `key: 1` in Caffe's text, or of `key: "key" value { f: 1 }` in TensorFlow's."""
    pattern = rf"""\b{key}(?:["']\s*value\s*:?\s*{{\s*[fi])?\s*:\s*(-?\d*\.?\d+(?:e-?\d+)?)"""
    values = re.findall(pattern, re.sub("#.*", "", text))
    return float(values[-1]) if values else None
