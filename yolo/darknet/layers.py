"""The layers of a network's body."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from yolo.darknet.cfg import Section
from yolo.darknet.layer import Layer, Place, Shape

BATCH_NORM_EPSILON = 1e-5
ACTIVATIONS = (
    *("linear", "leaky", "logistic", "relu", "relu6", "mish", "swish", "revleaky", "relie", "loggy", "tanh"),
    *("hardtan", "elu", "selu", "ramp", "lhtan", "plse", "stair", "gelu", "hard_mish"),
)
MAX_PADDING = 256  # Pixels on each side of a map.
_STATISTICS = ("scale", "mean", "variance")
_LOADING_KEYS = dict.fromkeys(["dontload", "dontloadscales", "numload"], "0")


def _check_padding(section: Section, padding: int) -> None:
    if padding > MAX_PADDING:
        raise section.error(
            f"it pads by {padding:,} pixels, and the limit is {MAX_PADDING}. Check its size and padding."
        )


@dataclass(frozen=True)
class Activated(Layer):
    activation: str


@dataclass(frozen=True)
class Convolution(Activated):
    input_channels: int
    size: int
    stride: int
    padding: int  # Pixels on each side.
    groups: int
    dilation: int
    batch_normalize: bool
    owner: str  # The name of the layer whose arrays it uses: its own, unless it has share_index.

    KEYS = "filters size stride pad padding groups dilation share_index batch_normalize activation"
    UNSUPPORTED: ClassVar = (
        {"stride_x": "", "stride_y": ""}
        | _LOADING_KEYS
        | dict.fromkeys(["antialiasing", "xnor", "binary", "bin_output", "flipped"], "0")
    )

    @classmethod
    def parse(cls, place: Place) -> Self:
        section, (height, width, channels) = place.section, place.input
        filters, size, stride, groups = (section.integer(key, 1) for key in ("filters", "size", "stride", "groups"))
        if channels % groups or filters % groups:
            raise section.error(f"this must divide the {channels} input channels and {filters} filters.", "groups")
        padding = size // 2 if section.switch("pad") else section.integer("padding", 0, least=0)
        dilation = section.integer("dilation", 1) if size > 1 else 1
        if dilation > 1 and (2 * padding != size - 1 or stride > 1):
            raise section.error("this needs an odd size, pad=1 and stride=1.", "dilation")
        _check_padding(section, padding * dilation)
        height, width = ((side + 2 * padding - size) // stride + 1 for side in (height, width))
        layer = cls(
            **place.common(Shape(height, width, filters)),
            input_channels=channels,
            size=size,
            stride=stride,
            padding=padding * dilation,
            groups=groups,
            dilation=dilation,
            owner=f"layer_{len(place.earlier)}",
            batch_normalize=section.switch("batch_normalize"),
            activation=section.word("activation", "logistic", ACTIVATIONS),
        )
        if "share_index" not in section.values:
            return layer
        source = place.earlier[place.references("share_index")[0]]
        if not isinstance(source, Convolution) or source.array_shapes() != layer.array_shapes():
            raise section.error(
                "this must name a convolution of the same shape that has its own weights.", "share_index"
            )
        return replace(layer, owner=source.name)

    def array_shapes(self) -> dict[str, tuple[int, ...]]:
        """The kernel has TensorFlow's layout: y, x, channels, filters."""
        if self.owner != self.name:
            return {}
        filters = self.shape.channels
        vectors = ("bias", *_STATISTICS) if self.batch_normalize else ("bias",)
        kernel = (self.size, self.size, self.input_channels // self.groups, filters)
        return {**dict.fromkeys(vectors, (filters,)), "kernel": kernel}

    @property
    def fan_in(self) -> int:
        return self.size**2 * self.input_channels // self.groups


@dataclass(frozen=True)
class Connected(Activated):
    input_count: int
    batch_normalize: bool

    KEYS = "output batch_normalize activation"
    UNSUPPORTED: ClassVar = _LOADING_KEYS

    @classmethod
    def parse(cls, place: Place) -> Self:
        return cls(
            **place.common(Shape(1, 1, place.section.integer("output", 1))),
            input_count=math.prod(place.input),
            batch_normalize=place.section.switch("batch_normalize"),
            activation=place.section.word("activation", "logistic", ACTIVATIONS),
        )

    def array_shapes(self) -> dict[str, tuple[int, ...]]:
        """The matrix's columns follow the input in the order channel, y, x."""
        outputs = self.shape.channels
        statistics = dict.fromkeys(_STATISTICS if self.batch_normalize else (), (outputs,))
        return {"bias": (outputs,), "matrix": (outputs, self.input_count), **statistics}

    @property
    def fan_in(self) -> int:
        return self.input_count


@dataclass(frozen=True)
class Local(Activated):
    """A convolution with other weights at each position."""

    input_channels: int
    size: int
    stride: int
    padding: int  # Pixels on each side.

    KEYS = "filters size stride pad activation"
    UNSUPPORTED: ClassVar = _LOADING_KEYS

    @classmethod
    def parse(cls, place: Place) -> Self:
        section, (height, width, channels) = place.section, place.input
        filters, size, stride = (section.integer(key, 1) for key in ("filters", "size", "stride"))
        padding = section.integer("pad", 0, least=0)
        if padding and 2 * padding != size - 1:
            raise section.error(f"here it counts pixels, and must be 0 or half of an odd size, not size={size}.", "pad")
        height, width = ((side + 2 * padding - size) // stride + 1 for side in (height, width))
        return cls(
            **place.common(Shape(height, width, filters)),
            input_channels=channels,
            size=size,
            stride=stride,
            padding=padding,
            activation=section.word("activation", "logistic", ACTIVATIONS),
        )

    def array_shapes(self) -> dict[str, tuple[int, ...]]:
        """Each kernel's entries are in the order channel, y, x."""
        height, width, filters = self.shape
        return {"bias": (filters, height, width), "kernels": (height * width, filters, self.fan_in)}

    @property
    def fan_in(self) -> int:
        return self.size**2 * self.input_channels


@dataclass(frozen=True)
class BatchNorm(Layer):
    UNSUPPORTED: ClassVar = _LOADING_KEYS

    @classmethod
    def parse(cls, place: Place) -> Self:
        return cls(**place.common(place.input))

    def array_shapes(self) -> dict[str, tuple[int, ...]]:
        """As in AlexeyAB's fork. The original stores no bias."""
        return dict.fromkeys(("bias", *_STATISTICS), (self.shape.channels,))


@dataclass(frozen=True)
class AveragePool(Layer):
    @classmethod
    def parse(cls, place: Place) -> Self:
        return cls(**place.common(Shape(1, 1, place.input.channels)))


@dataclass(frozen=True)
class Pool(Layer):
    """[maxpool] and [local_avgpool]. Both leave the padding out of their windows."""

    is_average: bool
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
        if padding > 2 * (size - 1):
            raise section.error(f"a window would hold only padding. Use at most {2 * (size - 1)}.", "padding")
        _check_padding(section, padding // 2)
        height, width = ((side + padding - size) // stride + 1 for side in (height, width))
        common = place.common(Shape(height, width, channels))
        return cls(**common, is_average=section.name == "local_avgpool", size=size, stride=stride, padding=padding)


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
class Shortcut(Activated):
    KEYS = "from activation"
    UNSUPPORTED: ClassVar = {"weights_type": "none", "alpha": "1", "beta": "1"}

    @classmethod
    def parse(cls, place: Place) -> Self:
        sources = [place.previous, *place.references("from")]
        place.require_same_size(sources, "from")
        activation = place.section.word("activation", "linear", ACTIVATIONS)
        return cls(**place.common(place.input, sources), activation=activation)


@dataclass(frozen=True)
class Gate(Activated):
    """[sam] and [scale_channels]: the previous layer's output multiplies that of an earlier one."""

    KEYS = "from activation scale_wh"

    @classmethod
    def parse(cls, place: Place) -> Self:
        section, source = place.section, place.references("from")[0]
        needed = shape = place.shape_of(source)
        if section.name == "scale_channels":
            needed = shape._replace(channels=1) if section.switch("scale_wh") else Shape(1, 1, shape.channels)
        if place.input != needed:
            raise section.error(f"the layer before must give {needed}, but gives {place.input}.", "from")
        activation = section.word("activation", "linear", ACTIVATIONS)
        return cls(**place.common(shape, [place.previous, source]), activation=activation)


@dataclass(frozen=True)
class Reorg(Layer):
    """[reorg3d] is space-to-depth. [reorg], of YOLOv2, has the same shapes and another permutation."""

    stride: int
    is_space_to_depth: bool

    KEYS = "stride"
    UNSUPPORTED: ClassVar = {"reverse": "0", "flatten": "0", "extra": "0"}

    @classmethod
    def parse(cls, place: Place) -> Self:
        stride, (height, width, channels) = place.section.integer("stride", 1), place.input
        is_space_to_depth = place.section.name == "reorg3d"
        if height % stride or width % stride or (channels % stride**2 and not is_space_to_depth):
            raise place.section.error(f"this does not divide its {place.input} input. Change the size.", "stride")
        shape = Shape(height // stride, width // stride, channels * stride**2)
        return cls(**place.common(shape), stride=stride, is_space_to_depth=is_space_to_depth)


@dataclass(frozen=True)
class Crop(Layer):
    """The first layer of the 2015 networks: a centre crop that also takes 0..1 to -1..1."""

    rescales: bool

    KEYS = "crop_height crop_width noadjust flip angle saturation exposure shift"

    @classmethod
    def parse(cls, place: Place) -> Self:
        height, width = (place.section.integer(key, 1) for key in ("crop_height", "crop_width"))
        if height > place.input.height or width > place.input.width:
            raise place.section.error(f"the crop is larger than its {place.input} input. Use a larger input.")
        return cls(
            **place.common(Shape(height, width, place.input.channels)), rescales=not place.section.switch("noadjust")
        )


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
