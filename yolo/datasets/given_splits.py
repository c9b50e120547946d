"""The splits that a set brings with it: in a data.yaml, in lists, or in the names of its files and folders."""

import functools
from collections.abc import Sequence
from pathlib import Path

from yolo.datasets.annotation import Found, Pair, SplitList
from yolo.datasets.contents import Contents, unresolved_error
from yolo.datasets.data_config import DataConfig
from yolo.datasets.listing import ending
from yolo.datasets.problems import Problem
from yolo.datasets.splits import apply_lists, split_of_folders
from yolo.support.errors import YoloError


def with_given_splits(
    found: Found, formats: Sequence[str], contents: Contents, is_joined: bool
) -> tuple[list[Pair], str | None, list[Problem]]:
    """The pairs with their splits, and where those came from. If any has a split, those with none are left out."""
    pairs, split_origin, problems = _split_by_configs(found.pairs, contents.configs, is_binding="text" in formats)
    if not split_origin:
        voc_lists = [SplitList(file) for file in ending(contents.all_files, ".txt") if _is_voc_list(file)]
        lists = found.list_files or ([] if "coco" in formats else voc_lists)
        # With several sources, their own names may be what tells train from val.
        roots = [
            folder.absolute().parent if is_joined else folder.absolute()
            for folder in (contents.label_root, contents.image_root)
        ]
        pairs, split_origin, problems = _split_by_layout(found.pairs, lists, *roots)
    if split_origin:
        message = f"it is in no split of {split_origin}. Left out."
        problems += [Problem(str(pair.image), "in_no_split", message) for pair in pairs if not pair.splits]
        pairs = [pair for pair in pairs if pair.splits]
    return pairs, split_origin, problems


def _is_voc_list(file: Path) -> bool:
    return file.parent.as_posix().lower().endswith(("imagesets/main", "imagesets"))


def _split_by_configs(
    pairs: list[Pair], configs: Sequence[DataConfig], is_binding: bool
) -> tuple[list[Pair], str | None, list[Problem]]:
    """The pairs with the splits of a data.yaml or .data file, and its name.

    Unless `is_binding`, one that covers none of the images is taken to be for another copy of the set.
    """

    @functools.cache
    def splits_of(parts: tuple[str, ...]) -> tuple[str, ...]:
        return tuple({split for config in configs for split in config.splits_of(Path(*parts))})

    if not configs:
        return pairs, None, []
    placed = [pair._replace(splits=splits_of(pair.image.parts[:-1])) for pair in pairs]
    placed, problems = apply_lists(placed, [entry for config in configs for entry in config.lists])
    is_used = any(pair.splits for pair in placed)
    for config in configs if is_used or is_binding else ():
        if config.missing and not any(split == "train" for split, _ in config.entries):
            raise unresolved_error(config)
        for split, path in config.missing:
            problems.append(
                Problem(str(config.file), "missing_split", f"its {split} path, {Path(path).name}, is not there.")
            )
    if is_used or (is_binding and pairs):
        has_train = any(split == "train" for config in configs for split, _ in config.entries)
        if has_train and not any("train" in pair.splits for pair in placed):
            raise YoloError(f"{configs[0].file}: its `train` leads to no labelled image in this set. Correct it.")
        return placed, " and ".join(config.file.name for config in configs), problems
    return pairs, None, []


def _split_by_layout(
    pairs: list[Pair], lists: Sequence[SplitList], label_root: Path, image_root: Path
) -> tuple[list[Pair], str | None, list[Problem]]:
    """The pairs with the splits that lists, file names or folder names give them, and where those came from."""

    @functools.cache
    def split_of(parts: tuple[str, ...], root: Path) -> str | None:
        folder = Path(*parts).absolute()
        return split_of_folders(folder.relative_to(root).parts) if folder.is_relative_to(root) else None

    origin = "the label files" if any(pair.splits for pair in pairs) else None
    in_lists, problems = apply_lists(pairs, lists)
    if in_lists != pairs:
        return in_lists, "the lists", problems
    for number, pair in enumerate(pairs):
        if not pair.splits and (
            split := split_of(pair.label_file.parts[:-1], label_root) or split_of(pair.image.parts[:-1], image_root)
        ):
            pairs[number], origin = pair._replace(splits=(split,)), origin or "the folder names"
    if origin and {"train", "trainval"}.isdisjoint(name for pair in pairs for name in pair.splits):
        # Only the held-out images were set apart, so the rest are the ones to train on.
        pairs = [pair if pair.splits else pair._replace(splits=("train",)) for pair in pairs]
    return pairs, origin, problems
