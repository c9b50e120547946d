"""Which samples belong to which split: by the lists, by the folders, or else by a seeded draw."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

from yolo.datasets.layout import Layout
from yolo.datasets.problems import Problem
from yolo.datasets.samples import Sample
from yolo.files import read_text

Splits = dict[str, set[int]]  # Positions in the list of samples.

_USUAL_ORDER = ("train", "val", "trainval", "test")
_SYNONYMS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
_CLASS_LIST_LINE = re.compile(r"(.+?)\s+(?:-1|0|1)")


def assign_splits(
    layout: Layout, samples: Sequence[Sample], val_share: float, seed: int
) -> tuple[Splits, str, list[Problem]]:
    """The splits, a few words on where they came from, and the problems met."""
    splits, problems = _from_lists(layout, samples)
    origin = "the lists in ImageSets"
    if not splits:
        splits, origin = _from_folders(layout.root, samples), "the folder names"
    if splits:
        listed = set().union(*splits.values())
        unlisted = [str(sample.pair.xml) for index, sample in enumerate(samples) if index not in listed]
        problems += [Problem(xml, "in_no_split", f"{origin} put it in no split. Left out.") for xml in unlisted]
    else:
        splits, origin = _from_draw(samples, val_share, seed), f"a draw with --seed={seed}"
    names = [name for name in _USUAL_ORDER if name in splits] + sorted(splits.keys() - set(_USUAL_ORDER))
    splits = {name: splits[name] for name in names}
    return splits, origin, problems + _leaks(splits, samples)


def _split_name(text: str) -> str:
    name = re.sub(r"\W", "_", text.lower())
    return _SYNONYMS.get(name, name)


def _read_lists(list_files: Sequence[Path]) -> list[tuple[Path, str, list[str]]]:
    """Each list with its split and ids. Per-class lists ("id -1" in cat_train.txt) count only if there is no other."""
    plain, per_class = [], []
    for path in list_files:
        if path.stem == "default":  # CVAT's name for "everything".
            continue
        lines = [line.strip() for line in read_text(path, "a split list").split("\n") if line.strip()]
        matches = [match for line in lines if (match := _CLASS_LIST_LINE.fullmatch(line))]
        if "_" in path.stem and len(matches) == len(lines):
            per_class.append((path, _split_name(path.stem.rpartition("_")[2]), [match[1] for match in matches]))
        elif lines:
            plain.append((path, _split_name(path.stem), lines))
    return plain or per_class


def _from_lists(layout: Layout, samples: Sequence[Sample]) -> tuple[Splits, list[Problem]]:
    by_id: dict[str, list[int]] = defaultdict(list)
    for index, sample in enumerate(samples):
        for name in {sample.pair.xml.stem, sample.pair.image.stem, sample.pair.image.name}:
            by_id[name].append(index)

    lists = _read_lists(layout.list_files)
    # Ids repeat between VOC2007 and VOC2012, so where there are several sets a list speaks only for its own.
    roots = {path: path.parents[1 if path.parent.name.lower() == "imagesets" else 2] for path, _, _ in lists}
    has_several_sets = len(set(roots.values())) > 1
    splits: Splits = defaultdict(set)
    missing: dict[str, Problem] = {}
    for path, split, ids in lists:
        for written in ids:
            *folders, name = written.replace("\\", "/").split("/")
            found = by_id.get(name) or by_id.get(name.removesuffix(".xml"), [])
            if has_several_sets:
                found = [index for index in found if samples[index].pair.xml.is_relative_to(roots[path])]
            if folders:
                found = [index for index in found if samples[index].pair.xml.parent.name == folders[-1]] or found
            if found:
                splits[split].update(found)
            else:
                missing.setdefault(written, Problem(str(path), "missing_id", f"{written!r} has no usable sample."))
    return dict(splits), list(missing.values())


def _from_folders(root: Path, samples: Sequence[Sample]) -> Splits:
    by_folder: dict[Path, set[int]] = defaultdict(set)
    for index, sample in enumerate(samples):
        by_folder[sample.pair.xml.parent].add(index)
    splits: Splits = defaultdict(set)
    for folder, members in by_folder.items():
        if names := [name for name in map(_split_name, folder.relative_to(root).parts) if name in _USUAL_ORDER]:
            splits[names[-1]] |= members
    return dict(splits)


def _from_draw(samples: Sequence[Sample], val_share: float, seed: int) -> Splits:
    """Draws by content, so that copies of a picture stay together and new pictures move no old one."""
    splits: Splits = defaultdict(set)
    for index, sample in enumerate(samples):
        original, is_roboflow_copy, _ = sample.pair.image.name.partition(".rf.")
        key = f"{seed} {original if is_roboflow_copy else sample.sha256}"
        draw = int.from_bytes(hashlib.sha256(key.encode(errors="replace")).digest()[:4]) / 2**32
        splits["val" if draw < val_share else "train"].add(index)
    return dict(splits) if "train" in splits else {"train": set(range(len(samples)))}


def _leaks(splits: Splits, samples: Sequence[Sample]) -> list[Problem]:
    problems = []
    for first, second in combinations([name for name in ("train", "val", "test") if name in splits], 2):
        digests = {samples[index].sha256 for index in splits[first]}
        message = f"the same picture is in {first} and in {second}, which flatters the score. Kept."
        leaked = [samples[index] for index in sorted(splits[second]) if samples[index].sha256 in digests]
        problems += [Problem(str(sample.pair.image), "split_overlap", message) for sample in leaked]
    return problems
