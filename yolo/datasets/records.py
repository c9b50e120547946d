"""An opened records folder: its classes, its splits, and the images in them."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, Field, ValidationError, model_validator

from yolo.datasets.tfrecord import AREA_KEY, BOX_KEYS, FIRST_LABEL, read_examples
from yolo.support.errors import YoloError
from yolo.support.files import read_json, require_folder
from yolo.support.storage import Location

FORMAT_VERSION = 1
INDEX_FILE = "index.json"
BLOCK_BYTES = 2 << 20
BLOCK_RECORDS = 32
KEY_DIGITS = 16  # An image's key is the start of its file's SHA-256, in hexadecimal.
KEY_TYPE = ">u8"  # Of a key as bytes.


class Blocks:
    """Divides a shard's records into runs that are read in one go."""

    def __init__(self) -> None:
        self.runs: list[tuple[int, int]] = []  # As Shard.blocks.

    def add(self, offset: int) -> None:
        if not self.runs or self.runs[-1][1] == BLOCK_RECORDS or offset - self.runs[-1][0] >= BLOCK_BYTES:
            self.runs.append((offset, 0))
        self.runs[-1] = (self.runs[-1][0], self.runs[-1][1] + 1)


class Shard(BaseModel):
    file: str
    bytes: int
    sha256: str  # Of the images' digests and labels: the same only for the same content.
    blocks: list[tuple[int, int]]  # The byte offset and record count of each run that is read in one go.
    image_keys: str | None = Field(None, pattern="^[0-9a-f]*$")  # Joined, in order. Absent up to 0.3.0.

    @model_validator(mode="after")
    def _blocks_fill_the_file(self) -> Self:
        is_roomy = all(0 < count < end - start for start, end, count in self.spans)
        if not (self.blocks and self.blocks[0][0] == 0 and is_roomy):
            raise ValueError("its blocks do not fill it")
        if self.image_keys is not None and len(self.image_keys) != KEY_DIGITS * self.images:
            raise ValueError("it has more or fewer keys than images")
        return self

    @property
    def spans(self) -> list[tuple[int, int, int]]:
        """Where each block starts and ends, and its record count."""
        edges = pairwise([*(offset for offset, _ in self.blocks), self.bytes])
        return [(start, end, count) for (start, end), (_, count) in zip(edges, self.blocks, strict=True)]

    @property
    def images(self) -> int:
        return sum(count for _, count in self.blocks)


class Index(BaseModel):
    """index.json: all that a reader needs. A split that is the union of others lists their shards."""

    format_version: int
    classes: list[str]
    shards: list[Shard]
    splits: dict[str, list[str]]
    other_files: list[str]

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        files = {shard.file for shard in self.shards}
        if not (self.splits and all(names and files.issuperset(names) for names in self.splits.values())):
            raise ValueError("a split has no shards, or unknown ones")
        if len(files) < len(self.shards) or not 0 < len(set(self.classes)) == len(self.classes):
            raise ValueError("a shard or a class is listed twice")
        return self


class Record(NamedTuple):
    filename: str
    encoded: bytes
    size_wh: tuple[int, int]
    boxes: np.ndarray  # float32 [K, 4]: x1, y1, x2, y2 as fractions of the image.
    labels: np.ndarray  # int64 [K], from 0.
    difficult: np.ndarray  # bool [K]
    is_crowd: np.ndarray  # bool [K]
    areas: np.ndarray | None  # float32 [K], in square pixels, where COCO gave them.


