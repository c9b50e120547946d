"""Every fault of a cfg at once. Reading one stops at the first."""

import logging
from collections.abc import Callable
from dataclasses import replace

from yolo.darknet import training_keys
from yolo.darknet.cfg import Section, read_cfg
from yolo.darknet.layers import ACTIVATIONS
from yolo.darknet.network import (
    LAYER_TYPES,
    MISSPELT,
    NET_KEYS,
    TRAINING_KEYS,
    build,
    check_section_name,
    complete_sections,
    head_faults,
    require_harmless,
)
from yolo.support.errors import MAX_LISTED, YoloError, did_you_mean, raise_all
from yolo.support.storage import Location

logger = logging.getLogger(__name__)

_WORDS = {
    "activation": ACTIVATIONS,
    "policy": training_keys.POLICIES,
    "iou_loss": training_keys.IOU_LOSSES,
    "iou_thresh_kind": ("iou",),
    "nms_kind": ("default", "greedynms", "diounms", "cornersnms"),
}
_REQUIRED = {"net": ["width", "height"], "route": ["layers"], "detection": ["coords"]}
_REQUIRED |= {name: ["from"] for name in ("shortcut", "sam", "scale_channels")}
_REQUIRED |= {name: ["anchors"] for name in ("region", "yolo", "Gaussian_yolo")}
_SHAPE_KEYS = "width height channels filters output size stride pad padding groups group_id layers from classes num"


def review_cfg(path: Location) -> tuple[list[str], list[str]]:
    """The faults, and the keys that would be ignored. A key that is nearly a known one counts as a fault."""
    faults: list[str] = []
    ignored: list[str] = []

    def passes(action: Callable[..., object], *arguments: object) -> bool:
        try:
            action(*arguments)
        except YoloError as error:
            faults.extend({str(error)} - set(faults))
            return False
        return True

    sections = read_cfg(path, faults)
    try:
        sections = complete_sections(path, sections)
    except YoloError as error:
        return [*faults, str(error)], []
    has_shapes, mended = not faults, []
    for number, section in enumerate(sections):
        if len(faults) > MAX_LISTED:
            return faults, ignored
        if number and not passes(check_section_name, section):
            has_shapes = False
            continue
        kind = LAYER_TYPES.get(section.name)
        known = (f"{kind.KEYS} {TRAINING_KEYS}" if kind else NET_KEYS).split()
        bad = [
            key
            for key in _REQUIRED.get(section.name, ())
            if key not in section.values and not passes(section.numbers, key)
        ]
        for key in section.values:
            if kind and key in kind.UNSUPPORTED:
                passes(require_harmless, section, key, kind.UNSUPPORTED[key])
            elif key not in known:
                advice = did_you_mean(key.lower(), known, MISSPELT)
                (faults if advice else ignored).append(
                    f"{section.where(key)}: [{section.name}] has no key {key}.{advice}"
                )
                bad += [name for name in known if advice.endswith(f" {name}?")]
            elif not (passes(section.word, key, "", _WORDS[key]) if key in _WORDS else passes(section.numbers, key)):
                bad.append(key)
        has_shapes &= not any(key in f"{_SHAPE_KEYS} mask anchors coords side".split() for key in bad)
        mended.append(replace(section, values={key: value for key, value in section.values.items() if key not in bad}))
    if has_shapes:  # Otherwise each wrong shape would only echo a fault above.
        passes(_check_shapes, mended, faults)
    return faults, ignored


def _check_shapes(sections: list[Section], faults: list[str]) -> None:
    faults += map(str, head_faults(build(sections[0], sections[1:])))


def analyze_cfg(path: Location) -> None:
    faults, ignored = review_cfg(path)
    for words in ignored:
        logger.warning(f"{words} It is ignored.")
    raise_all(faults)
    logger.info(f"{path}: no faults. `yolotf summary` shows its layers.")
