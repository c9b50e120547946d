"""One Pascal VOC XML file, read as written. Only a name and four numbers are required of an object."""

import math
from pathlib import Path
from typing import NamedTuple

from lxml import etree

from yolo.datasets.names import clean_name
from yolo.datasets.problems import UnusableError

MAX_XML_BYTES = 16 << 20
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_TRUE = ("1", "1.0", "true")
_FALSE = ("", "0", "0.0", "false", "unspecified")


class VocObject(NamedTuple):
    name: str
    corners: tuple[float, ...]  # xmin, ymin, xmax, ymax, in the file's own pixels.
    difficult: bool
    truncated: bool
    pose: str


class VocFile(NamedTuple):
    image_names: list[str]  # The base names in <filename> and <path>.
    size_wh: tuple[int, int] | None
    objects: list[VocObject]
    faults: list[tuple[str, str]]  # The kind and message for each doubtful or unusable object.
    lost_objects: int


def _texts(element: etree._Element | None) -> dict[str, str]:
    """The text of each direct child. Deeper tags, such as the <name> of a <part>, are not the object's."""
    return {} if element is None else {child.tag: (child.text or "").strip() for child in reversed(element)}


def _number(text: str | None) -> float:
    try:
        number = float(text or "")
    except ValueError:
        return math.nan
    return number if math.isfinite(number) else math.nan


def _parse(path: Path) -> etree._Element:
    parser = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True)
    try:
        if path.stat().st_size > MAX_XML_BYTES:
            raise UnusableError("bad_xml", f"larger than the limit of {MAX_XML_BYTES >> 20} MB. Skipped.")
        root = etree.fromstring(path.read_bytes().lstrip(), parser)
    except OSError as error:
        raise UnusableError("bad_xml", f"cannot be read ({error.strerror}). Skipped.") from None
    except etree.XMLSyntaxError as error:
        advice = "Skipped; mend the XML and save it as UTF-8."
        raise UnusableError("bad_xml", f"{str(error.msg).strip()}. {advice}") from None
    if next(root.iter(etree.Entity), None) is not None:
        raise UnusableError("bad_xml", "XML entities are not expanded. Skipped; write the text itself.")
    if root.tag != "annotation":
        advice = " From CVAT, export as PASCAL VOC." if root.tag == "annotations" else ""
        raise UnusableError("not_voc", f"its root is <{root.tag}>, not <annotation>. Skipped.{advice}")
    return root


def read_voc(path: Path) -> VocFile:
    root = _parse(path)
    objects, faults, lost = [], [], 0
    for number, element in enumerate(root.findall("object"), 1):
        texts = _texts(element)
        name = clean_name(texts.get("name", ""))
        subject = f"object {number} ({name or 'no name'})"
        boxes = [_texts(box) for box in element.findall("bndbox")]
        if not (name and boxes):
            faults.append(("bad_object", f"{subject} needs a <name> and a <bndbox>. Dropped."))
            lost += 1
            continue
        difficult = texts.get("difficult", "").lower()
        if difficult not in _TRUE + _FALSE:
            faults.append(("bad_flag", f"{subject} has <difficult> {difficult!r}. Taken as 0; write 0 or 1."))
        for attribute in map(_texts, element.findall("attributes/attribute")):
            if attribute.get("name") == "rotation" and abs(_number(attribute.get("value"))) > 0:
                faults.append(("rotated_box", f"{subject} is rotated, so its box may not enclose it. Kept."))
        for box in boxes:
            corners = tuple(_number(box.get(key)) for key in _CORNERS)
            if bad := [key for key, value in zip(_CORNERS, corners, strict=True) if math.isnan(value)]:
                written = box.get(bad[0], "")[:30]
                faults.append(("bad_object", f"{subject} has <{bad[0]}> {written!r}, not a number. Dropped."))
                lost += 1
                continue
            truncated = texts.get("truncated", "").lower() in _TRUE
            objects.append(VocObject(name, corners, difficult in _TRUE, truncated, texts.get("pose") or "Unspecified"))

    size = _texts(root.find("size"))
    width, height = _number(size.get("width")), _number(size.get("height"))
    size_wh = (round(width), round(height)) if width >= 1 and height >= 1 else None
    paths = (root.findtext(tag, "").strip().replace("\\", "/") for tag in ("filename", "path"))
    return VocFile([path.rpartition("/")[2] for path in paths if path], size_wh, objects, faults, lost)
