"""A checked network: the one description that drives weights, training and every export."""

import difflib
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from yolo.darknet import short_cfg
from yolo.darknet.cfg import Section, format_cfg, read_cfg
from yolo.darknet.heads import AnchorHead, GaussianYolo, Region, Yolo, YoloV1Head
from yolo.darknet.layer import Head, Layer, Place, Shape
from yolo.darknet.layers import (
    AveragePool,
    BatchNorm,
    Connected,
    Convolution,
    Crop,
    Dropout,
    Gate,
    Local,
    Pool,
    Reorg,
    Route,
    Shortcut,
    Upsample,
)
from yolo.support.errors import YoloError, did_you_mean
from yolo.support.ownership import Ledger
from yolo.support.storage import Location

logger = logging.getLogger(__name__)

LAYER_TYPES: dict[str, type[Layer]] = {
    "convolutional": Convolution,
    "connected": Connected,
    "local": Local,
    "batchnorm": BatchNorm,
    "maxpool": Pool,
    "local_avgpool": Pool,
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
    "detection": YoloV1Head,
    "region": Region,
    "yolo": Yolo,
    "Gaussian_yolo": GaussianYolo,
}
_REFUSED = (
    dict.fromkeys(["crnn", "rnn", "gru", "lstm", "conv_lstm"], "recurrent networks are not supported")
    | dict.fromkeys(["select", "conv-select", "extract", "conv-extract"], "darkflow's surgery is not supported")
    | dict.fromkeys(["softmax", "cost"], "it ends a classifier, not a detector")
    | {"contrastive": "contrastive networks are not supported"}
)
LETTERBOX_GREY = 128
MAX_SIDE = 8192
MAX_LAYERS = 2000
MAX_FLOATS = 1 << 30  # For all weights together, and for one image's output of any layer.
NET_KEYS = (
    "width height channels letter_box batch subdivisions momentum decay learning_rate learning_rate_min burn_in power "
    "max_batches policy steps scales step scale gamma sgdr_cycle sgdr_mult adam B1 B2 eps ema_alpha angle "
    "aspect hue saturation exposure flip blur gaussian_noise mosaic mosaic_bound mixup cutmix resize_step "
    "label_smooth_eps loss_scale use_cuda_graph max_chart_loss min_crop max_crop"
)
TRAINING_KEYS = "stopbackward onlyforward dont_update burnin_update train_only_bn learning_rate"
_OUTPUT_KEYS = (  # Without one of these, the same weights give other boxes.
    "width height channels letter_box filters size stride pad padding groups group_id dilation share_index "
    "batch_normalize activation output layers from scale_wh crop_height crop_width noadjust classes num mask anchors "
    "scale_x_y new_coords softmax side coords sqrt"
)
MISSPELT = 0.75  # How like a known key another must be, to be taken for a slip.


