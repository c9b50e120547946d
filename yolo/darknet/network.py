"""A checked network: the one description that drives weights, training and every export."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from yolo.darknet.cfg import Section, format_cfg, read_cfg
from yolo.darknet.heads import Detection, GaussianYolo, Region, Yolo
from yolo.darknet.layer import Head, Layer, Place, Shape
from yolo.darknet.layers import (
    AveragePool,
    Connected,
    Convolution,
    Crop,
    Dropout,
    Gate,
    Local,
    MaxPool,
    Reorg,
    Route,
    Shortcut,
    Upsample,
)
from yolo.errors import YoloError, did_you_mean

logger = logging.getLogger(__name__)

LAYER_TYPES: dict[str, type[Layer]] = {
    "convolutional": Convolution,
    "connected": Connected,
    "local": Local,
    "maxpool": MaxPool,
    "avgpool": AveragePool,
    "route": Route,
    "shortcut": Shortcut,
    "sam": Gate,
    "scale_channels": Gate,
    "reorg": Reorg,
    "reorg3d": Reorg,
    "crop": Crop,
    "upsample": Upsample,
    "dropout": Dropout,
    "detection": Detection,
    "region": Region,
    "yolo": Yolo,
    "Gaussian_yolo": GaussianYolo,
}
MAX_SIDE = 8192
MAX_LAYERS = 2000
MAX_FLOATS = 1 << 30  # For all weights together, and for one picture's output of any layer.
NET_KEYS = (
    "width height channels letter_box batch subdivisions momentum decay learning_rate learning_rate_min burn_in power "
    "max_batches policy steps scales step scale gamma sgdr_cycle sgdr_mult adam B1 B2 eps ema_alpha angle "
    "aspect hue saturation exposure flip blur gaussian_noise mosaic mosaic_bound mixup cutmix resize_step "
    "label_smooth_eps loss_scale use_cuda_graph max_chart_loss min_crop max_crop"
)
TRAINING_KEYS = "stopbackward onlyforward dont_update burnin_update train_only_bn learning_rate"


@dataclass(frozen=True)
class Network:
    net: Section
    image: Shape
    letterbox: bool
    layers: tuple[Layer, ...]

    @property
    def path(self) -> Path:
        return self.net.path

    @property
    def size_wh(self) -> tuple[int, int]:
        return self.image.width, self.image.height

    @property
    def heads(self) -> list[Head]:
        return [layer for layer in self.layers if isinstance(layer, Head)]

    @property
    def trained_heads(self) -> list[Yolo]:
        """The heads, for training, which refuses what it has no recipe for."""
        for layer in (*self.heads, *self.layers):
            if isinstance(layer, Detection | Region | GaussianYolo | Connected | Local | Crop):
                raise layer.section.error("this can be run and exported, but not trained. Use a cfg with [yolo] heads.")
        return [layer for layer in self.layers if isinstance(layer, Yolo)]

    @property
    def anchors_wh(self) -> list[tuple[float, float]]:
        """The anchors that the trained heads use, head by head, in input pixels."""
        return [anchor for head in self.trained_heads for anchor in head.anchors_wh]

    @property
    def classes(self) -> int:
        return self.heads[0].classes

    def array_shapes(self, layers: int | None = None) -> dict[str, tuple[int, ...]]:
        """The stored arrays of all or the first layers, in file order, by checkpoint names such as layer_3/kernel."""
        return {
            f"{layer.name}/{role}": shape
            for layer in self.layers[:layers]
            for role, shape in layer.array_shapes().items()
        }

    @property
    def floats(self) -> int:
        return sum(layer.floats for layer in self.layers)

    def predictor(self, head: Yolo) -> Convolution:
        """The convolution that feeds a head. Training sizes and initialises it for the classes."""
        layer = self.layers[head.index - 1]
        activation = "logistic" if head.new_coords else "linear"
        if not isinstance(layer, Convolution) or layer.activation != activation:
            raise head.section.error(f"to be trained, it must follow a [convolutional] with activation={activation}.")
        return layer

    def to_cfg(self) -> str:
        return format_cfg([self.net, *(layer.section for layer in self.layers)])

    def edited(self, edits: Mapping[int, Mapping[str, object]]) -> "Network":
        """The network with new values for keys, by layer number."""
        sections = [layer.section.with_values(edits.get(layer.index, {})) for layer in self.layers]
        return build_network(self.net, sections)

    def with_size(self, size_wh: tuple[int, int]) -> "Network":
        width, height = size_wh
        net = self.net.with_values({"width": width, "height": height})
        try:
            return build_network(net, [layer.section for layer in self.layers])
        except YoloError as error:
            raise YoloError(f"an input of {width}x{height} does not fit {error}") from None

    def with_classes(self, classes: int) -> "Network":
        edits = {head.index: {"classes": classes} for head in self.heads}
        edits |= {self.predictor(head).index: {"filters": head.channels_for(classes)} for head in self.trained_heads}
        return self.edited(edits)


def read_network(path: Path, classes: int | None = None) -> Network:
    """Reads a cfg. Given `classes`, the heads are sized for that many, whatever the file says."""
    sections = read_cfg(path)
    if not sections or sections[0].name != "net":
        raise YoloError(f"{path}: a Darknet cfg begins with a [net] section that gives width and height. Add one.")
    net, *layer_sections = sections
    _check_keys(net, NET_KEYS, {})
    for section in layer_sections:
        if section.name not in LAYER_TYPES:
            known = [f"[{name}]" for name in LAYER_TYPES]
            advice = did_you_mean(f"[{section.name}]", known) or f" The supported ones are {', '.join(known)}."
            raise section.error(f"this section is not supported.{advice}")
        kind = LAYER_TYPES[section.name]
        _check_keys(section, f"{kind.KEYS} {TRAINING_KEYS}", kind.UNSUPPORTED)
    if classes is None:
        return build_network(net, layer_sections)
    return build_network(net, layer_sections, check_heads=False).with_classes(classes)


def _check_keys(section: Section, known: str, unsupported: Mapping[str, str]) -> None:
    for key, value in section.values.items():
        if key in unsupported:
            if value != unsupported[key]:
                raise section.error("this key is not supported. Use a cfg without it.", key)
        elif key not in known.split():
            advice = did_you_mean(key, known.split())
            logger.warning(f"{section.where(key)}: [{section.name}] has no key {key}, so it is ignored.{advice}")


def build_network(net: Section, sections: Sequence[Section], check_heads: bool = True) -> Network:
    image = Shape(net.integer("height", None), net.integer("width", None), net.integer("channels", 3))
    if image.channels != 3:
        raise net.error("only RGB input is supported. Use channels=3; grey pictures work with it.", "channels")
    if max(image) > MAX_SIDE:
        raise net.error(f"the limit is {MAX_SIDE} pixels.", "width" if image.width > MAX_SIDE else "height")
    if len(sections) > MAX_LAYERS:
        raise sections[MAX_LAYERS].error(f"a network may have at most {MAX_LAYERS} layers.")

    layers: list[Layer] = []
    floats = 0
    for section in sections:
        layer = LAYER_TYPES[section.name].parse(Place(section, image, layers))
        floats += layer.floats
        if max(floats, math.prod(layer.shape)) > MAX_FLOATS:
            raise section.error(f"the weights or this output pass the limit of {MAX_FLOATS:,} numbers. Shrink it.")
        if layers and isinstance(layers[-1], Head) and layers[-1].index in layer.inputs:
            raise section.error("a head's output cannot feed another layer. Put a [route] between them.")
        layers.append(layer)

    network = Network(net, image, net.switch("letter_box"), tuple(layers))
    if not network.heads:
        raise YoloError(
            f"{net.path}: there is no [yolo] or other head, so this is not a detector. Is the file complete?"
        )
    for head in network.heads if check_heads else []:
        if head.classes != network.classes:
            raise head.section.error(f"the first head has classes={network.classes}. Make them equal.", "classes")
        needed = head.channels_for(head.classes)
        if head.shape.channels != needed:
            key = "output" if isinstance(head, Detection) else "filters"
            raise head.section.error(
                f"{head.classes} classes need {key}={needed} in the layer before, "
                f"which gives {head.shape.channels}. Change {key} or classes."
            )
    return network
