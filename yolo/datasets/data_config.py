"""Ultralytics' data.yaml and Darknet's .data file, which have the last word on a set's splits and class names."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from yolo.datasets.annotation import SplitList
from yolo.datasets.listing import ending
from yolo.datasets.names import MAX_YAML_BYTES, read_data_yaml
from yolo.datasets.pairing import shared_start, split_name
from yolo.datasets.splits import list_lines
from yolo.support.errors import YoloError
from yolo.support.files import read_text

YAML_SUFFIXES = (".yaml", ".yml")
LEVELS_ABOVE = 2  # How far above the data a data.yaml is looked for.
_USUAL_STEMS = ("data", "dataset", "obj")
_SPLIT_KEYS = ("train", "val", "valid", "validation", "test")


class DataConfig(NamedTuple):
    file: Path
    names_file: Path | None  # A data.yaml is its own.
    has_key_points: bool
    entries: list[tuple[str, Path]]  # Each split's folders and lists of images.
    missing: list[tuple[str, str]]  # The split and the path of each entry that leads nowhere.
    bases: tuple[Path, ...]  # What its relative paths start from.

    @property
    def lists(self) -> list[SplitList]:
        return [SplitList(path, split, self.bases) for split, path in self.entries if path.is_file()]

    def image_folders(self) -> set[Path]:
        folders = {path for _, path in self.entries if path.is_dir()}
        for listed in self.lists:
            for written in {line.rpartition("/")[0] for line in list_lines(listed.file)} - {""}:
                found = (_tidy(base / written) for base in (listed.file.parent, *self.bases))
                folders.update([folder for folder in found if folder.is_dir()][:1])
        return folders

    def splits_of(self, folder: Path) -> tuple[str, ...]:
        """Those of the innermost entry that holds this folder of images."""
        for form in (os.path.abspath, os.path.realpath):
            entries = [(split, Path(form(path))) for split, path in self.entries]
            for parent in (own := Path(form(folder)), *own.parents):
                if splits := {split for split, path in entries if path == parent}:
                    return tuple(splits)
        return ()


def is_inside(path: Path, folder: Path) -> bool:
    return any(Path(form(path)).is_relative_to(form(folder)) for form in (os.path.abspath, os.path.realpath))


def label_folder(image_folder: Path) -> Path:
    """Where Ultralytics looks for a folder's labels: the last `images` in its path becomes `labels`."""
    head, found, tail = f"/{image_folder.as_posix()}/".rpartition("/images/")
    return Path(f"{head}/labels/{tail}"[1:]) if found else image_folder


def find_configs(files: Sequence[Path], data_dir: Path, given: Path | None) -> list[DataConfig]:
    """The one that `--labels` names, else the topmost among the data's files, else one above that speaks of them."""
    if (
        given
        and given.suffix.lower() in YAML_SUFFIXES
        and (config := _if_about(read_config(given, data_dir), data_dir))
    ):
        return [config]
    own = [file for file in ending(files, *YAML_SUFFIXES, ".data") if _gives_splits(file)]
    top = min((len(file.parts) for file in own), default=0)
    folders = dict.fromkeys(file.parent for file in own if len(file.parts) == top)
    if folders:
        return [_only([read_config(file, data_dir) for file in own if file.parent == folder]) for folder in folders]
    for level in range(1, LEVELS_ABOVE + 1):
        above: list[DataConfig] = []
        for file in sorted(_tidy(data_dir.joinpath(*[".."] * level)).glob("*.y*ml")):
            with suppress(YoloError, OSError):
                if _gives_splits(file) and (config := _if_about(read_config(file, data_dir, is_above=True), data_dir)):
                    above.append(config)
        if above:
            return [_only(above)]
    return []


def names_in_yamls(files: Sequence[Path]) -> list[Path]:
    """The YAML files that list class names, whether or not they give splits."""
    return [file for file in ending(files, *YAML_SUFFIXES) if isinstance(_content(file).get("names"), list | dict)]


def _only(configs: list[DataConfig]) -> DataConfig:
    """Of those in one folder."""
    configs = [config for config in configs if config.entries] or configs
    configs = [config for config in configs if config.file.suffix != ".data"] or configs
    configs = [config for config in configs if config.file.stem.lower() in _USUAL_STEMS] or configs
    if other := next((config for config in configs if config.entries != configs[0].entries), None):
        advice = "Move one out" if other.file.suffix == ".data" else "Give the right one as --data_dir"
        raise YoloError(f"{configs[0].file}: this and {other.file} split the data differently. {advice}.")
    return configs[0]


def _if_about(config: DataConfig, data_dir: Path) -> DataConfig | None:
    """One that the user has put outside the data's folder, unless it is about other data."""
    is_about_it = any(is_inside(folder, data_dir) or is_inside(data_dir, folder) for folder in config.image_folders())
    return config if is_about_it or any(is_inside(path, data_dir) for _, path in config.entries) else None


