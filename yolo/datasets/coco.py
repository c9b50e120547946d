"""COCO JSON. Only the fields below are decoded, so polygons cost no more memory than their text."""

import codecs
import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import unquote

import msgspec

from yolo.datasets.annotation import Annotation, CocoFacts, Found, Object, Pair
from yolo.datasets.names import clean_name, is_placeholder
from yolo.datasets.pairing import ImageIndex, closeness, only_image
from yolo.datasets.problems import Problem, UnusableError
from yolo.datasets.splits import split_in_name, split_of_folders
from yolo.support.errors import YoloError

MAX_JSON_BYTES = 4 << 30
_PEEK_BYTES = 1 << 20
_IMAGES_KEY = re.compile(rb'"images"\s*:\s*\[|"image_id"')
_LABELS_KEY = re.compile(rb'"(categories|annotations)"\s*:\s*\[|"category_id"')
_NOT_FINITE = re.compile(rb"(?<=[:,\[\s])(NaN|-?Infinity)(?=\s*[,\]}])")  # Python's json module writes these.

Id = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)] | str


class _Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str = ""
    filename: str = ""  # Some converters' spelling.
    width: float | None = None
    height: float | None = None


class _Attributes(msgspec.Struct, gc=False):
    rotation: Any = 0  # CVAT's, in degrees.


class _Object(msgspec.Struct, gc=False):
    """What can be wrong with one object is left untyped, so that it does not condemn the file."""

    image_id: Id
    category_id: Id | None = None
    id: Id | None = None
    bbox: Any = None
    area: float | None = None
    iscrowd: bool | int | None = None
    attributes: _Attributes | list[Any] | str | float | None = None


class _Category(msgspec.Struct):
    id: Id
    name: str | int
    supercategory: Any = None


class _File(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Object] | None = None
    categories: list[_Category] | None = None


