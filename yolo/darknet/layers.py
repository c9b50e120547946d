"""Typed Darknet layers, each with its inputs, output shape and stored arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

from yolo.darknet.cfg import Section

IMAGE = -1  # The layer number that stands for the network's input.
BATCH_NORM_EPSILON = 1e-5
ACTIVATIONS = ("linear", "leaky", "logistic", "relu", "relu6", "mish", "swish")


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
    earlier: Sequence["Layer"]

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
            if isinstance(self.earlier[index], Yolo):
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
        """The arrays that the layer stores, by role, in the order of a .weights file and in TensorFlow's layout."""
        return {}


@dataclass(frozen=True)
class Convolution(Layer):
    input_channels: int
    size: int
    stride: int
    padding: int  # Pixels on each side.
    groups: int
    batch_normalize: bool
    activation: str

    KEYS = "filters size stride pad padding groups batch_normalize activation"
    UNSUPPORTED: ClassVar = {"dilation": "1", "stride_x": "", "stride_y": "", "share_index": ""} | dict.fromkeys(
        ["antialiasing", "xnor", "binary", "bin_output", "flipped", "dontload", "dontloadscales", "numload"], "0"
    )

    @classmethod
    def parse(cls, place: Place) -> Self:
        section, (height, width, channels) = place.section, place.input
        filters, size, stride, groups = (section.integer(key, 1) for key in ("filters", "size", "stride", "groups"))
        if channels % groups or filters % groups:
            raise section.error(f"this must divide the {channels} input channels and {filters} filters.", "groups")
        padding = size // 2 if section.switch("pad") else section.integer("padding", 0, least=0)
        height, width = ((side + 2 * padding - size) // stride + 1 for side in (height, width))
        return cls(
            **place.common(Shape(height, width, filters)),
            input_channels=channels,
            size=size,
            stride=stride,
            padding=padding,
            groups=groups,
            batch_normalize=section.switch("batch_normalize"),
            activation=section.word("activation", "logistic", ACTIVATIONS),
        )

    def array_shapes(self) -> dict[str, tuple[int, ...]]:
        filters = self.shape.channels
        vectors = ("bias", "scale", "mean", "variance") if self.batch_normalize else ("bias",)
        kernel = (self.size, self.size, self.input_channels // self.groups, filters)
        return {**dict.fromkeys(vectors, (filters,)), "kernel": kernel}


@dataclass(frozen=True)
class MaxPool(Layer):
    size: int
    stride: int
    padding: int  # Pixels on both sides together; the smaller half goes first.

    KEYS = "size stride padding"
    UNSUPPORTED: ClassVar = {"stride_x": "", "stride_y": "", "antialiasing": "0", "maxpool_depth": "0"}

    @classmethod
    def parse(cls, place: Place) -> Self:
        section, (height, width, channels) = place.section, place.input
        stride = section.integer("stride", 1)
        size = section.integer("size", stride)
        padding = section.integer("padding", size - 1, least=0)
        height, width = ((side + padding - size) // stride + 1 for side in (height, width))
        return cls(**place.common(Shape(height, width, channels)), size=size, stride=stride, padding=padding)


@dataclass(frozen=True)
class Route(Layer):
    groups: int
    group_id: int

    KEYS = "layers groups group_id"

    @classmethod
    def parse(cls, place: Place) -> Self:
        section, sources = place.section, place.references("layers")
        place.require_same_size(sources, "layers")
        groups, group_id = section.integer("groups", 1), section.integer("group_id", 0, least=0)
        channels = [place.shape_of(source).channels for source in sources]
        if any(count % groups for count in channels):
            raise section.error(f"this must divide the channels of each source, {channels}.", "groups")
        if group_id >= groups:
            raise section.error(f"this should be below groups={groups}.", "group_id")
        shape = place.shape_of(sources[0])._replace(channels=sum(channels) // groups)
        return cls(**place.common(shape, sources), groups=groups, group_id=group_id)


@dataclass(frozen=True)
class Shortcut(Layer):
    activation: str

    KEYS = "from activation"
    UNSUPPORTED: ClassVar = {"weights_type": "none", "alpha": "1", "beta": "1"}

    @classmethod
    def parse(cls, place: Place) -> Self:
        sources = [place.previous, *place.references("from")]
        place.require_same_size(sources, "from")
        activation = place.section.word("activation", "linear", ACTIVATIONS)
        return cls(**place.common(place.input, sources), activation=activation)


@dataclass(frozen=True)
class Upsample(Layer):
    stride: int

    KEYS = "stride"
    UNSUPPORTED: ClassVar = {"scale": "1"}

    @classmethod
    def parse(cls, place: Place) -> Self:
        stride, (height, width, channels) = place.section.integer("stride", 2), place.input
        return cls(**place.common(Shape(height * stride, width * stride, channels)), stride=stride)


@dataclass(frozen=True)
class Dropout(Layer):
    probability: float

    KEYS = "probability dropblock dropblock_size_rel dropblock_size_abs"

    @classmethod
    def parse(cls, place: Place) -> Self:
        probability = place.section.number("probability", 0.2)
        if not 0 <= probability < 1:
            raise place.section.error("this should be at least 0 and below 1.", "probability")
        return cls(**place.common(place.input), probability=probability)


@dataclass(frozen=True)
class Yolo(Layer):
    """The head of YOLOv3 and later. Its input holds x, y, w, h, objectness and classes for each of its anchors."""

    classes: int
    all_anchors_wh: tuple[tuple[float, float], ...]  # Input pixels, for all heads.
    mask: tuple[int, ...]
    scale_x_y: float
    new_coords: bool

    KEYS = (
        "classes num mask anchors scale_x_y new_coords jitter random resize max ignore_thresh truth_thresh iou_thresh "
        "iou_thresh_kind iou_loss iou_normalizer obj_normalizer cls_normalizer delta_normalizer uc_normalizer "
        "objectness_smooth label_smooth_eps focal_loss counters_per_class max_delta nms_kind beta_nms thresh"
    )

    @classmethod
    def parse(cls, place: Place) -> Self:
        section = place.section
        classes, count, sides = section.integer("classes", 20), section.integer("num", 1), section.numbers("anchors")
        if len(sides) < 2 * count or min(sides) <= 0:
            raise section.error(f"num={count} needs {count} pairs of positive width and height.", "anchors")
        mask = section.integers("mask") if "mask" in section.values else list(range(count))
        if not all(0 <= anchor < count for anchor in mask):
            raise section.error(f"with num={count}, the anchors are numbered 0 to {count - 1}.", "mask")
        scale_x_y = section.number("scale_x_y", 1.0)
        if scale_x_y <= 0:
            raise section.error("this should be above 0.", "scale_x_y")
        return cls(
            **place.common(place.input),
            classes=classes,
            all_anchors_wh=tuple((sides[2 * anchor], sides[2 * anchor + 1]) for anchor in range(count)),
            mask=tuple(mask),
            scale_x_y=scale_x_y,
            new_coords=section.switch("new_coords"),
        )

    @property
    def anchors_wh(self) -> list[tuple[float, float]]:
        return [self.all_anchors_wh[anchor] for anchor in self.mask]

    @property
    def slots(self) -> int:
        """How many boxes the head predicts, ordered by row, column and anchor."""
        return self.shape.height * self.shape.width * len(self.mask)

    def channels_for(self, classes: int) -> int:
        return len(self.mask) * (5 + classes)


LAYER_TYPES: dict[str, type[Layer]] = {
    "convolutional": Convolution,
    "maxpool": MaxPool,
    "route": Route,
    "shortcut": Shortcut,
    "upsample": Upsample,
    "dropout": Dropout,
    "yolo": Yolo,
}
