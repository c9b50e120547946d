"""What every format of labels is read into."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from yolo.datasets.problems import Problem


class CocoFacts(NamedTuple):
    """What only COCO says of an object."""

    is_crowd: bool = False
    area: float | None = None  # In square pixels; in a Sample, as a fraction of the image.
    id: int = -1
    category_id: int = -1


class Object(NamedTuple):
    name: str
    corners: tuple[float, ...]  # x1, y1, x2, y2 in the annotation's units; in a Sample, as fractions of the image.
    difficult: bool = False
    truncated: bool = False
    pose: str = "Unspecified"
    coco: CocoFacts | None = None


class Annotation(NamedTuple):
    """One image's labels, as written."""

    objects: Sequence[Object] = ()
    units: Literal["voc", "pixels", "fractions"] = "pixels"  # VOC numbers the pixels; the others give edges.
    size_wh: tuple[int, int] | None = None
    faults: Sequence[tuple[str, str]] = ()  # The kind and message for each doubtful or unusable object.
    lost_objects: int = 0
    image_names: Sequence[str] = ()  # The base names that it gives for its image.
    image_id: str | None = None


class Pair(NamedTuple):
    """An image and its labels, both still to be read."""

    label_file: Path
    image: Path
    read: Callable[[], Annotation]  # It is pickled, and called in a worker.
    splits: tuple[str, ...] = ()
    origin: str = ""  # The folder of the set that it came with.


class SplitList(NamedTuple):
    """A text file with an image on each line."""

    file: Path
    split: str | None = None  # If not, its name says.
    bases: tuple[Path, ...] = ()  # What its paths may start from, beside its own folder.


class Found(NamedTuple):
    """What the reader of one format finds in a folder."""

    pairs: list[Pair]
    problems: list[Problem]
    classes: Sequence[str] = ()  # In order, where the format lists them.
    list_files: Sequence[SplitList] = ()
    category_ids: Sequence[tuple[int, str]] = ()
    note: str = ""  # Sentences on how the labels are read, each after a space.
