"""Finding the annotations in a folder, and the picture of each."""

import operator
from collections import defaultdict
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from yolo.config.settings import RecordsSettings
from yolo.datasets.images import IMAGE_SUFFIXES, walk_files
from yolo.datasets.problems import Problem, UnusableError
from yolo.datasets.voc import read_voc
from yolo.errors import YoloError
from yolo.files import require_folder

# VOC's masks share their names with the photos.
_NOT_PHOTOS = ("SegmentationClass", "SegmentationObject", "__MACOSX")


class Pair(NamedTuple):
    xml: Path
    image: Path


class Layout(NamedTuple):
    root: Path  # The folder that the XML was found under.
    pairs: list[Pair]
    list_files: list[Path]
    problems: list[Problem]


def find_layout(settings: RecordsSettings) -> Layout:
    root, image_root = settings.annotations_dir or settings.data_dir, settings.images_dir or settings.data_dir
    assert root and image_root
    files = {
        folder: list(walk_files(require_folder(folder, "the pictures and their VOC XML"), _NOT_PHOTOS))
        for folder in dict.fromkeys([settings.data_dir or root, root, image_root])
    }
    xmls = [file for file in files[root] if file.suffix.lower() == ".xml"]
    images = [file for file in files[image_root] if file.suffix.lower() in IMAGE_SUFFIXES]
    if not xmls:
        raise YoloError(f"{root}: no .xml files in or under this folder. Give the folder with the VOC annotations.")
    if not images:
        raise YoloError(f"{image_root}: no pictures in or under this folder. Name theirs with --images_dir.")
    list_files = [
        file
        for file in files[settings.data_dir or root]
        if file.suffix.lower() == ".txt" and file.parent.as_posix().lower().endswith(("imagesets/main", "imagesets"))
    ]
    pairs, problems = _pair(xmls, images)
    return Layout(root, pairs, list_files, problems)


def _shared_start(first: tuple[str, ...], second: tuple[str, ...]) -> int:
    return len(list(takewhile(bool, map(operator.eq, first, second))))


def _closeness(xml: Path, image: Path) -> tuple[int, int, bool]:
    """Shared leading folders, shared trailing ones (labels/train and images/train), then the very same stem."""
    ours, theirs = xml.parts[:-1], image.parts[:-1]
    leading = _shared_start(ours, theirs) + (ours == theirs)
    return leading, _shared_start(ours[::-1], theirs[::-1]), xml.stem == image.stem


def _neighbourhoods(file: Path) -> list[tuple[str, ...]]:
    """Keys that a picture may share with its XML: the folder, the folder above it, the folder's name, or nothing."""
    parts = file.parts
    return [("in", *parts[:-1]), ("under", *parts[:-2]), ("named", *parts[-2:-1]), ()]


class _Pictures:
    """Pictures by stem. Frames of many videos share their stems, so those are also indexed by where they lie."""

    def __init__(self, images: list[Path]) -> None:
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        self._nearby: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        for image in images:
            self._by_stem[image.stem.casefold()].append(image)
        for stem, namesakes in self._by_stem.items():
            for image in namesakes if len(namesakes) > 1 else []:
                for key in _neighbourhoods(image):
                    self._nearby[stem, *key].append(image)

    def closest(self, xml: Path, stem: str) -> list[Path]:
        images = self._by_stem.get(stem.casefold(), [])
        if len(images) < 2:
            return images
        images = next(filter(None, (self._nearby.get((stem.casefold(), *key)) for key in _neighbourhoods(xml))))
        ranks = {image: _closeness(xml, image) for image in images}
        best = max(ranks.values())
        return [image for image, rank in ranks.items() if rank == best]


def _find_image(xml: Path, pictures: _Pictures) -> Path:
    """Goes by the XML's own name first, since <filename> is often stale."""
    found = pictures.closest(xml, xml.stem)
    if len(found) != 1:
        named = read_voc(xml).image_names
        for stem in (stem for name in [xml.stem, *named] for stem in (name, name.rpartition(".")[0])):
            found = found or pictures.closest(xml, stem)
        found = [image for image in found if image.name in named] or found
    if not found:
        raise UnusableError("missing_image", "no picture has its name or its <filename>. Skipped.")
    if len(found) > 1:
        raise UnusableError("ambiguous_image", f"it fits both {found[0]} and {found[1]}. Skipped; remove one.")
    return found[0]


def _pair(xmls: list[Path], images: list[Path]) -> tuple[list[Pair], list[Problem]]:
    pictures = _Pictures(images)
    claims: dict[Path, list[Path]] = defaultdict(list)
    problems = []
    for xml in xmls:
        try:
            claims[_find_image(xml, pictures)].append(xml)
        except UnusableError as error:
            problems.append(Problem(str(xml), error.kind, str(error)))

    pairs = []
    for image, claimants in claims.items():
        if len(claimants) > 1:
            claimants.sort(key=lambda xml: (xml.stem == image.stem, _closeness(xml, image)), reverse=True)
        pairs.append(Pair(claimants[0], image))
        message = f"{image} is already labelled by {claimants[0]}. Skipped."
        problems += [Problem(str(xml), "second_annotation", message) for xml in claimants[1:]]
    unlabelled = "it has no XML. Left out; to teach it as background, give it an XML with no objects."
    problems += [Problem(str(image), "unlabelled_image", unlabelled) for image in images if image not in claims]
    return pairs, problems
