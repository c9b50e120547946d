"""Darknet .weights files: a short header, then bare float32 arrays in the order of the cfg."""

import math
import re
import struct
from bisect import bisect_right
from collections.abc import Mapping
from itertools import accumulate
from typing import BinaryIO

import numpy as np

from yolo.darknet.cfg import refuse_other_frameworks
from yolo.darknet.layer import Layer
from yolo.darknet.layers import Connected, Convolution
from yolo.darknet.network import Network
from yolo.support.errors import YoloError
from yolo.support.files import open_atomic, require_file
from yolo.support.storage import Location

Arrays = dict[str, np.ndarray]  # float32, keyed and shaped as in Network.array_shapes.
KERNEL_ROLES = ("kernel", "matrix", "kernels")  # Of convolutional, connected and local layers.
MAX_WEIGHT = 1e15  # Folding in batch norm multiplies two, which must still fit in a float32.
_CHECKPOINT_NAME = re.compile(r"\.(ckpt(-\d+)?|meta|index|data-\d+-of-\d+)$")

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


def count_floats(path: Location) -> float:
    """How many numbers a file holds after its header. A fraction shows that it is damaged."""
    refuse_other_frameworks(path)
    if _CHECKPOINT_NAME.search(path.name):
        raise YoloError(
            f"{path}: this is a TensorFlow checkpoint, not Darknet weights. "
            "Give a .weights file: a run folder has one for each checkpoint, in binaries/."
        )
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


def layers_that_fit(network: Network, floats: float) -> int | None:
    """How many leading layers store exactly `floats` numbers, if any do."""
    ends = list(accumulate(layer.floats for layer in network.layers))
    return ends.index(int(floats)) + 1 if floats and floats in ends else None


def read_weights(path: Location, network: Network, layers: int | None = None) -> Arrays:
    """The arrays of a file that holds the whole network, or exactly its first `layers`."""
    floats = count_floats(path)
    if floats != sum(layer.floats for layer in network.layers[:layers]):
        raise _size_error(path, network, floats, layers)
    arrays: Arrays = {}
    with path.open("rb") as file:
        header_bytes, is_transposed = _read_header(file)
        file.seek(header_bytes)
        for name, shape in network.array_shapes(layers).items():
            array = np.frombuffer(file.read(4 * math.prod(shape)), "<f4").reshape(shape)
            if name.endswith("/matrix") and is_transposed:
                array = array.reshape(shape[::-1]).T
            if name.endswith("/kernel"):
                array = array.reshape([shape[axis] for axis in _TO_FILE]).transpose(_FROM_FILE)
            arrays[name] = array
    if network.net.is_implied and is_transposed and "layer_1/kernel" in arrays:
        # Only the 2016 port trained short cfgs, and it fed them BGR.
        arrays["layer_1/kernel"] = arrays["layer_1/kernel"][:, :, ::-1].copy()
    require_possible(arrays, path, network)
    return arrays


def require_possible(arrays: Arrays, path: Location, network: Network) -> None:
    for name, array in arrays.items():
        least, most = (0, np.finfo(np.float32).max) if name.endswith("/variance") else (-MAX_WEIGHT, MAX_WEIGHT)
        if not least <= array.min() <= array.max() <= most:
            raise YoloError(
                f"{path}: {name} holds impossible values. The file is damaged, comes from a run that diverged, "
                f"or was not made with {network.path}."
            )


def write_weights(path: Location, network: Network, arrays: Mapping[str, np.ndarray], images_seen: int = 0) -> None:
    with open_atomic(path) as file:
        file.write(struct.pack("<iiiQ", 0, 2, 5, images_seen))
        for name, shape in network.array_shapes().items():
            array = arrays[name].reshape(shape)
            file.write(
                np.ascontiguousarray(array.transpose(_TO_FILE) if name.endswith("/kernel") else array, "<f4").data
            )


def _size_error(path: Location, network: Network, floats: float, layers: int | None) -> YoloError:
    size = path.stat().st_size
    needed = size + round(4 * (sum(layer.floats for layer in network.layers[:layers]) - floats))
    subject = f"the first {layers} layers of {network.path} need" if layers is not None else f"{network.path} needs"
    cause = _other_kind_of_file(path) or _misfit(network, floats, layers)
    return YoloError(f"{path}: this file has {size:,} bytes, but {subject} {needed:,}. {cause}")


def _other_kind_of_file(path: Location) -> str | None:
    with path.open("rb") as file:
        start = file.read(64)
    if start.removeprefix(b"\xef\xbb\xbf").lstrip().lower().startswith((b"<!", b"<html", b"<?xml", b"version https:")):
        return "It is a web page or a Git LFS pointer. Download the weights themselves."
    if start.startswith((b"PK\3\4", b"\x1f\x8b\x08", b"\x89HDF", b"\x80\x02\x8a")):
        return "It is an archive, or a PyTorch or Keras checkpoint. Give a Darknet .weights file."
    # A run's checkpoint opens with its step as an int64, where these files have a version of 0.1 or 0.2.
    if 1 < int.from_bytes(start[:8], "little") < 1 << 28:
        return "It may be the data shard of a TensorFlow checkpoint. Give a file from the run's binaries folder."
    if path.suffix == ".safetensors":
        return "It holds only a backbone, which training can start from. Give a trained .weights file."
    return None


def _misfit(network: Network, floats: float, layers: int | None) -> str:
    def name(layer: Layer) -> str:
        return f"layer {layer.index} (line {layer.section.line})"

    if layers is None and (classes := classes_that_fit(network, floats)):
        return (
            f"It would fit with classes={classes}, not {network.classes}, so they first differ at "
            f"{name(network.layers[network.heads[0].index - 1])}. Use the cfg that it was trained with."
        )
    stored = [layer for layer in network.layers[:layers] if layer.floats]
    ends = list(accumulate(layer.floats for layer in stored))
    if floats >= max(ends, default=0):
        after = f"It goes on after {name(stored[-1])}, so it" if stored else "It"
        return f"{after} belongs to a larger network. Use its own cfg; make_weights carries layers between two cfgs."
    end = f"It ends at {name(stored[bisect_right(ends, floats)])}"
    if layers is None and floats in ends:
        return f"{end}, so it is a backbone, which only training can start from. Give a trained .weights file."
    return f"{end}, so it is cut off or belongs to a smaller network. Copy it again, or use its own cfg."
