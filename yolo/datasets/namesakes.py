"""Files that share a name with an image but do not belong with it: labels of another folder, predictions and masks."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from yolo.datasets.annotation import Pair
from yolo.datasets.images import decode_pixels, read_image_bytes
from yolo.datasets.pairing import name_key, places
from yolo.datasets.problems import Problem, UnusableError
from yolo.datasets.splits import split_of_folders

_NOT_GROUND_TRUTH = re.compile(r"(.*_)?(pred(s|ict\w*)?|old|backup|bak|runs|exp|detect\w*)\d*(_.*)?")
_MASK_FOLDER = re.compile(r"(?i)mask|seg|panoptic|semantic|instance|trimap|label|annot|^gt")
_MASK_SUFFIX = re.compile(r"(?i)[-_.](mask|seg|gt|label)$")
_MASK_LEVELS = 32  # Nearly all of a mask's pixels have one of this many values.


def without_strays(pairs: list[Pair], roots: Sequence[Path], has_others: bool) -> tuple[list[Pair], list[Problem]]:
    """Drops the label files whose only image of that name lies in a folder that they are not for.

    `has_others` says that the set has labels in another format too.
    """

    @functools.cache
    def names(folder: Path) -> frozenset[str]:
        inner = [folder.relative_to(root) for root in roots if folder.is_relative_to(root)]
        return places(min(inner, key=lambda path: len(path.parts), default=folder).parts)

    links = Counter((pair.label_file.parts[:-1], pair.image.parts[:-1]) for pair in pairs)
    counts = {(Path(*labels), Path(*images)): count for (labels, images), count in links.items()}
    shared: dict[tuple[str, Path], set[str]] = defaultdict(set)  # The names that a folder has in common with a partner.
    mirrors: dict[Path, list[Path]] = defaultdict(list)  # For an image folder, the label folders that are made for it.
    for labels, images in counts:
        for key in (("labels", labels), ("images", images)):
            shared[key] |= names(labels) & names(images)
        if names(labels) == names(images):
            mirrors[images].append(labels)
    trees = {
        (labels.parent, images.parent) for labels, images in counts if places([labels.name]) & places([images.name])
    }

    def is_second_hand(labels: Path, images: Path) -> bool:
        return any(map(_NOT_GROUND_TRUTH.fullmatch, names(labels) - names(images)))

    has_others |= not all(is_second_hand(*link) for link in counts)

    def is_stray(labels: Path, images: Path) -> bool:
        if names(labels) == names(images):
            return False
        splits = {split_of_folders(sorted(names(folder))) for folder in (labels, images)} - {None, "trainval"}
        has_its_own = any(
            not labels.is_relative_to(own) and (own != images or counts[own, images] >= counts[labels, images])
            for own in mirrors[images]
        )
        return bool(
            shared["labels", labels] - names(images)
            or shared["images", images] - names(labels)
            or ((labels.parent, images.parent) in trees and not places([labels.name]) & places([images.name]))
            or len(splits) > 1
            or has_its_own
            or (has_others and is_second_hand(labels, images))
        )

    strays = {(labels.parts, images.parts) for labels, images in counts if is_stray(labels, images)}
    kept, problems = [], []
    for pair in pairs:
        if (pair.label_file.parts[:-1], pair.image.parts[:-1]) in strays:
            message = f"it has no image: {pair.image} has its name, but belongs to another folder of labels. Skipped."
            problems.append(Problem(str(pair.label_file), "missing_image", message))
        else:
            kept.append(pair)
    return kept, problems


def without_masks(images: list[Path]) -> tuple[list[Path], list[Problem]]:
    """Drops the segmentation masks, which are named after their photos. One image speaks for each folder of them."""
    by_stem = defaultdict(list)
    for image in images:
        by_stem[name_key(_MASK_SUFFIX.sub("", image.stem))].append(image)
    suspects = defaultdict(list)
    for group in (group for group in by_stem.values() if len(group) > 1):
        named = {image for image in group if _is_named_like_a_mask(image)}
        jpeg_folders = {image.parent for image in group if image.suffix.lower() in (".jpg", ".jpeg")}
        for image in group:
            if (image in named and len(named) < len(group)) or (
                image.suffix == ".png" and image.parent in jpeg_folders
            ):
                suspects[image.parent].append(image)
    found = [group for group in suspects.values() if _has_few_levels(group[0])]
    masks, message = {image for group in found for image in group}, "images here are masks of other images. Left out."
    problems = [Problem(str(group[0].parent), "masks", f"{len(group):,} {message}") for group in found]
    return [image for image in images if image not in masks] if masks else images, problems


def _is_named_like_a_mask(image: Path) -> bool:
    # In masks/train, it is the folder above that says so.
    folder = image.parent.parent if split_of_folders([image.parent.name]) else image.parent
    return bool(_MASK_SUFFIX.search(image.stem) or _MASK_FOLDER.search(folder.name))


def _has_few_levels(image: Path) -> bool:
    try:
        counts = np.bincount(decode_pixels(read_image_bytes(image))[..., 1].ravel())
    except UnusableError:
        return False
    return bool(np.sort(counts)[-_MASK_LEVELS:].sum() >= 0.98 * counts.sum())
