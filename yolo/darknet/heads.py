"""The detection heads of each YOLO version."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from yolo.darknet.cfg import Section
from yolo.darknet.layer import Head, Place

_SCALE_KEYS = "coord_scale object_scale noobject_scale class_scale"


@dataclass(frozen=True)
class AnchorHead(Head):
    """A head whose input holds, at each cell and for each of its anchors, a box, objectness and the classes."""

    all_anchors_wh: tuple[tuple[float, float], ...]  # Input pixels, for all heads.
    mask: tuple[int, ...]
    scale_x_y: float = 1.0
    new_coords: bool = False

    BOX_ENTRIES: ClassVar[int] = 4

    @property
    def anchors_wh(self) -> list[tuple[float, float]]:
        return [self.all_anchors_wh[anchor] for anchor in self.mask]

    @property
    def slots(self) -> int:
        return self.shape.height * self.shape.width * len(self.mask)

    def channels_for(self, classes: int) -> int:
        return len(self.mask) * (self.BOX_ENTRIES + 1 + classes)

    def class_channels(self) -> np.ndarray:
        return np.arange(self.shape.channels).reshape(len(self.mask), -1)[:, -self.classes :]

    def centre_channels(self) -> np.ndarray:
        """[anchors, 2]: the channels of its input that give x and y."""
        return np.arange(self.shape.channels).reshape(len(self.mask), -1)[:, [0, self.BOX_ENTRIES // 4]]


def _read_anchors(section: Section) -> tuple[tuple[float, float], ...]:
    count, sides = section.integer("num", 1), section.numbers("anchors")
    if len(sides) == 2 * count - 1:  # A stock cfg lacks a comma, and was trained so.
        sides.append(0.5)
    if len(sides) < 2 * count or min(sides) <= 0:
        raise section.error(f"num={count} needs {count} pairs of positive width and height.", "anchors")
    return tuple((sides[2 * anchor], sides[2 * anchor + 1]) for anchor in range(count))


@dataclass(frozen=True)
class Yolo(AnchorHead):
    """The head of YOLOv3 and later."""

    KEYS = (
        "classes num mask anchors scale_x_y new_coords jitter random resize max ignore_thresh truth_thresh iou_thresh "
        "iou_thresh_kind iou_loss iou_normalizer obj_normalizer cls_normalizer delta_normalizer uc_normalizer "
        "objectness_smooth label_smooth_eps focal_loss counters_per_class max_delta nms_kind beta_nms thresh"
    )

    @classmethod
    def parse(cls, place: Place) -> Self:
        section = place.section
        anchors_wh = _read_anchors(section)
        count = len(anchors_wh)
        mask = section.integers("mask") if "mask" in section.values else list(range(count))
        if not all(0 <= anchor < count for anchor in mask):
            raise section.error(f"with num={count}, the anchors are numbered 0 to {count - 1}.", "mask")
        scale_x_y = section.number("scale_x_y", 1.0)
        if scale_x_y <= 0:
            raise section.error("this should be above 0.", "scale_x_y")
        return cls(
            **place.common(place.input),
            classes=section.integer("classes", 20),
            all_anchors_wh=anchors_wh,
            mask=tuple(mask),
            scale_x_y=scale_x_y,
            new_coords=section.switch("new_coords"),
        )


@dataclass(frozen=True)
class GaussianYolo(Yolo):
    """Each of x, y, w and h is followed by its uncertainty."""

    BOX_ENTRIES = 8
    UNSUPPORTED: ClassVar = {"yolo_point": "center", "new_coords": "0"}


@dataclass(frozen=True)
class Region(AnchorHead):
    """The head of YOLOv2, with a softmax over the classes."""

    KEYS = f"classes num anchors softmax bias_match rescore thresh jitter random max {_SCALE_KEYS}"
    KEYS += " absolute sqrt log focal_loss resize"
    UNSUPPORTED: ClassVar = {"tree": "", "map": "", "coords": "4", "classfix": "0"}

    @classmethod
    def parse(cls, place: Place) -> Self:
        section = place.section
        if not section.switch("softmax"):
            raise section.error(
                "the Darknet forks give different scores without softmax=1. Use a cfg with it.", "softmax"
            )
        # Its anchors are written in grid cells.
        cell_width, cell_height = place.image.width / place.input.width, place.image.height / place.input.height
        anchors_wh = tuple((width * cell_width, height * cell_height) for width, height in _read_anchors(section))
        return cls(
            **place.common(place.input),
            classes=section.integer("classes", 20),
            all_anchors_wh=anchors_wh,
            mask=tuple(range(len(anchors_wh))),
        )


@dataclass(frozen=True)
class YoloV1Head(Head):
    """The head of YOLOv1. Its input is three flat blocks: each cell's classes, then confidences, then boxes."""

    side: int
    boxes_per_cell: int
    has_root_sizes: bool
    softmax: bool

    KEYS = f"classes side num coords sqrt softmax rescore forced random jitter max {_SCALE_KEYS}"

    @classmethod
    def parse(cls, place: Place) -> Self:
        section = place.section
        if section.integer("coords", None) != 4:
            raise section.error("a box has four numbers. Use coords=4.", "coords")
        if place.input[:2] != (1, 1):
            raise section.error(f"it must follow a [connected] layer, but its input is {place.input}.")
        return cls(
            **place.common(place.input),
            classes=section.integer("classes", 1),
            side=section.integer("side", 7),
            boxes_per_cell=section.integer("num", 1),
            has_root_sizes=section.switch("sqrt"),
            softmax=section.switch("softmax"),
        )

    @property
    def slots(self) -> int:
        return self.side**2 * self.boxes_per_cell

    def channels_for(self, classes: int) -> int:
        return self.side**2 * classes + 5 * self.slots

    def class_channels(self) -> np.ndarray:
        return np.arange(self.side**2 * self.classes).reshape(-1, self.classes)
