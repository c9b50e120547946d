"""The short YOLOv1 cfgs of the 2016 TensorFlow port, such as yolo-3c: no [net], and a head of only classes and side."""

from collections.abc import Sequence

from yolo.darknet.cfg import Section

SIDE = 448
_IMPLIED: dict[str, dict[str, object]] = {
    "convolutional": {"activation": "leaky"},
    "connected": {"activation": "linear"},
    "maxpool": {"padding": 0},
    "dropout": {"probability": 0.5},
    "detection": {"num": 2, "coords": 4, "sqrt": 1, "rescore": 1, "coord_scale": 5, "noobject_scale": 0.5},
}


def is_short(sections: Sequence[Section]) -> bool:
    return bool(sections) and sections[-1].name == "detection" and all(section.name != "net" for section in sections)


def complete(sections: Sequence[Section]) -> list[Section]:
    """The valid Darknet cfg that computes the same."""

    def implied(name: str, **values: int) -> Section:
        return Section(name, sections[0].path, sections[0].line, is_implied=True).with_values(values)

    completed = [implied("net", width=SIDE, height=SIDE, channels=3)]
    if sections[0].name != "crop":  # It takes the pixels to -1..1.
        completed.append(implied("crop", crop_width=SIDE, crop_height=SIDE))
    for section in sections:
        section = section.with_values({**_IMPLIED.get(section.name, {}), **section.values})
        if section.name == "convolutional" and section.switch("pad") and section.integer("size", 1) > 3:
            section = section.with_values({"pad": 0, "padding": 1})  # The port counted pad in pixels.
        completed.append(section)
    return completed
