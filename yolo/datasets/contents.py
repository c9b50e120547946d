"""The files that a --data_dir stands for: those in the folder, or those that its data.yaml leads to."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from yolo.config.settings import RecordsSettings
from yolo.datasets.data_config import YAML_SUFFIXES, DataConfig, find_configs, is_inside, label_folder, read_config
from yolo.datasets.listing import ending, images_among, walk_files
from yolo.datasets.namesakes import without_masks
from yolo.datasets.other_formats import describe_format
from yolo.datasets.problems import Problem
from yolo.datasets.records import INDEX_FILE
from yolo.support.errors import YoloError, listed
from yolo.support.files import require_folder

# VOC's masks share their names with the photos.
_NOT_PHOTOS = ("SegmentationClass", "SegmentationObject", "__MACOSX")
_TRAINER_OUTPUT = re.compile(r"(.*/)?runs/(detect|segment|pose|obb|train|val|predict|track)/.+")


class Contents(NamedTuple):
    label_root: Path
    image_root: Path
    label_files: list[Path]  # All under the labels' folder.
    all_files: list[Path]  # Also the rest of --data_dir, where names and lists may lie.
    images: list[Path]
    configs: list[DataConfig]
    folders: list[Path]
    problems: list[Problem]


def list_contents(data_dir: Path | None, settings: RecordsSettings) -> Contents:
    if data_dir and data_dir.is_file():
        return _contents_of_file(data_dir, settings)
    root, image_root = settings.annotations_dir or data_dir, settings.images_dir or data_dir
    assert root and image_root
    files = {root: [root]} if root == settings.annotations_dir and root.is_file() else {}
    for folder in {data_dir or root, root, image_root} - files.keys():
        files[folder] = _data_files(require_folder(folder, "the folder with the images and their labels"))
    all_files = files[root] if data_dir in (None, root) else list(dict.fromkeys(files[data_dir or root] + files[root]))
    configs = find_configs(all_files, data_dir or image_root, settings.labels)
    # The set's own data.yaml may bring in folders from elsewhere.
    own = [config for config in configs if data_dir == root == image_root and is_inside(config.file, root)]
    outside = [folder for config in own for folder in _folders_of(config) if not is_inside(folder, root)]
    more = [file for file in _walk_all(outside) if file.suffix.lower() != ".json"]
    images, problems = without_masks(images_among(files[image_root] + more))
    label_root, folders = root.parent if root.is_file() else root, [*files, *outside]
    return Contents(label_root, image_root, files[root] + more, all_files + more, images, configs, folders, problems)


def _contents_of_file(file: Path, settings: RecordsSettings) -> Contents:
    if file.suffix.lower() not in (*YAML_SUFFIXES, ".data"):
        fault = describe_format(file) or "this is a file. Give the folder with the images and labels, or its data.yaml."
        raise YoloError(f"{file}: {fault}")
    if settings.annotations_dir or settings.images_dir:
        raise YoloError(f"{file}: this says where the data is. Leave --annotations_dir and --images_dir out.")
    config = read_config(file, None)
    if not (folders := _folders_of(config)):
        raise unresolved_error(config)
    root, files = Path(os.path.commonpath(map(os.path.abspath, folders))), _walk_all(folders)
    root = root if folders[0].is_absolute() else Path(os.path.relpath(root))
    images, problems = without_masks(images_among(files))
    return Contents(root, root, files, files, images, [config], [root, file], problems)


def _folders_of(config: DataConfig) -> list[Path]:
    both = {path for folder in config.image_folders() for path in (folder, label_folder(folder))}
    return sorted(filter(Path.is_dir, both))


def _walk_all(folders: Sequence[Path]) -> list[Path]:
    return list(dict.fromkeys(file for folder in folders for file in _data_files(folder)))


def _data_files(folder: Path) -> list[Path]:
    """All files but those of records, runs and exports that lie inside the folder."""
    files = list(walk_files(folder, _NOT_PHOTOS))
    outputs = {file.parent for file in files if file.name == INDEX_FILE and (file.parent / "summary.json").exists()}
    cfgs = (file for file in ending(files, "model.cfg") if file.name == "model.cfg")
    outputs |= {
        cfg.parent for cfg in cfgs if cfg.with_name("run.json").exists() or cfg.with_name("model.json").exists()
    }
    parents = (Path(*parts) for parts in {file.parts[:-1] for file in files})
    outputs |= {parent for parent in parents if _TRAINER_OUTPUT.fullmatch(parent.relative_to(folder).as_posix())}
    outputs.discard(folder)
    return [file for file in files if file.parent not in outputs] if outputs else files


def unresolved_error(config: DataConfig) -> YoloError:
    paths = listed(path for _, path in config.missing)
    fault = f"its paths ({paths}) lead nowhere" if paths else "it names no folder of images as `train`"
    return YoloError(f"{config.file}: {fault}. Correct it, or move it out if it describes other data.")
