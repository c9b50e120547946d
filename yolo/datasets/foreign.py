"""Records that other tools wrote: the Object Detection API's, Roboflow's, and a prepared TFDS `voc`.

They have no index and nobody has checked them, so opening reads them once and keeps every image's labels.
"""

import hashlib
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from yolo.datasets.images import check_image, read_header
from yolo.datasets.listing import walk_files
from yolo.datasets.names import clean_name, read_label_map, read_names
from yolo.datasets.problems import UnusableError
from yolo.datasets.records import (
    FORMAT_VERSION,
    INDEX_FILE,
    Blocks,
    Index,
    Record,
    Records,
    Shard,
    Split,
    image_key,
    open_records,
)
from yolo.datasets.splits import in_usual_order, split_in_name, split_of_folders
from yolo.datasets.tfrecord import AREA_KEY, BOX_KEYS, read_examples
from yolo.support.errors import YoloError
from yolo.support.files import PARTIAL_SUFFIX
from yolo.support.progress import progress
from yolo.support.storage import Location, RemotePath, relative_name

logger = logging.getLogger(__name__)

IMAGE_KEYS = ("image/encoded", "image")  # Of the Object Detection API, and of TFDS.
MAX_FRACTION = 2.0  # Beyond this, the coordinates are pixels.
_SHARD_NAME = re.compile(
    r"(.*\.(?:tfrec|(?:tf)?records?))(?:-(\d+)-of-(\d+))?|(.*)-(\d+)-of-(\d+)\.(?:tf)?records?", re.I
)
_TFDS_NAMES = "objects-label.labels.txt"

Example = Mapping[str, Sequence[Any]]


@dataclass(frozen=True)
class ForeignSplit(Split):
    records: Sequence[Record]  # In the shards' order, and without their images.

    def read(self, numbers: range) -> Iterator[Record]:
        for number, example in zip(numbers, self._examples(numbers), strict=True):
            yield self.records[number]._replace(encoded=_image(example))

    def check(self) -> None:
        for record in self:
            try:
                fault = check_image(record.encoded).damage
            except UnusableError as error:
                fault = str(error)
            if fault:
                raise _image_error(self.folder, record.filename, fault)


@dataclass(frozen=True)
class ForeignRecords(Records):
    records: Mapping[str, Sequence[Record]]  # By shard.

    def split(self, name: str) -> Split:
        split = super().split(name)
        records = [record for shard in split.shards for record in self.records[shard.file]]
        return ForeignSplit(split.name, split.folder, split.classes, split.shards, records)


class _Names(NamedTuple):
    """The class list that lies beside the records, if one does."""

    order: list[tuple[str, str]]  # Each class's name and display name.
    by_label: dict[int, str]


def open_any_records(path: Location) -> Records:
    """Opens a folder that make_tfrecords wrote, or another tool's folder or single file of records."""
    if path.is_dir() and ((path / INDEX_FILE).exists() or (path / "summary.json").exists()):
        return open_records(path)
    folder = path.parent if path.is_file() else path
    walk = path.walk_files() if isinstance(path, RemotePath) else walk_files(path)
    files: list[Location] = [path, *folder.glob("*.pbtxt")] if path.is_file() else list(walk)
    shards = [file for file in files if _SHARD_NAME.fullmatch(file.name)]
    if not shards or any(folder.glob(f".*{PARTIAL_SUFFIX}")):
        return open_records(path)  # It says what is wrong.
    if len(sets := [file.parent for file in files if file.name == "dataset_info.json"]) > 1:
        raise YoloError(
            f"{path}: this holds several sets of records, such as {sets[0]} and {sets[1]}. Give one folder."
        )
    if sets and (sets[0] / INDEX_FILE).exists():
        return open_records(sets[0])
    if not path.is_file():
        _require_every_shard(shards)
    return _scan(folder, shards, _read_names(files))


def _require_every_shard(shards: Sequence[Location]) -> None:
    present: Counter[tuple[Location, int]] = Counter()
    for shard in shards:
        match = _SHARD_NAME.fullmatch(shard.name)
        if match and (count := match[3] or match[6]):
            present[shard.with_name(match[1] or match[4]), int(count)] += 1
    for (stem, count), found in present.items():
        if found < count:
            raise YoloError(f"{stem}: {count - found} of its {count} shards are missing. Copy them again.")


def _read_names(files: Sequence[Location]) -> _Names:
    for file in files:
        if file.name == _TFDS_NAMES:
            names = read_names(file)
            return _Names([(name, name) for name in names], dict(enumerate(names)))
    maps = (read_label_map(file) for file in files if file.suffix == ".pbtxt" and file.name != "graph.pbtxt")
    items = [item for item in next(filter(None, maps), []) if item[0]]
    return _Names([(name, shown) for _, name, shown in items], {number: shown for number, _, shown in items})


