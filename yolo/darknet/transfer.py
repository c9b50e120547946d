"""Carrying weights over from one network to another."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from itertools import groupby, takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from yolo.darknet.backbone import is_backbone, read_backbone
from yolo.darknet.layer import Head, Layer
from yolo.darknet.layers import Dropout
from yolo.darknet.network import Network
from yolo.darknet.weights import Arrays, classes_that_fit, count_floats, layers_that_fit, read_weights


class TrainedWeights(NamedTuple):
    """Weights to start from: those of a whole network, or of its leading layers."""

    network: Network
    arrays: Arrays
    path: Path

    @property
    def is_whole(self) -> bool:
        return self.arrays.keys() == self.network.array_shapes().keys()


@dataclass(frozen=True)
class Transfer:
    """A network's starting arrays, and where the layers that store any got theirs."""

    arrays: Arrays
    loaded: Sequence[int]
    resized: Sequence[int]  # These feed the heads. Only the rows of new classes are fresh.
    fresh: Sequence[int]

    def describe(self) -> str:
        kinds = {"loaded": self.loaded, "resized for the classes": self.resized, "fresh": self.fresh}
        # Layers that store nothing do not break a range.
        stored = sorted([*self.loaded, *self.resized, *self.fresh])
        parts = [f"{kind}: {_format_ranges(layers, stored)}" for kind, layers in kinds.items() if layers]
        return "; ".join(parts)


def _format_ranges(layers: Iterable[int], among: Sequence[int]) -> str:
    runs = [list(run) for is_in, run in groupby(among, set(layers).__contains__) if is_in]
    ranges = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"layer{'s' if sum(map(len, runs)) > 1 else ''} {ranges}"


def read_source(path: Path, network: Network) -> TrainedWeights:
    """Reads a file made for this network, with any number of classes, or for its leading layers."""
    if is_backbone(path):
        return TrainedWeights(network, read_backbone(path, network), path)
    if named := re.search(r"\.conv\.(\d+)(\.weights)?$", path.name):
        return TrainedWeights(network, read_weights(path, network, int(named[1])), path)
    floats = count_floats(path)
    if classes := classes_that_fit(network, floats):
        network = network.with_classes(classes)
    return TrainedWeights(network, read_weights(path, network, layers_that_fit(network, floats)), path)


def fine_tune(source: TrainedWeights, network: Network, fresh: Arrays, old_labels: Sequence[int | None]) -> Transfer:
    """Loads what fits into the source's own network at another size, or with other classes.

    Args:
        source: What to load.
        network: What to load it into.
        fresh: The arrays for the rest.
        old_labels: For each class, the source's label for it, or None.
    """
    fitting = [layer for layer in network.layers if _holds(source, layer)]
    arrays = fresh | _arrays_of(source, fitting)
    resized = []
    for old_head, head in zip(source.network.heads, network.heads, strict=True):
        old, new = source.network.predictor(old_head), network.predictor(head)
        if list(old_labels) != list(range(old_head.classes)) and _holds(source, old) and old.fan_in == new.fan_in:
            rows = _old_channels(old_head, head, old_labels)
            for role in new.array_shapes():
                name, axis = f"{new.name}/{role}", -1 if role == "kernel" else 0
                is_kept = (rows >= 0)[:, None] if role == "matrix" else rows >= 0
                arrays[name] = np.where(is_kept, source.arrays[name].take(rows, axis), fresh[name])
            resized.append(new.index)
    return _transfer(network, arrays, fitting, resized)


def _old_channels(old_head: Head, head: Head, old_labels: Sequence[int | None]) -> np.ndarray:
    """For each channel of the head's input, the old head's channel of the same meaning, or -1."""
    old_classes, classes = old_head.class_channels(), head.class_channels()
    channels = np.empty(head.shape.channels, int)
    channels[np.delete(np.arange(len(channels)), classes)] = np.delete(np.arange(old_head.shape.channels), old_classes)
    for label, old_label in enumerate(old_labels):
        channels[classes[:, label]] = -1 if old_label is None else old_classes[:, old_label]
    return channels


def take_leading(source: TrainedWeights, network: Network, fresh: Arrays) -> Transfer:
    """Loads the layers up to the first one that the two networks define differently."""
    pairs = takewhile(lambda pair: _are_alike(*pair), zip(source.network.layers, network.layers, strict=False))
    shared = [layer for _, layer in pairs if _holds(source, layer)]
    return _transfer(network, fresh | _arrays_of(source, shared), shared, [])


def _are_alike(first: Layer, second: Layer) -> bool:
    """The input's size does not count unless it changes the arrays. Heads and dropout pass nothing different on."""
    if type(first) is not type(second) or first.array_shapes() != second.array_shapes():
        return False
    names = {field.name for field in fields(first)} - {"section", "shape"}
    return isinstance(first, Head | Dropout) or all(getattr(first, name) == getattr(second, name) for name in names)


def _holds(source: TrainedWeights, layer: Layer) -> bool:
    shapes = {f"{layer.name}/{role}": shape for role, shape in layer.array_shapes().items()}
    return bool(shapes) and all(name in source.arrays and source.arrays[name].shape == shapes[name] for name in shapes)


def _arrays_of(source: TrainedWeights, layers: Iterable[Layer]) -> Arrays:
    names = (f"{layer.name}/{role}" for layer in layers for role in layer.array_shapes())
    return {name: source.arrays[name] for name in names}


def _transfer(network: Network, arrays: Arrays, copied: Iterable[Layer], resized: Sequence[int]) -> Transfer:
    loaded = {layer.index for layer in copied} - set(resized)
    fresh = {layer.index for layer in network.layers if layer.floats} - loaded - set(resized)
    return Transfer(arrays, sorted(loaded), resized, sorted(fresh))
