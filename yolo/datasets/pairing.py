"""Finding the image that an annotation means."""

import functools
import operator
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path

from yolo.datasets.annotation import Pair
from yolo.datasets.problems import Problem, UnusableError

_SYNONYMS = {"training": "train", "valid": "val", "validation": "val", "eval": "val", "testing": "test"}
# A folder with such a name says what kind of file it holds, and not which part of the data.
_KIND = "jpe?g|png|yolo|voc|coco|xml|txt|text"
_ROLE = re.compile(
    rf"({_KIND})?_?(images?|imgs?|photos?|pictures?|frames|labels?|ann(otation|ot)?s?|data|obj)?_?({_KIND})?s?"
)


def split_name(text: str) -> str:
    name = re.sub(r"\W", "_", text.lower())
    return _SYNONYMS.get(name, name)


def name_key(name: str) -> str:
    """macOS and other systems spell accents differently, and Windows ignores case."""
    return unicodedata.normalize("NFC", name).casefold()


@functools.lru_cache(1 << 16)
def _place(folder: str) -> str | None:
    name = split_name(name_key(folder))
    return name if folder.strip("./") and not _ROLE.fullmatch(name) else None


def places(folders: Iterable[str]) -> frozenset[str]:
    """Of these folders' names, those that tell one part of a set from another, such as train or day2."""
    return frozenset(filter(None, map(_place, folders)))


class Folders:
    """The folders that hold images."""

    def __init__(self, images: Iterable[Path]) -> None:
        self._places = places({name for parts in {image.parts[-4:-1] for image in images} for name in parts})
        self.splits = {re.sub(r"_?20\d\d$", "", name) for name in self._places}  # It has other names too.

    def rule_out(self, written: Sequence[str], image: Path) -> bool:
        """Whether a path with these folders means one of the set's folders that this image is not in."""
        named = places(written[-2:]) & self._places
        return bool(named and named - places(image.parts[:-1]))


def shared_start(first: Sequence[str], second: Sequence[str]) -> int:
    return len(list(takewhile(bool, map(operator.eq, first, second, strict=False))))


def closeness(label: Path, image: Path) -> tuple[int, int, bool]:
    """Shared leading folders, shared trailing ones (labels/train and images/train), then the very same stem."""
    ours, theirs = label.parts[:-1], image.parts[:-1]
    leading = shared_start(ours, theirs) + (ours == theirs)
    return leading, shared_start(ours[::-1], theirs[::-1]), label.stem == image.stem


def _neighbourhoods(file: Path) -> list[tuple[str, ...]]:
    """Keys that an image may share with its labels: the folder, the folder above it, the folder's name, or nothing."""
    parts = file.parts
    return [("in", *parts[:-1]), ("under", *parts[:-2]), ("named", *parts[-2:-1]), ()]


class ImageIndex:
    """Images by stem. Frames of many videos share their stems, so those are also indexed by where they lie."""

    def __init__(self, images: Sequence[Path]) -> None:
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        self._nearby: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        for image in images:
            self._by_stem[name_key(image.stem)].append(image)
        for stem, namesakes in self._by_stem.items():
            for image in namesakes if len(namesakes) > 1 else []:
                for key in _neighbourhoods(image):
                    self._nearby[stem, *key].append(image)

    @functools.cached_property
    def folders(self) -> Folders:
        return Folders(image for images in self._by_stem.values() for image in images)

    def at_path(self, path: Path, folders: Sequence[str]) -> list[Path]:
        """The images that a label file can mean by this path. `folders` are those of its folders that count."""
        named = self._nearby.get((name_key(path.stem), "named", *folders[-1:]), [])
        for found in (self.closest(path, path.stem), named):
            if kept := [image for image in found if not self.folders.rule_out(folders, image)]:
                return kept
        return []

    def closest(self, label: Path, stem: str) -> list[Path]:
        images = self._by_stem.get(stem := name_key(stem), [])
        if len(images) < 2:
            return images
        images = next(filter(None, (self._nearby.get((stem, *key)) for key in _neighbourhoods(label))))
        ranks = {image: closeness(label, image) for image in images}
        best = max(ranks.values())
        return [image for image, rank in ranks.items() if rank == best]


def only_image(found: Sequence[Path], missing: str) -> Path:
    if not found:
        raise UnusableError("missing_image", f"{missing}. Skipped.")
    if len(found) > 1:
        raise UnusableError("ambiguous_image", f"it fits both {found[0]} and {found[1]}. Skipped; remove one.")
    return found[0]


def one_pair_per_image(pairs: Iterable[Pair]) -> tuple[list[Pair], list[Problem]]:
    """Of the label files that claim one image, the nearest wins."""
    claims: dict[Path, list[Pair]] = defaultdict(list)
    for pair in pairs:
        claims[pair.image].append(pair)
    problems = []
    for image, rivals in claims.items():
        if len(rivals) > 1:
            rivals.sort(
                key=lambda pair: (pair.label_file.stem == image.stem, closeness(pair.label_file, image)), reverse=True
            )
            message = f"{image} is already labelled by {rivals[0].label_file}. Skipped."
            problems += [Problem(str(pair.label_file), "second_annotation", message) for pair in rivals[1:]]
    return [rivals[0] for rivals in claims.values()], problems