def _content(file: Path) -> dict[str, Any]:
    """Nothing, for a file that cannot be read and is not meant to be a data.yaml."""
    try:
        if file.suffix.lower() in YAML_SUFFIXES:
            return read_data_yaml(file)
        return dict(re.findall(r"(?m)^\s*(\w+)\s*=[ \t]*(.*?)\s*$", read_text(file, "a .data file", MAX_YAML_BYTES)))
    except YoloError:
        if file.suffix != ".data" and file.is_file():
            with file.open("rb") as opened:
                if len(set(re.findall(rb"(?m)^(train|names):", opened.read(MAX_YAML_BYTES)))) == 2:
                    raise
        return {}


def _gives_splits(file: Path) -> bool:
    content = _content(file)
    is_usual = file.stem.lower() in _USUAL_STEMS
    if is_usual and not content and file.suffix != ".data" and file.is_file() and not file.stat().st_size:
        raise YoloError(f"{file}: this file is empty. Restore it, or remove it.")
    return bool((is_usual or {"names", "nc", "classes"} & content.keys()) and _written_entries(content))


def _written_entries(content: dict[str, Any]) -> list[tuple[str, PurePosixPath]]:
    values = ((key, content.get(key)) for key in _SPLIT_KEYS)
    entries = [
        (split_name(key), _as_path(written))
        for key, value in values
        for written in (value if isinstance(value, list) else [value])
        if isinstance(written, str) and written not in ("", "null", "~", "None") and "\0" not in written
    ]
    # One folder given for both means that there is no real split.
    train = {path for split, path in entries if split == "train"}
    return [(split, path) for split, path in entries if split == "train" or path not in train]


def _as_path(written: str) -> PurePosixPath:
    """A drive letter becomes the first folder of an absolute path."""
    return PurePosixPath(
        re.sub(r"^(\w:)", r"/\1", re.sub("^~(?=/)", lambda _: str(Path.home()), written.replace("\\", "/")))
    )


def _tidy(path: Path) -> Path:
    return Path(os.path.normpath(path))


def read_config(file: Path, data_dir: Path | None, is_above: bool = False) -> DataConfig:
    """With no `data_dir`, the file itself stands for the data. One that `is_above` it may describe another set."""
    content, home = _content(file), file.parent
    written, bases = _written_entries(content), _bases(content, home, data_dir, is_above)
    shared = min((shared_start(path.parts, written[0][1].parts) for _, path in written), default=0)

    def locate(path: PurePosixPath, shared: int) -> Path | None:
        # Roboflow starts its paths with "..", and a set that has moved leaves its old folders at their start.
        stale = len(path.parts) if path.is_absolute() else max(0 if is_above else shared, path.parts.count(".."))
        tails = [path.parts[start:] for start in range(1, min(stale, len(path.parts) - 1) + 1)]
        found = [_tidy(base / path) for base in bases] + [_tidy(Path(base, *tail)) for tail in tails for base in bases]
        # Darknet's paths, and some of Ultralytics', start from the folder that their command is run in.
        from_outside = (_tidy(start / path) for start in (home / "..", Path()) if not is_above)
        found += [candidate for candidate in from_outside if is_inside(candidate, data_dir or home)]
        # A copy of a set means itself, even if its paths still lead to the original.
        found.sort(key=lambda candidate: bool(data_dir and not is_above and not is_inside(candidate, data_dir)))
        return next(filter(os.path.exists, found), None)

    entries, missing = [], []
    taken: dict[Path, PurePosixPath] = {}
    for split, path in written:
        if (found := locate(path, shared)) and taken.setdefault(found, path) == path:
            entries.append((split, found))
        else:
            missing.append((split, str(path)))
    names_file: Path | None = file if "names" in content else None
    if names_file and file.suffix == ".data":
        names_file = locate(path := _as_path(content["names"]), len(path.parts))
    return DataConfig(file, names_file, "kpt_shape" in content, entries, missing, bases)


def _bases(content: dict[str, Any], home: Path, data_dir: Path | None, is_above: bool) -> tuple[Path, ...]:
    written = content.get("path")
    path = _as_path(written if isinstance(written, str) and "\0" not in written else "")
    # Ultralytics takes `path` from the working folder, or from its own datasets folder. The file's is as likely.
    starts = [home, Path(), home / "datasets", home / "../datasets", home / ".."] if path.parts else [home]
    named = [folder for start in starts if (folder := _tidy(start / path)).is_dir()]
    if is_above:
        is_named = data_dir and not named and path.name == data_dir.resolve().name
        return (data_dir,) if data_dir and is_named else tuple(named[:1]) or (home,)
    if own := [folder for folder in named if path.parts and (not data_dir or is_inside(folder, data_dir))]:
        return (own[0],)
    moved = [home.joinpath(*path.parts[start:]) for start in range(1, len(path.parts))]
    return tuple(dict.fromkeys([*named[:1], *filter(os.path.isdir, moved), home, data_dir or home]))