@dataclass(frozen=True)
class Network:
    net: Section
    image: Shape
    letterbox: bool
    layers: tuple[Layer, ...]

    @property
    def path(self) -> Location:
        return self.net.path

    @property
    def size_wh(self) -> tuple[int, int]:
        return self.image.width, self.image.height

    @property
    def heads(self) -> list[Head]:
        return [layer for layer in self.layers if isinstance(layer, Head)]

    @property
    def anchor_heads(self) -> list[AnchorHead]:
        return [layer for layer in self.layers if isinstance(layer, AnchorHead)]

    @property
    def anchors_wh(self) -> list[tuple[float, float]]:
        """The anchors that the heads use, head by head, in input pixels."""
        return [anchor for head in self.anchor_heads for anchor in head.anchors_wh]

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

    @property
    def flops(self) -> int:
        return sum(layer.flops for layer in self.layers)

    @property
    def stem_layers(self) -> int:
        """How many come before the first at stride 8."""
        return next((layer.index for layer in self.layers if 8 * layer.shape.width <= self.image.width + 7), 0)

    @property
    def has_fixed_size(self) -> bool:
        """Whether its weights fit only one size of input."""
        return any(isinstance(layer, Connected | Local) for layer in self.layers)

    def predictor(self, head: Head) -> Convolution | Connected:
        """The layer that feeds a head. Training sizes and initialises it for the classes."""
        layer = self.layers[head.index - 1]
        name = "connected" if isinstance(head, YoloV1Head) else "convolutional"
        activation = "logistic" if isinstance(head, AnchorHead) and head.new_coords else "linear"
        if isinstance(layer, Convolution | Connected) and (layer.section.name, layer.activation) == (name, activation):
            return layer
        raise head.section.error(f"to be trained, it must follow a [{name}] with activation={activation}.")

    def to_cfg(self) -> str:
        net = self.net.with_values({"channels": 3})  # Darknet has no default for it.
        sections = [layer.section for layer in self.layers]
        for head in self.heads:
            if isinstance(head, Yolo) and "mask" not in head.section.values:  # OpenCV has no default for it.
                sections[head.index] = head.section.with_values({"mask": ",".join(map(str, head.mask))})
        return format_cfg([net, *sections])

    def edited(self, edits: Mapping[int, Mapping[str, object]]) -> Network:
        """The network with new values for keys, by layer number."""
        sections = [layer.section.with_values(edits.get(layer.index, {})) for layer in self.layers]
        return _checked(build(self.net, sections))

    def with_size(self, size_wh: tuple[int, int]) -> Network:
        width, height = size_wh
        net = self.net.with_values({"width": width, "height": height})
        sections = [layer.section for layer in self.layers]
        if isinstance(crop := self.layers[0], Crop):  # It keeps its margins.
            margins = self.image.width - crop.shape.width, self.image.height - crop.shape.height
            sections[0] = crop.section.with_values(
                {"crop_width": width - margins[0], "crop_height": height - margins[1]}
            )
        try:
            return _checked(build(net, sections))
        except YoloError as error:
            stride = max(self.image.width // head.shape.width for head in self.anchor_heads or self.layers[:1])
            if width % stride or height % stride:
                nearest = "x".join(str(stride * max(1, round(side / stride))) for side in size_wh)
                raise YoloError(
                    f"{self.path}: an input of {width}x{height} does not fit. This network shrinks the image "
                    f"{stride} times, so its sides must be multiples of {stride}. Use {nearest}."
                ) from None
            raise YoloError(f"an input of {width}x{height} does not fit {error}") from None

    def with_letterbox(self, letterbox: bool) -> Network:
        if letterbox == self.letterbox:
            return self
        return replace(self, net=self.net.with_values({"letter_box": 1 if letterbox else None}), letterbox=letterbox)

    def with_classes(self, classes: int) -> Network:
        stale = {} if classes == self.classes else {"counters_per_class": None}
        edits: dict[int, Mapping[str, object]] = {head.index: {"classes": classes, **stale} for head in self.heads}
        edits |= {self.predictor(head).index: {_width_key(head): head.channels_for(classes)} for head in self.heads}
        return self.edited(edits)


def _width_key(head: Head) -> str:
    return "output" if isinstance(head, YoloV1Head) else "filters"


def read_network(path: Location, classes: int | None = None) -> Network:
    """Reads a detector's cfg. Given `classes`, the heads are sized for that many, whatever the file says."""
    net, *sections = _check_sections(path, read_cfg(path))
    network = build(net, sections)
    return network.with_classes(classes) if classes and network.heads else _checked(network)


def read_body(path: Location) -> Network:
    """Reads a cfg for the sake of its weights alone. It may be a classifier's, and have no head."""
    net, *sections = _check_sections(path, [s for s in read_cfg(path) if s.name not in ("softmax", "cost")])
    return build(net, sections)


def complete_sections(path: Location, sections: list[Section]) -> list[Section]:
    """They begin with [net], which a short cfg only implies."""
    if short_cfg.is_short(sections):
        sections = short_cfg.complete(sections)
    if not sections or sections[0].name != "net":
        raise YoloError(
            f"{path}: a Darknet cfg begins with a [net] section that gives width and height. Add it at the top."
        )
    return sections


def _check_sections(path: Location, sections: list[Section]) -> list[Section]:
    sections = complete_sections(path, sections)
    for section in sections[1:]:
        check_section_name(section)
    sections[0] = _check_keys(sections[0], NET_KEYS, {})
    for number, section in enumerate(sections[1:], 1):
        kind = LAYER_TYPES[section.name]
        sections[number] = _check_keys(section, f"{kind.KEYS} {TRAINING_KEYS}", kind.UNSUPPORTED)
        if issubclass(kind, AnchorHead) and len(section.numbers("anchors")) % 2:
            logger.warning(f"{section.where('anchors')}: the anchors do not pair up. Is a comma missing?")
    return sections


def check_section_name(section: Section) -> None:
    if section.name in _REFUSED:
        raise section.error(f"{_REFUSED[section.name]}. Use a cfg without this section.")
    if section.name not in LAYER_TYPES:
        known = [f"[{name}]" for name in LAYER_TYPES]
        advice = did_you_mean(f"[{section.name}]", known) or f" The supported ones are {', '.join(known)}."
        raise section.error(f"this section is not supported.{advice}")


def require_harmless(section: Section, key: str, harmless: str) -> None:
    if section.values[key] != harmless:
        raise section.error("this key is not supported. Use a cfg without it.", key)


def _check_keys(section: Section, known: str, unsupported: Mapping[str, str]) -> Section:
    for key in list(section.values):
        if key in unsupported:
            require_harmless(section, key, unsupported[key])
        elif key not in known.split():
            fault = f"{section.where(key)}: [{section.name}] has no key {key}"
            nearest = difflib.get_close_matches(key.lower(), [*known.split(), *unsupported], 1, MISSPELT)
            # Another section's key, such as coords in [yolo], is a leftover and no slip.
            if nearest and nearest[0] in (*_OUTPUT_KEYS.split(), *unsupported) and key not in _OUTPUT_KEYS.split():
                if not _is_as_trained(section.path):
                    raise YoloError(f"{fault}. Did you mean {nearest[0]}? Correct it, or remove the line.")
                section = section.with_values({key: None})
            logger.warning(f"{fault}, so it is ignored.{did_you_mean(key, known.split())}")
    return section


def _is_as_trained(cfg: Location) -> bool:
    """Whether it is the unchanged cfg of a run or an export. Up to 0.3.0, those could have a misspelt key."""
    is_ours = cfg.name == "model.cfg" and any(cfg.with_name(name).exists() for name in ("run.json", "model.json"))
    return is_ours and not Ledger(cfg.parent).has_changed(cfg)


def build(net: Section, sections: Sequence[Section]) -> Network:
    image = Shape(net.integer("height", None), net.integer("width", None), net.integer("channels", 3))
    if image.channels != 3:
        raise net.error("only RGB input is supported. Use channels=3; grey images work with it.", "channels")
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
    return Network(net, image, net.switch("letter_box"), tuple(layers))


def _checked(network: Network) -> Network:
    for fault in head_faults(network):
        raise fault
    return network


def head_faults(network: Network) -> Iterator[YoloError]:
    if not network.heads:
        yield YoloError(
            f"{network.path}: there is no [yolo] or other head, so this is not a detector. Is the file complete?"
        )
    for head in network.heads:
        needed, key = head.channels_for(head.classes), _width_key(head)
        if head.classes != network.classes:
            yield head.section.error(f"the first head has classes={network.classes}. Make them equal.", "classes")
        elif head.shape.channels != needed:
            yield head.section.error(
                f"{head.classes} classes need {key}={needed} in the layer before, "
                f"which gives {head.shape.channels}. Change {key} or classes."
            )
