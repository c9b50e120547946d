"""Pascal VOC XML, read as written. Only a name and four numbers are required of an object."""

import math
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from lxml import etree

from yolo.datasets.annotation import Annotation, Found, Object, Pair
from yolo.datasets.names import clean_name
from yolo.datasets.pairing import Pictures, one_pair_per_picture, only_picture
from yolo.datasets.problems import Problem, UnusableError

MAX_XML_BYTES = 16 << 20
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_TRUE = ("1", "1.0", "true")
_FALSE = ("", "0", "0.0", "false", "unspecified")
_OTHER_SHAPES = ("robndbox", "polygon", "point", "line")
_STATES_ENCODING = re.compile(rb"\xef\xbb\xbf|\xff\xfe|\xfe\xff|<\?xml[^>]*encoding")


def is_voc(path: Path) -> bool:
    """XML that does not parse counts, so that its fault is reported."""
    try:
        _parse(path, None)
    except UnusableError as error:
        return error.kind != "not_voc"
    return True


def find_voc(xmls: Sequence[Path], pictures: Pictures, encoding: str | None) -> Found:
    pairs, problems = [], []
    for xml in xmls:
        try:
            pairs.append(Pair(xml, _find_image(xml, pictures, encoding), partial(read_voc, xml, encoding)))
        except UnusableError as error:
            problems.append(Problem(str(xml), error.kind, str(error)))
    pairs, rivals = one_pair_per_picture(pairs)
    return Found(pairs, problems + rivals)


def _find_image(xml: Path, pictures: Pictures, encoding: str | None) -> Path:
    """Goes by the XML's own name first, since <filename> is often stale."""
    found = pictures.closest(xml, xml.stem)
    if len(found) != 1:
        named = read_voc(xml, encoding).image_names
        for stem in (stem for name in [xml.stem, *named] for stem in (name, name.rpartition(".")[0])):
            found = found or pictures.closest(xml, stem)
        found = [image for image in found if image.name in named] or found
    return only_picture(found, "no picture has its name or its <filename>")


def _texts(element: etree._Element | None) -> dict[str, str]:
    """The text of each direct child. Deeper tags, such as the <name> of a <part>, are not the object's."""
    return {} if element is None else {child.tag: (child.text or "").strip() for child in reversed(element)}


def _number(text: str | None) -> float:
    try:
        number = float(text or "")
    except ValueError:
        return math.nan
    return number if math.isfinite(number) else math.nan


def _parse(path: Path, encoding: str | None) -> etree._Element:
    """`encoding` is that of a file that does not state its own."""
    options: dict[str, Any] = {
        "resolve_entities": False,
        "no_network": True,
        "remove_comments": True,
        "remove_pis": True,
    }
    try:
        if path.stat().st_size > MAX_XML_BYTES:
            raise UnusableError("bad_xml", f"larger than the limit of {MAX_XML_BYTES >> 20} MB. Skipped.")
        data = path.read_bytes().lstrip()
        if encoding and not _STATES_ENCODING.match(data):
            data, options["encoding"] = data.decode(encoding).encode(), "utf-8"
        root = etree.fromstring(data, etree.XMLParser(**options))
    except UnicodeError:
        raise UnusableError("bad_xml", f"it is not in --xml_encoding={encoding}. Skipped; save it as UTF-8.") from None
    except OSError as error:
        raise UnusableError("bad_xml", f"cannot be read ({error.strerror}). Skipped.") from None
    except etree.XMLSyntaxError as error:
        fault = " ".join(str(error.msg).split())
        is_encoding = re.search("encoding|UTF-8", fault)
        advice = "save it as UTF-8, or name its encoding with --xml_encoding" if is_encoding else "mend the XML"
        raise UnusableError("bad_xml", f"{fault}. Skipped; {advice}.") from None
    if next(root.iter(etree.Entity), None) is not None:
        raise UnusableError("bad_xml", "XML entities are not expanded. Skipped; write the text itself.")
    if root.tag != "annotation":
        advice = " From CVAT, export as PASCAL VOC." if root.tag == "annotations" else ""
        raise UnusableError("not_voc", f"its root is <{root.tag}>, not <annotation>. Skipped.{advice}")
    return root


def read_voc(path: Path, encoding: str | None = None) -> Annotation:
    root = _parse(path, encoding)
    objects, faults, lost = [], [], 0
    for number, element in enumerate(root.findall("object"), 1):
        texts = _texts(element)
        name = clean_name(texts.get("name", ""))
        subject = f"object {number} ({name or 'no name'})"
        boxes = [_texts(box) for box in element.findall("bndbox")]
        if not (name and boxes):
            shape = next((f", not a <{tag}>" for tag in _OTHER_SHAPES if tag in texts and not boxes), "")
            faults.append(("bad_object", f"{subject} needs a <name> and a <bndbox>{shape}. Dropped."))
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
            objects.append(Object(name, corners, difficult in _TRUE, truncated, texts.get("pose") or "Unspecified"))

    size = _texts(root.find("size"))
    width, height = _number(size.get("width")), _number(size.get("height"))
    size_wh = (round(width), round(height)) if width >= 1 and height >= 1 else None
    paths = (root.findtext(tag, "").strip().replace("\\", "/") for tag in ("filename", "path"))
    return Annotation(objects, "voc", size_wh, faults, lost, [path.rpartition("/")[2] for path in paths if path])
