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
from yolo.datasets.pairing import ImageIndex, only_image
from yolo.datasets.problems import Problem, UnusableError, read_limited

MAX_XML_BYTES = 16 << 20
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_FLAGS = dict.fromkeys(["1", "1.0", "true"], True) | dict.fromkeys(["", "0", "0.0", "false", "unspecified"], False)
_OTHER_SHAPES = ("robndbox", "polygon", "point", "line")
_PARSER = etree.XMLParser(
    resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True, remove_blank_text=True
)
_STATES_ENCODING = re.compile(rb"\xef\xbb\xbf|\xff\xfe|\xfe\xff|<\?xml[^>]*encoding")


def is_voc(path: Path) -> bool:
    """XML that does not parse counts, so that its fault is reported."""
    try:
        _parse(path, None)
    except UnusableError as error:
        return error.kind != "not_voc"
    return True


def find_voc(xmls: Sequence[Path], image_index: ImageIndex, encoding: str | None) -> Found:
    pairs, problems = [], []
    for xml in xmls:
        try:
            pairs.append(Pair(xml, _find_image(xml, image_index, encoding), partial(read_voc, xml, encoding)))
        except UnusableError as error:
            problems.append(Problem(str(xml), error.kind, str(error)))
    return Found(pairs, problems)


def _find_image(xml: Path, image_index: ImageIndex, encoding: str | None) -> Path:
    """Goes by the XML's own name first, since <filename> is often stale."""
    found = image_index.closest(xml, xml.stem)
    if len(found) != 1:
        named = read_voc(xml, encoding).image_names
        for stem in (stem for name in [xml.stem, *named] for stem in (name, name.rpartition(".")[0])):
            found = found or image_index.closest(xml, stem)
        found = [image for image in found if image.name in named] or found
    return only_image(found, "no image has its name or its <filename>")


def _texts(element: Any) -> dict[str, str]:
    """The text of each direct child. Deeper tags, such as the <name> of a <part>, are not the object's."""
    return {} if element is None else {child.tag: child.text or "" for child in element[::-1]}


def _number(text: str | None) -> float:
    try:
        number = float(text or "")
    except ValueError:
        return math.nan
    return number if math.isfinite(number) else math.nan


def _parse(path: Path, encoding: str | None) -> etree._Element:
    """`encoding` is that of a file that does not state its own."""
    try:
        data = read_limited(path, MAX_XML_BYTES, "bad_xml").lstrip()
        if encoding and not _STATES_ENCODING.match(data):
            data = data.decode(encoding).encode()
        root = etree.fromstring(data, _PARSER)
    except UnusableError as error:
        raise UnusableError(error.kind, f"{error}. Skipped.") from None
    except UnicodeError:
        raise UnusableError("bad_xml", f"it is not in --xml_encoding={encoding}. Skipped; save it as UTF-8.") from None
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


def _read_object(element: Any, faults: list[tuple[str, str]]) -> list[Object | None]:
    """One for each of its boxes, or None for each that is lost. The faults' messages still lack their subject."""
    texts, boxes = {}, []
    for child in element[::-1]:  # One pass, since this is most of the time that a conversion spends in Python.
        if (tag := child.tag) == "bndbox":
            boxes.append(_texts(child))
        else:
            texts[tag] = child.text or ""
    name = clean_name(texts.get("name", ""))
    if not (name and boxes):
        shape = next((f", not a <{tag}>" for tag in _OTHER_SHAPES if tag in texts and not boxes), "")
        faults.append(("bad_object", f"needs a <name> and a <bndbox>{shape}. Dropped."))
        return [None]
    difficult, truncated = (
        _FLAGS.get(texts.get("difficult", "").strip().lower()),
        _FLAGS.get(texts.get("truncated", "").strip().lower()),
    )
    if difficult is None:
        faults.append(("bad_flag", f"has <difficult> {texts['difficult'][:30]!r}. Taken as 0; write 0 or 1."))
    for attribute in map(_texts, element.findall("attributes/attribute")) if "attributes" in texts else ():
        if attribute.get("name", "").strip() == "rotation" and abs(_number(attribute.get("value"))) > 0:
            faults.append(("rotated_box", "is rotated, so its box may not enclose it. Kept."))
    objects: list[Object | None] = []
    for box in reversed(boxes):
        try:
            corners = float(box["xmin"]), float(box["ymin"]), float(box["xmax"]), float(box["ymax"])
        except KeyError, ValueError:
            corners = (math.nan,) * 4
        if all(map(math.isfinite, corners)):
            objects.append(
                Object(name, corners, bool(difficult), bool(truncated), texts.get("pose", "").strip() or "Unspecified")
            )
        else:
            bad = next(key for key in _CORNERS if math.isnan(_number(box.get(key))))
            faults.append(("bad_object", f"has <{bad}> {box.get(bad, '').strip()[:30]!r}, not a number. Dropped."))
            objects.append(None)
    return objects


def read_voc(path: Path, encoding: str | None = None) -> Annotation:
    root = _parse(path, encoding)
    found: list[Object | None] = []
    faults = []
    for number, element in enumerate(root.iterchildren("object"), 1):
        own: list[tuple[str, str]] = []
        found += _read_object(element, own)
        for kind, message in own:
            faults.append(
                (kind, f"object {number} ({clean_name(element.findtext('name', '')) or 'no name'}) {message}")
            )
    objects = list(filter(None, found))

    size = _texts(next(root.iterchildren("size"), None))
    width, height = _number(size.get("width")), _number(size.get("height"))
    size_wh = (round(width), round(height)) if width >= 1 and height >= 1 else None
    paths = ((child.text or "").strip().replace("\\", "/") for child in root.iterchildren("filename", "path"))
    return Annotation(
        objects, "voc", size_wh, faults, len(found) - len(objects), [path.rpartition("/")[2] for path in paths if path]
    )