@dataclass(frozen=True)
class Split:
    name: str
    folder: Location
    classes: list[str]
    shards: list[Shard]

    @property
    def images(self) -> int:
        return sum(shard.images for shard in self.shards)

    @property
    def digest(self) -> str:
        """Of its classes, images and labels."""
        return hashlib.sha256(repr((self.classes, [shard.sha256 for shard in self.shards])).encode()).hexdigest()

    def shares_shards_with(self, other: Split) -> bool:
        return not {shard.file for shard in self.shards}.isdisjoint(shard.file for shard in other.shards)

    def image_keys(self) -> np.ndarray:
        """uint64 [images]: what identifies each image, in any records that were made from the same file."""
        keys = [shard.image_keys for shard in self.shards if shard.image_keys]
        if len(keys) < len(self.shards):
            keys = [image_key(record.encoded) for record in self]
        return np.frombuffer(bytes.fromhex("".join(keys)), KEY_TYPE).astype(np.uint64)

    def only(self, is_kept: np.ndarray) -> Split:
        """The split with just the images that this mask keeps."""
        if is_kept.all():
            return self
        return _PartOfSplit(self.name, self.folder, self.classes, self.shards, self, np.flatnonzero(is_kept))

    def has_boxes(self) -> bool:
        """Whether any box counts in a score."""
        return any((~(record.difficult | record.is_crowd)).any() for record in self)

    def check(self) -> None:
        """Reads everything, to name the shard or image that TensorFlow has failed on."""
        for _ in self:
            pass

    def __iter__(self) -> Iterator[Record]:
        return self.read(range(self.images))

    def read(self, numbers: range) -> Iterator[Record]:
        """The records with these successive numbers. Only their blocks are read."""
        for example in self._examples(numbers):
            difficult = np.array(example["image/object/difficult"], bool)
            if max(example["image/object/class/label"], default=0) - FIRST_LABEL >= len(self.classes):
                raise self._index_error()
            yield Record(
                filename=example["image/filename"][0].decode(errors="replace"),
                encoded=example["image/encoded"][0],
                size_wh=(example["image/width"][0], example["image/height"][0]),
                boxes=np.array([example[key] for key in BOX_KEYS], np.float32).T,
                labels=np.array(example["image/object/class/label"], np.int64) - FIRST_LABEL,
                difficult=difficult,
                is_crowd=np.array(example.get("image/object/is_crowd", np.zeros_like(difficult)), bool),
                areas=np.array(example[AREA_KEY], np.float32) if AREA_KEY in example else None,
            )

    def _examples(self, numbers: range) -> Iterator[Mapping[str, Sequence[Any]]]:
        end = 0
        for shard in self.shards:
            start, end = end, end + shard.images
            for number, (_, count) in enumerate(shard.blocks):
                if start < numbers.stop and start + count > numbers.start:
                    examples = self._from_block(shard, number)
                    yield from islice(examples, max(numbers.start - start, 0), numbers.stop - start)
                    break
                start += count

    def _from_block(self, shard: Shard, first: int) -> Iterator[Mapping[str, Sequence[Any]]]:
        """The rest of a shard. Each block must hold what the index says."""
        found = read_examples(self.folder / shard.file, shard.blocks[first][0])
        for _, block_end, count in shard.spans[first:]:
            for number, (span, example) in zip(range(1, count + 1), found, strict=False):
                if (span.stop >= block_end) != (number == count):
                    raise self._index_error()
                yield example

    def _index_error(self) -> YoloError:
        return YoloError(
            f"{self.folder / INDEX_FILE}: this does not match the shards. Copy the records again, or make them again."
        )


@dataclass(frozen=True)
class _PartOfSplit(Split):
    whole: Split
    numbers: np.ndarray  # Of its images in the whole, in rising order.

    @property
    def images(self) -> int:
        return len(self.numbers)

    def image_keys(self) -> np.ndarray:
        return self.whole.image_keys()[self.numbers]

    def read(self, numbers: range) -> Iterator[Record]:
        if wanted := set(self.numbers[numbers.start : numbers.stop].tolist()):
            span = range(min(wanted), max(wanted) + 1)
            yield from (record for number, record in zip(span, self.whole.read(span), strict=False) if number in wanted)


def image_key(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:KEY_DIGITS]


@dataclass(frozen=True)
class Records:
    folder: Location
    index: Index

    @property
    def train_name(self) -> str:
        """The split to train on, unless the user names one."""
        return next(name for name in ("train", "trainval", *self.index.splits) if name in self.index.splits)

    @property
    def held_out_name(self) -> str:
        """The split to score on, unless the user names one."""
        return "test" if "test" in self.index.splits and "val" not in self.index.splits else "val"

    def split(self, name: str) -> Split:
        if name not in self.index.splits:
            raise YoloError(f"{self.folder}: there is no split {name!r}. Choose from: {', '.join(self.index.splits)}.")
        files = set(self.index.splits[name])
        shards = [shard for shard in self.index.shards if shard.file in files]
        for shard in shards:
            path = self.folder / shard.file
            if not path.is_file() or path.stat().st_size != shard.bytes:
                fault = "has the wrong size" if path.exists() else "is missing"
                raise YoloError(f"{path}: this shard {fault}. Copy it again, or run make_tfrecords again.")
        return Split(name, self.folder, self.index.classes, shards)


def open_records(folder: Location) -> Records:
    path = require_folder(folder, "a records folder made by make_tfrecords") / INDEX_FILE
    if not path.is_file():
        raise YoloError(f"{folder}: this is not a records folder, or not a whole one. Make one with make_tfrecords.")
    written = read_json(path, "the records' index")
    if isinstance(written, dict) and written.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
        raise YoloError(f"{path}: these records have format {written['format_version']}. Upgrade yolotf to read them.")
    try:
        return Records(folder, Index.model_validate(written))
    except ValidationError:
        raise YoloError(
            f"{path}: this is damaged, or not an index of records. Run make_tfrecords into a new folder."
        ) from None