def is_coco(path: Path) -> bool:
    """Whether COCO's keys are near either end, which spares reading every JSON file in a folder."""
    with path.open("rb") as file:
        start = file.read(_PEEK_BYTES)
        file.seek(max(file.tell(), path.stat().st_size - _PEEK_BYTES))
        ends = (start + file.read()).replace(b"\0", b"")
    is_object = ends[:64].lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n").startswith(b"{")
    return bool(is_object and _IMAGES_KEY.search(ends) and _LABELS_KEY.search(ends))


def _read(path: Path) -> _File:
    if path.stat().st_size > MAX_JSON_BYTES:
        raise YoloError(f"{path}: larger than the limit of {MAX_JSON_BYTES >> 30} GB. Divide it into several files.")
    data = path.read_bytes()
    if b"\0" in data[:4]:
        raise YoloError(f"{path}: not UTF-8 text. Save it as UTF-8.")
    if b"NaN" in data or b"Infinity" in data:
        data = _NOT_FINITE.sub(b"null", data)
    try:
        return msgspec.json.decode(memoryview(data)[3 * data.startswith(codecs.BOM_UTF8) :], type=_File, strict=False)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise YoloError(f"{path}: this cannot be read as COCO JSON ({error}). Mend it, or move it out.") from None


def find_coco(files: Sequence[Path], root: Path, image_index: ImageIndex) -> Found:
    # COCO's own download labels the same images again with captions and key points.
    chosen = [file for file in files if file.name.startswith("instances")] or files
    problems = [
        Problem(str(file), "unused_file", "the instances files are used. Skipped.")
        for file in files
        if file not in chosen
    ]
    claims: dict[Path, tuple[Any, Pair]] = {}
    categories: list[tuple[Id, str]] = []
    for path in chosen:
        content = _read(path)
        if content.annotations is None or content.categories is None:
            problems.append(Problem(str(path), "unused_file", "it has no annotations or no categories. Skipped."))
            continue
        names = _category_names(path, content)
        categories += names.items()
        objects = defaultdict(list)
        for item in content.annotations:
            objects[_plain(item.image_id)].append(item)
        split = split_in_name(path.stem) or split_of_folders(path.parent.relative_to(root).parts)
        seen = set()
        for image in content.images:
            if _plain(image.id) in seen:
                raise YoloError(
                    f"{path}: two images have the id {image.id}, so their boxes are mixed up. Give each its own id."
                )
            seen.add(_plain(image.id))
            read = partial(_annotation, image, objects.pop(_plain(image.id), []), names)
            name = (image.file_name or image.filename).replace("\\", "/")
            written = path.parent / name
            try:
                found = _find_image(path.parent.relative_to(root), written, name, split, image_index)
                pair = Pair(path, found, read, (split,) if split else ())
                problems += _claim(claims, written, pair)
            except UnusableError as error:
                problems.append(Problem(str(path), error.kind, f"image {image.id} ({written.name}): {error}"))
        for image_id, orphans in objects.items():
            message = f"{len(orphans):,} annotations name the image {image_id}, which is not in `images`. Dropped."
            problems.append(Problem(str(path), "missing_image", message))
    numbered = sorted({(number, name) for number, name in categories if isinstance(number, int)})
    classes = list(dict.fromkeys(name for _, name in categories))
    return Found([pair for _, pair in claims.values()], problems, classes, category_ids=numbered)


def _plain(written: Id | None) -> Id | None:
    """Some tools quote an id in one place and not in another."""
    return int(written) if isinstance(written, str) and re.fullmatch(r"0|[1-9][0-9]{0,17}", written) else written


def _category_names(path: Path, content: _File) -> dict[Any, str]:
    """By id. Roboflow lists the project as a first category, and others the background: those go if unused."""
    used = {_plain(item.category_id) for item in content.annotations or []}
    categories = sorted(content.categories or [], key=lambda item: (isinstance(_plain(item.id), str), _plain(item.id)))
    parents = {str(item.supercategory) for item in categories if item.supercategory != item.name}
    names: dict[Any, str] = {}
    spellings: dict[str, _Category] = {}
    for item in categories:
        name, number = clean_name(str(item.name)), _plain(item.id)
        if number not in used and (is_placeholder(name) or (number == 0 and name in parents)):
            continue
        if not name or names.setdefault(number, name) != name:
            raise YoloError(
                f"{path}: the category {item.id} has {'two names' if name else 'no name'}. It needs exactly one name."
            )
        if number in used and (twin := spellings.setdefault(name, item)).name != item.name:
            raise YoloError(
                f"{path}: the categories {twin.id} ({twin.name!r}) and {item.id} ({item.name!r}) differ only in "
                "spacing. Give them the same name if they are one class, and otherwise names that differ."
            )
    return names


def _find_image(home: Path, written: Path, name: str, split: str | None, image_index: ImageIndex) -> Path:
    """`home` is the JSON file's folder within the set, `name` the path in the file, and `written` the two joined."""
    folders = name.split("/")[:-1] or home.parts[-1:]
    found = image_index.at_path(written, folders)
    if not found and (decoded := unquote(name).rpartition("?d=")[2]) != name:  # Label Studio writes addresses.
        written = written.parent / decoded.rpartition("/")[2]
        found = image_index.at_path(written, decoded.split("/")[:-1])
    if split in ("train", "val", "test") and "/" not in name:
        # Where a folder is named for this split, a namesake in that of another is not the image.
        own = [image for image in found if split_of_folders(image.parts[-3:-1]) in (None, "trainval", split)]
        found = own if own or split in image_index.folders.splits else found
    if len(found) > 1:
        found = [image for image in found if image.name == written.name] or found
        found = [image for image in found if split_of_folders(image.parts[-3:-1]) == split] or found
    return only_image(found, "no image has this name")


def _claim(claims: dict[Path, tuple[Any, Pair]], written: Path, pair: Pair) -> list[Problem]:
    """Enters the pair. An image that two files list, as train.json and all.json do, is one sample in both splits."""
    if pair.image not in claims:
        claims[pair.image] = written, pair
        return []
    (earlier_written, earlier), folder_split = claims[pair.image], split_of_folders(pair.image.parts[-3:-1])
    same_entry = earlier.label_file != pair.label_file and earlier_written == written
    if same_entry and _boxes(earlier) == _boxes(pair):
        claims[pair.image] = written, earlier._replace(splits=tuple({*earlier.splits, *pair.splits}))
        return []
    rivals = [(earlier_written, earlier), (written, pair)]
    rivals.sort(key=lambda rival: (folder_split in rival[1].splits, closeness(rival[0], pair.image)), reverse=True)
    claims[pair.image], (_, loser) = rivals
    message = f"{pair.image} is already labelled by {rivals[0][1].label_file}. Skipped."
    return [Problem(str(loser.label_file), "second_annotation", message)]


def _boxes(pair: Pair) -> set[tuple[str, tuple[float, ...]]]:
    return {(item.name, item.corners) for item in pair.read().objects}


def _annotation(image: _Image, written: Sequence[_Object], names: Mapping[Any, str]) -> Annotation:
    objects, faults, rotated = [], [], []
    for item in written:
        try:
            x, y, width, height = map(float, item.bbox if isinstance(item.bbox, list) else [])
        except TypeError, ValueError, OverflowError:
            x = y = width = height = math.nan
        name = names.get(_plain(item.category_id))
        if name is None:
            faults.append(
                ("bad_object", f"annotation {item.id} has the unlisted category {item.category_id}. Dropped.")
            )
        elif not math.isfinite(x + y + width + height):
            faults.append(("bad_object", f"annotation {item.id} ({name}) needs a bbox of four numbers. Dropped."))
        else:
            ids = (number if isinstance(number, int) else -1 for number in map(_plain, (item.id, item.category_id)))
            # Tools that draw only boxes often write an area of 0.
            facts = CocoFacts(bool(item.iscrowd), item.area if item.area and item.area > 0 else None, *ids)
            objects.append(Object(name, (x, y, x + width, y + height), coco=facts))
            if isinstance(item.attributes, _Attributes) and item.attributes.rotation not in (0, None, "0", "0.0", ""):
                message = f"annotation {item.id} ({name}) is rotated, so its box may not enclose it. Kept."
                rotated.append(("rotated_box", message))
    sides = image.width or 0, image.height or 0
    size_wh = (round(sides[0]), round(sides[1])) if all(1 <= side < math.inf for side in sides) else None
    return Annotation(objects, "pixels", size_wh, faults + rotated, len(faults), image_id=str(image.id))
