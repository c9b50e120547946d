"""Which images belong to which split: by the lists, by the folders, or else by a seeded draw."""

import hashlib
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import combinations
from pathlib import Path

from yolo.datasets.annotation import Pair, SplitList
from yolo.datasets.near_duplicates import group_near_duplicates
from yolo.datasets.pairing import Folders, shared_start, split_name
from yolo.datasets.problems import Problem
from yolo.datasets.samples import Sample
from yolo.support.files import read_text

Splits = dict[str, set[int]]  # Positions in the list of samples.

USUAL_ORDER = ("train", "val", "trainval", "test")
LARGE_GROUP = 10
_CLASS_LIST_LINE = re.compile(r"(.+?)\s+(?:-1|0|1)")


def split_in_name(name: str) -> str | None:
    """The split that a file is named for, as are instances_train2017.json and voc-validation.tfrecord."""
    words = map(split_name, reversed(re.findall("[a-z]+", name.lower())))
    return next((word for word in words if word in USUAL_ORDER), None)


def split_of_folders(folders: Iterable[str]) -> str | None:
    """The split of the innermost folder that is called train, valid, test2017 or the like."""
    names = [split_name(re.sub(r"[-_]?20\d\d$", "", folder)) for folder in folders]
    return next((name for name in reversed(names) if name in USUAL_ORDER), None)


def in_usual_order(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: ((*USUAL_ORDER, name).index(name), name))


def list_lines(path: Path) -> list[str]:
    return [line.strip().replace("\\", "/") for line in read_text(path, "a split list").split("\n") if line.strip()]


def _read_lists(lists: Sequence[SplitList]) -> list[tuple[SplitList, str, list[str]]]:
    """Each list with its split and ids. Per-class lists ("id -1" in cat_train.txt) count only if there is no other."""
    plain, per_class = [], []
    for entry in lists:
        stem = entry.file.stem
        if stem == "default" and not entry.split:  # CVAT's name for "everything".
            continue
        lines = list_lines(entry.file)
        matches = [match for line in lines if (match := _CLASS_LIST_LINE.fullmatch(line))]
        if "_" in stem and len(matches) == len(lines):
            per_class.append((entry, split_name(stem.rpartition("_")[2]), [match[1] for match in matches]))
        elif lines:
            plain.append((entry, entry.split or split_name(stem), lines))
    return plain or per_class


class _PairsByPath:
    def __init__(self, pairs: Sequence[Pair]) -> None:
        self._pairs, self._folders = pairs, Folders(pair.image for pair in pairs)
        self._by_id: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for index, pair in enumerate(pairs):
            for name in {pair.label_file.stem, pair.image.stem, pair.image.name}:
                self._by_id[unicodedata.normalize("NFC", name),].append(index)
        # Frames of many videos share their names, so those are also indexed by their folders.
        for (name,), namesakes in [item for item in self._by_id.items() if len(item[1]) > 1]:
            for index in namesakes:
                for parents in {file.parts[-depth:-1] for file in pairs[index][:2] for depth in (2, 3)}:
                    self._by_id[*parents, name].append(index)

    def find(self, written: str, entry: SplitList) -> list[int]:
        """The pairs that a line means. Its first folders are often those of another machine."""
        *folders, name = written.split("/")
        name = unicodedata.normalize("NFC", name)
        name = name if (name,) in self._by_id else name.removesuffix(".xml")
        keys = ((*folders[-2:], name), (*folders[-1:], name), (name,))
        found = next((self._by_id[key] for key in keys if key in self._by_id), [])
        if folders and len(found) > 1:
            meant = {os.path.normpath((base / written).absolute()) for base in (entry.file.parent, *entry.bases)}
            images = {index: self._pairs[index].image for index in found}
            fits = {
                index: (os.path.normpath(image.absolute()) in meant, shared_start(folders[::-1], image.parts[-2::-1]))
                for index, image in images.items()
            }
            best = max(fits.values())
            found = [index for index in found if fits[index] == best]
        return [index for index in found if not self._folders.rule_out(folders, self._pairs[index].image)]


def apply_lists(pairs: Sequence[Pair], list_files: Sequence[SplitList]) -> tuple[list[Pair], list[Problem]]:
    """The pairs, with the splits that list them."""
    lists = _read_lists(list_files)
    by_path = _PairsByPath(pairs if lists else [])
    # Ids repeat between VOC2007 and VOC2012, so where there are several sets a list speaks only for its own.
    roots = {entry.file: _set_of_list(entry.file) for entry, _, _ in lists}
    has_several_sets = len(set(roots.values())) > 1 and None not in roots.values()
    listed = list(pairs)
    missing: dict[str, Problem] = {}
    for entry, split, ids in lists:
        for written in ids:
            found, root = by_path.find(written, entry), roots[entry.file]
            if has_several_sets:
                found = [index for index in found if pairs[index].label_file.is_relative_to(root or "")]
            for index in found:
                pair = listed[index]
                origin = str(root) if has_several_sets else pair.origin
                listed[index] = pair._replace(splits=tuple({*pair.splits, split}), origin=origin)
            if not found:
                message = f"no labelled image is called {'/'.join(written.split('/')[-2:])!r}."
                missing.setdefault(written, Problem(str(entry.file), "missing_id", message))
    return listed, list(missing.values())


