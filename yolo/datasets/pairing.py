"""Finding the picture that an annotation means."""

import operator
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path

from yolo.datasets.annotation import Pair
from yolo.datasets.problems import Problem, UnusableError


def _shared_start(first: tuple[str, ...], second: tuple[str, ...]) -> int:
    return len(list(takewhile(bool, map(operator.eq, first, second, strict=False))))


def closeness(label: Path, image: Path) -> tuple[int, int, bool]:
    """Shared leading folders, shared trailing ones (labels/train and images/train), then the very same stem."""
    ours, theirs = label.parts[:-1], image.parts[:-1]
    leading = _shared_start(ours, theirs) + (ours == theirs)
    return leading, _shared_start(ours[::-1], theirs[::-1]), label.stem == image.stem


def _neighbourhoods(file: Path) -> list[tuple[str, ...]]:
    """Keys that a picture may share with its labels: the folder, the folder above it, the folder's name, or nothing."""
    parts = file.parts
    return [("in", *parts[:-1]), ("under", *parts[:-2]), ("named", *parts[-2:-1]), ()]


class Pictures:
    """Pictures by stem. Frames of many videos share their stems, so those are also indexed by where they lie."""

    def __init__(self, images: Sequence[Path]) -> None:
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        self._nearby: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        for image in images:
            self._by_stem[image.stem.casefold()].append(image)
        for stem, namesakes in self._by_stem.items():
            for image in namesakes if len(namesakes) > 1 else []:
                for key in _neighbourhoods(image):
                    self._nearby[stem, *key].append(image)

    def closest(self, label: Path, stem: str) -> list[Path]:
        images = self._by_stem.get(stem.casefold(), [])
        if len(images) < 2:
            return images
        images = next(filter(None, (self._nearby.get((stem.casefold(), *key)) for key in _neighbourhoods(label))))
        ranks = {image: closeness(label, image) for image in images}
        best = max(ranks.values())
        return [image for image, rank in ranks.items() if rank == best]


def only_picture(found: Sequence[Path], missing: str) -> Path:
    if not found:
        raise UnusableError("missing_image", f"{missing}. Skipped.")
    if len(found) > 1:
        raise UnusableError("ambiguous_image", f"it fits both {found[0]} and {found[1]}. Skipped; remove one.")
    return found[0]


def one_pair_per_picture(pairs: Iterable[Pair]) -> tuple[list[Pair], list[Problem]]:
    """Of the label files that claim one picture, the nearest wins."""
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
