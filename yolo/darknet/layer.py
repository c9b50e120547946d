"""What every Darknet layer has: inputs, an output shape and stored arrays."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from yolo.darknet.cfg import Section

IMAGE = -1  # The layer number that stands for the network's input.


class Shape(NamedTuple):
    height: int
    width: int
    channels: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}x{self.channels}"


@dataclass(frozen=True)
class Place:
    """Where a section stands in its network: what a layer needs to resolve references and shapes."""

    section: Section
    image: Shape
    earlier: Sequence[Layer]

    @property
    def previous(self) -> int:
        return len(self.earlier) - 1

    def shape_of(self, index: int) -> Shape:
        return self.image if index == IMAGE else self.earlier[index].shape

    @property
    def input(self) -> Shape:
        return self.shape_of(self.previous)

    def references(self, key: str) -> list[int]:
        """The layer numbers that `key` lists. Negative ones count back from this layer."""
        own = len(self.earlier)
        indices = [value + own if value < 0 else value for value in self.section.integers(key)]
        for index in indices:
            if not 0 <= index < own:
                raise self.section.error(f"layer {own} cannot read layer {index}. Name an earlier one.", key)
            if isinstance(self.earlier[index], Head):
                raise self.section.error(f"layer {index} is a head. Name a layer before it.", key)
        return indices

    def require_same_size(self, indices: Sequence[int], key: str) -> None:
        if len({self.shape_of(index)[:2] for index in indices}) > 1:
            sizes = ", ".join(f"layer {index} is {self.shape_of(index)}" for index in indices)
            advice = "Check the layer numbers, and that the input's sides are multiples of 32."
            raise self.section.error(f"the sizes differ ({sizes}). {advice}", key)

    def common(self, shape: Shape, inputs: Sequence[int] | None = None) -> dict[str, Any]:
        if min(shape) < 1:
            raise self.section.error(f"its {self.input} input is too small. Use a larger width and height.")
        index = len(self.earlier)
        return {"index": index, "section": self.section, "inputs": tuple(inputs or [self.previous]), "shape": shape}


@dataclass(frozen=True)
class Layer:
    index: int
    section: Section
    inputs: tuple[int, ...]
    shape: Shape

    KEYS: ClassVar[str] = ""  # The keys that this kind of layer reads or may ignore.
    UNSUPPORTED: ClassVar[dict[str, str]] = {}  # Keys that would change the output, with their harmless value.

    @classmethod
    def parse(cls, place: Place) -> Self:
        raise NotImplementedError

    @property
    def name(self) -> str:
        return f"layer_{self.index}"

    def array_shapes(self) -> dict[str, tuple[int, ...]]:
        """The arrays that the layer stores, by role, in the order of a .weights file."""
        return {}

    @property
    def floats(self) -> int:
        return sum(map(math.prod, self.array_shapes().values()))

    @property
    def fan_in(self) -> int:
        """How many inputs, each with a weight, go into one output."""
        return 0

    @property
    def flops(self) -> int:
        """The multiplications and additions with its weights, for one image."""
        return 2 * self.fan_in * math.prod(self.shape)


@dataclass(frozen=True)
class Head(Layer):
    """A layer whose input is read as boxes and scores. It passes nothing on."""

    classes: int

    @property
    def slots(self) -> int:
        """How many boxes the head predicts, ordered by row, column and then anchor."""
        raise NotImplementedError

    def channels_for(self, classes: int) -> int:
        """How many channels its input needs."""
        raise NotImplementedError

    def class_channels(self) -> np.ndarray:
        """[anchors or cells, classes]: the channels of its input that score each class."""
        raise NotImplementedError
