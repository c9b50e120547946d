"""The labels of Darknet and Ultralytics: a .txt for each picture, with lines of class, x, y, width and height."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from yolo.datasets.annotation import Annotation, Found, Object, Pair
from yolo.datasets.names import read_data_yaml, read_names
from yolo.datasets.pairing import Pictures, one_pair_per_picture, only_picture
from yolo.datasets.problems import Problem, UnusableError
from yolo.datasets.splits import split_in_name, split_name
from yolo.errors import YoloError
from yolo.files import read_text

MAX_LABEL_BYTES = 16 << 20
MAX_FRACTION = 1.5  # Beyond this, the numbers are pixels.
_NAMES_FILES = ("classes.txt", "labels.txt", "_darknet.labels")


def is_text_label(path: Path, pictures: Pictures) -> bool:
    return path.suffix.lower() == ".txt" and bool(pictures.closest(path, path.stem))


def find_text_labels(files: Sequence[Path], pictures: Pictures, given_names: Path | None) -> Found:
    """`given_names` numbers the classes where the folder has no list of its own."""
    texts = [file for file in files if file.suffix.lower() == ".txt" and file.name.lower() not in _NAMES_FILES]
    images = {text: pictures.closest(text, text.stem) for text in texts}
    label_counts = Counter(text.parent for text in texts if images[text])
    others = [text for text in texts if not images[text] and not text.name.lower().startswith("readme")]
    lists = {text: split for text in others if (split := split_in_name(text.stem)) and _is_list(text)}

    configs = {file: read_data_yaml(file) for file in files if file.suffix.lower() in (".yaml", ".yml")}
    configs = {file: config for file, config in configs.items() if "names" in config}
    names_files = [file for file in files if file.suffix == ".names" or file.name.lower() in _NAMES_FILES]
    names = _choose_names(list(configs) or names_files, given_names)
    config = next(iter(configs.values()), {})

    pairs, problems = [], []
    for text in texts:
        if images[text] or (
            text not in lists and text.parent in label_counts and not text.stem.lower().startswith("readme")
        ):
            try:
                read = partial(read_text_labels, text, names, "kpt_shape" in config)
                pairs.append(Pair(text, only_picture(images[text], "no picture has its name"), read))
            except UnusableError as error:
                problems.append(Problem(str(text), error.kind, str(error)))
    pairs, rivals = one_pair_per_picture(pairs)

    entries = _split_entries(config)
    if entries:
        lists = {text: split for split, entry in entries for text in others if text.parts[-len(entry) :] == entry}
        by_folder = {folder: _splits_of_folder(folder, entries) for folder in {pair.image.parent for pair in pairs}}
        pairs = [pair._replace(splits=by_folder[pair.image.parent]) for pair in pairs]
    return Found(pairs, problems + rivals, names, list(lists.items()))


def _is_list(path: Path) -> bool:
    """A list of pictures, and not the labels of a missing one that has `train` in its name."""
    with path.open("rb") as file:
        return any(map(str.isalpha, file.read(200).decode("latin-1").replace("e", "")))


def _choose_names(own_files: Sequence[Path], given_file: Path | None) -> list[str]:
    lists = {tuple(read_names(file)): file for file in own_files}
    if len(lists) == 1:
        return list(*lists)
    given = read_names(given_file) if given_file else []
    if lists and tuple(given) not in lists:
        first, second, *_ = lists.values()
        raise YoloError(
            f"{first}: this and {second} number the classes differently. "
            "Name the right one with --labels, or give each set as a --data_dir of its own."
        )
    return given


def _split_entries(config: dict[str, Any]) -> list[tuple[str, tuple[str, ...]]]:
    """The last parts of the folders and lists that a data.yaml gives for each split. The rest is another machine's."""
    entries = []
    for key in ("train", "val", "valid", "test"):
        value = config.get(key)
        for written in value if isinstance(value, list) else [value]:
            if isinstance(written, str):
                parts = [part for part in PurePosixPath(written.replace("\\", "/")).parts if part not in ("..", "/")]
                if parts:
                    entries.append((split_name(key), tuple(parts[-1 if written.endswith(".txt") else -2 :])))
    # One folder given for both means that there is no real split.
    train = {entry for split, entry in entries if split == "train"}
    return [] if train and train == {entry for split, entry in entries if split == "val"} else entries


def _splits_of_folder(folder: Path, entries: Sequence[tuple[str, tuple[str, ...]]]) -> tuple[str, ...]:
    parents = (folder.absolute(), *folder.absolute().parents)
    for parent in parents:
        if splits := {split for split, entry in entries if parent.parts[-len(entry) :] == entry}:
            return tuple(splits)
    return ()


def read_text_labels(path: Path, names: Sequence[str], has_key_points: bool = False) -> Annotation:
    """With no names, the classes are called by number."""
    try:
        lines = read_text(path, "a label file", MAX_LABEL_BYTES).split("\n")
    except (YoloError, OSError) as error:
        raise UnusableError("bad_labels", f"{str(error).removeprefix(f'{path}: ')} Skipped.") from None
    objects, faults = [], []
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                objects.append(_read_line(line.split()[: 5 if has_key_points else None], names))
            except UnusableError as error:
                faults.append((error.kind, f"line {number} {error}. Dropped."))
    return Annotation(objects, "fractions", None, faults, len(faults))


def _read_line(words: Sequence[str], names: Sequence[str]) -> Object:
    try:
        label, *values = map(float, words)
    except ValueError:
        label, values = math.nan, []
    is_polygon = len(values) >= 6 and len(values) % 2 == 0
    if not (len(values) == 4 or is_polygon) or not label.is_integer() or label < 0 or not math.isfinite(sum(values)):
        raise UnusableError("bad_object", f"reads {' '.join(words)[:50]!r}, not a class number, x, y, width and height")
    if names and label >= len(names):
        raise UnusableError("bad_object", f"has the class {label:.0f}, but the {len(names)} names count from 0")
    if max(values) > MAX_FRACTION:
        raise UnusableError("bad_object", "seems to be in pixels, not in fractions of the picture")
    if is_polygon:
        corners = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    else:
        x, y, width, height = values
        corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    return Object(names[int(label)] if names else f"{label:.0f}", corners)