def _set_of_list(path: Path) -> Path | None:
    return next((folder.parent for folder in path.parents[:2] if folder.name.lower() == "imagesets"), None)


def lone_split(pairs: Sequence[Pair], val_share: float) -> str | None:
    """`train` or `trainval`, if the data has no other split and is large enough to hold some of it out."""
    names = {name for pair in pairs for name in pair.splits}
    return names.pop() if names in ({"train"}, {"trainval"}) and len(pairs) * val_share >= 1 else None


def assign_splits(samples: Sequence[Sample], val_share: float, seed: int) -> tuple[Splits, list[Problem]]:
    """The samples of each split. Those that came with none are drawn, unless the data has a held-out split already."""
    unlisted = [sample for sample in samples if not sample.splits]
    if held_out := {sample.sha256 for sample in samples if "val" in sample.splits or "test" in sample.splits}:
        drawn = ["" if sample.sha256 in held_out else "train" for sample in unlisted]
        message = "it is a copy of a held-out image. Left out, so that scores stay fair."
        problems = [Problem(str(each.image), "split_overlap", message) for each in unlisted if each.sha256 in held_out]
    else:
        drawn, problems = _draw(unlisted, val_share, seed)
    sides = iter(drawn)
    by_origin: dict[str, Splits] = defaultdict(lambda: defaultdict(set))
    for index, sample in enumerate(samples):
        for name in sample.splits or filter(None, [next(sides)]):
            by_origin[sample.origin][name].add(index)

    splits: Splits = {name: set() for name in in_usual_order(set().union(*by_origin.values()))}
    for own in by_origin.values():
        # Sets that name their training images differently must not drop out of each other's split.
        stand_ins = {"train": own["trainval"] - own["val"], "trainval": own["train"] | own["val"]}
        for name, members in splits.items():
            members |= own[name] or stand_ins.get(name, set())
    return splits, problems + _leaks(splits, samples)


def _draw(samples: Sequence[Sample], val_share: float, seed: int) -> tuple[list[str], list[Problem]]:
    """Draws by content, so that new images move no old one. Copies of an image go where their original does."""
    keys = []
    for sample in samples:
        photo, is_roboflow_copy, _ = sample.image.name.partition(".rf.")
        keys.append(photo if is_roboflow_copy else sample.sha256)

    def lot(index: int) -> float:
        return int.from_bytes(hashlib.sha256(f"{seed} {keys[index]}".encode(errors="replace")).digest()[:4]) / 2**32

    def side(index: int) -> str:
        return "val" if lot(index) < val_share else "train"

    def age(index: int) -> tuple[int, str, str]:
        """A copy's name is mostly longer than its original's, and a later frame's comes after an earlier one's."""
        return len(samples[index].image.stem), samples[index].image.stem, keys[index]

    sides, problems = list(map(side, range(len(samples)))), []
    groups = group_near_duplicates([sample.signature or b"" for sample in samples], keys) if val_share else []
    for group in groups:
        original = min(group, key=age)
        if len(group) > max(len(samples) / 2, LARGE_GROUP):
            message = (
                f"{len(group):,} images look much like this one, which is too many to keep on one side. They are "
                "drawn singly, and may flatter the score; a train and a val folder would give a fairer one."
            )
            problems.append(Problem(str(samples[original].image), "lookalike_pictures", message))
            continue
        is_too_large_for_val = len(group) > max(val_share * len(samples), LARGE_GROUP)
        for index in group:
            sides[index] = "train" if is_too_large_for_val else side(original)
    if len(set(sides)) == 1 and len(samples) * val_share >= 1:  # A small set's draw can leave one side empty.
        first = min(range(len(samples)), key=lot)
        held = next((group for group in groups if first in group and len(group) <= len(samples) / 2), [])
        sides = ["val" if index in held or key == keys[first] else "train" for index, key in enumerate(keys)]
    return sides if "train" in sides else ["train"] * len(sides), problems


def _leaks(splits: Splits, samples: Sequence[Sample]) -> list[Problem]:
    problems: dict[int, Problem] = {}
    for first, second in combinations([name for name in USUAL_ORDER if name in splits], 2):
        if second != "trainval":
            digests = {samples[index].sha256 for index in splits[first]}
            leaked = [index for index in sorted(splits[second]) if samples[index].sha256 in digests]
            message = f"one of {len(leaked):,} images in both {first} and {second}. A run leaves it out of {second}."
            for index in leaked:
                problems.setdefault(index, Problem(str(samples[index].image), "split_overlap", message))
    return list(problems.values())