def _scan(folder: Location, files: Sequence[Location], listed: _Names) -> ForeignRecords:
    shards, splits = [], defaultdict(list)
    records: dict[str, list[Record]] = {}
    seen: dict[str, int] = {}  # Labels are numbered as they come, and renumbered once all classes are known.
    dropped = 0
    for path in progress(files, len(files), "reading", "shard"):
        name, blocks, content = relative_name(path, folder), Blocks(), hashlib.sha256()
        records[name], keys = [], []
        for span, example in read_examples(path):
            blocks.add(span.start)
            record, names, lost = _read_labels(path, len(records[name]), example, listed)
            labels = np.array([seen.setdefault(text, len(seen)) for text in names], np.int64)
            records[name].append(record._replace(labels=labels))
            content.update(f"{record.filename}{len(_image(example))}{names}".encode() + record.boxes.tobytes())
            dropped += lost
            keys.append(image_key(_image(example)))
        if records[name]:
            size, digest = path.stat().st_size, content.hexdigest()
            shards.append(Shard(file=name, bytes=size, sha256=digest, blocks=blocks.runs, image_keys="".join(keys)))
            in_folder = split_of_folders(name.split("/")[:-1])
            splits[in_folder or split_in_name(path.name) or "train"].append(name)
    if not seen:
        raise YoloError(f"{folder}: there are no boxes in these records. Give a set of detection records.")
    if dropped:
        logger.warning(f"{folder}: {dropped:,} boxes have no area inside their images, and are left out.")

    order = [name if name in seen else shown for name, shown in listed.order]
    classes = list(dict.fromkeys([*order, *sorted(seen)] if seen.keys() & set(order) else sorted(seen)))
    renumbered = np.array([classes.index(name) for name in seen])
    for record in (record for shard in records.values() for record in shard):
        record.labels[:] = renumbered[record.labels]
    ordered = {name: splits[name] for name in in_usual_order(splits)}
    index = Index(format_version=FORMAT_VERSION, classes=classes, shards=shards, splits=ordered, other_files=[])
    return ForeignRecords(folder, index, records)


def _image(example: Example) -> bytes:
    return next((example[key][0] for key in IMAGE_KEYS if example.get(key)), b"")


def _image_error(path: Location, filename: str, fault: str) -> YoloError:
    return YoloError(f"{path}: the image {filename} cannot be used: {fault}. Convert the source with make_tfrecords.")


def _read_labels(path: Location, number: int, example: Example, listed: _Names) -> tuple[Record, list[str], int]:
    """The record with no image or labels, its class names, and how many boxes it lost."""
    try:
        filename = (
            bytes(example["image/filename"][0]).decode(errors="replace")
            if example.get("image/filename")
            else f"number {number + 1}"
        )
        # The stated size is the XML's, which nobody compared with the image.
        image_format, size_wh = read_header(_image(example))
        if image_format not in ("JPEG", "MPO", "PNG"):
            raise UnusableError("bad_image", f"it is {image_format}, not JPEG or PNG")
        if "objects/bbox" in example:
            boxes = np.reshape(example["objects/bbox"], (-1, 4))[:, [1, 0, 3, 2]]
        else:
            boxes = np.array([example.get(key, []) for key in BOX_KEYS]).T
        names = [clean_name(text.decode()) for text in example.get("image/object/class/text", [])]
        if not (names and all(names)):
            names = [
                listed.by_label[label]
                for label in example.get("objects/label") or example.get("image/object/class/label", [])
            ]
        if len(names) != len(boxes):
            raise ValueError
        in_pixels, boxes = (boxes > MAX_FRACTION).any(), boxes.astype(np.float32).clip(0, 1)
    except UnusableError as error:
        raise _image_error(path, filename, str(error)) from None
    except KeyError:
        raise YoloError(
            f"{path}: the record {filename} has no class text. Put its label map (.pbtxt) beside it."
        ) from None
    except ValueError, TypeError, AttributeError:
        raise YoloError(
            f"{path}: record {number + 1} does not hold one class and one box for each object. Write the records again."
        ) from None
    if in_pixels:
        raise YoloError(
            f"{path}: the boxes of {filename} are in pixels, not in fractions of the image. Divide them by its size."
        )
    kept = (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])

    def column(*keys: str) -> np.ndarray | None:
        return next(
            (np.array(example[key], np.float32)[kept] for key in keys if 0 < len(example.get(key, ())) == len(kept)),
            None,
        )

    difficult, is_crowd = (
        np.zeros(kept.sum(), bool) if flags is None else flags > 0
        for flags in (
            column("image/object/difficult", "objects/is_difficult"),
            column("image/object/is_crowd", "objects/is_crowd"),
        )
    )
    record = Record(filename, b"", size_wh, boxes[kept], np.zeros(0, np.int64), difficult, is_crowd, column(AREA_KEY))
    return record, [name for name, is_kept in zip(names, kept, strict=True) if is_kept], int((~kept).sum())
