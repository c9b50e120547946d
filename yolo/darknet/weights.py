"""Darknet .weights files: a short header, then bare float32 arrays in the order of the cfg."""

import math
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

from yolo.darknet.layers import Connected, Convolution
from yolo.darknet.network import Network
from yolo.errors import YoloError
from yolo.files import open_atomic, require_file

Arrays = dict[str, np.ndarray]  # float32, keyed and shaped as in Network.array_shapes.

# A kernel is (filters, channels, y, x) in the file, and (y, x, channels, filters) in TensorFlow.
_TO_FILE = (3, 2, 0, 1)
_FROM_FILE = (2, 3, 1, 0)


def _read_header(file: BinaryIO) -> tuple[int, bool]:
    """The header's length, and whether connected layers are stored as (inputs, outputs).

    Files of 2015 begin with floats, which read as huge versions. The 2016 TensorFlow port wrote four ones or zeros.
    The count of images seen grew from 32 to 64 bits in version 0.2.
    """
    words = struct.unpack("<4i", file.read(16).ljust(16, b"\0"))
    major, minor = words[:2]
    if max(major, minor) > 1000 or words in ((0, 0, 0, 0), (1, 1, 1, 1)):
        return 16, True
    return 20 if 10 * major + minor >= 2 else 16, False


def count_floats(path: Path) -> float:
    """How many numbers a file holds after its header. A fraction shows that it is damaged."""
    with require_file(path, "a Darknet .weights file").open("rb") as file:
        return (path.stat().st_size - _read_header(file)[0]) / 4


def classes_that_fit(network: Network, floats: float) -> int | None:
    """The class count with which the network would store exactly `floats` numbers, if there is one."""
    per_class = 0
    for head in network.heads:
        feeder = network.layers[head.index - 1]
        if isinstance(feeder, Convolution | Connected):
            channels = head.channels_for(1) - head.channels_for(0)
            per_class += channels * feeder.floats // feeder.shape.channels
    if not per_class:
        return None
    classes = network.classes + (floats - network.floats) / per_class
    return int(classes) if classes.is_integer() and classes >= 1 else None


def read_weights(path: Path, network: Network, layers: int | None = None) -> Arrays:
    """The arrays of a file that holds the whole network, or exactly its first `layers`."""
    floats = count_floats(path)
    if floats != sum(layer.floats for layer in network.layers[:layers]):
        raise _size_error(path, network, floats)
    arrays = {}
    with path.open("rb") as file:
        header_bytes, is_transposed = _read_header(file)
        file.seek(header_bytes)
        for name, shape in network.array_shapes(layers).items():
            array = np.fromfile(file, "<f4", math.prod(shape)).reshape(shape)
            if name.endswith("/matrix") and is_transposed:
                array = np.ascontiguousarray(array.reshape(shape[::-1]).T)
            if name.endswith("/kernel"):
                array = np.ascontiguousarray(array.reshape([shape[axis] for axis in _TO_FILE]).transpose(_FROM_FILE))
            if not np.isfinite(array).all() or (name.endswith("/variance") and array.min() < 0):
                raise YoloError(
                    f"{path}: {name} holds impossible values. The file is damaged, comes from a run that diverged, "
                    f"or was not made with {network.path}."
                )
            arrays[name] = array
    return arrays


def write_weights(path: Path, network: Network, arrays: Mapping[str, np.ndarray], images_seen: int = 0) -> None:
    with open_atomic(path) as file:
        file.write(struct.pack("<iiiQ", 0, 2, 5, images_seen))
        for name, shape in network.array_shapes().items():
            array = arrays[name].reshape(shape)
            file.write(
                (array.transpose(_TO_FILE) if name.endswith("/kernel") else array).astype("<f4", copy=False).tobytes()
            )


def _size_error(path: Path, network: Network, floats: float) -> YoloError:
    with path.open("rb") as file:
        start = file.read(64).lstrip().lower()
    if start.startswith((b"<!doctype", b"<html", b"version https:")):
        cause = "It is a web page or a Git LFS pointer. Download the weights themselves."
    elif classes := classes_that_fit(network, floats):
        cause = f"It would fit with classes={classes}, not {network.classes}. Use the cfg that it was trained with."
    elif floats > network.floats:
        cause = "It belongs to a larger network. Use the cfg that it was trained with."
    else:
        ends = np.cumsum([layer.floats for layer in network.layers])
        layer = network.layers[int(np.searchsorted(ends, floats, side="right"))]
        cause = (
            f"It ends at layer {layer.index} (line {layer.section.line}), so it is cut off or belongs to a smaller "
            "network. Copy it again, or use the cfg that it was trained with."
        )
    size = path.stat().st_size
    needed = size + round(4 * (network.floats - floats))
    return YoloError(f"{path}: this file has {size:,} bytes, but {network.path} needs {needed:,}. {cause}")
