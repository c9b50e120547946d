"""Working out what a folder holds: its format of labels, each picture's labels, and its splits."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from yolo.config.settings import RecordsSettings
from yolo.datasets.annotation import Annotation, Found, Pair
from yolo.datasets.coco import find_coco, is_coco
from yolo.datasets.images import IMAGE_SUFFIXES, walk_files
from yolo.datasets.pairing import Pictures
from yolo.datasets.problems import Problem
from yolo.datasets.records import INDEX_FILE
from yolo.datasets.splits import apply_lists, split_of_folders
from yolo.datasets.text_labels import find_text_labels, is_text_label
from yolo.datasets.voc import find_voc, is_voc
from yolo.errors import YoloError
from yolo.files import require_folder

FORMATS = {"voc": "Pascal VOC XML", "coco": "COCO JSON", "text": "text labels"}  # The first that is there wins.
# VOC's masks share their names with the photos.
_NOT_PHOTOS = ("SegmentationClass", "SegmentationObject", "__MACOSX")


class Source(NamedTuple):
    root: Path  # The folder that the labels were found under.
    format: str
    found: Found  # Its pairs have their splits, or else none has any.
    description: str


def find_sources(settings: RecordsSettings) -> list[Source]:
    folders: Sequence[Path | None] = settings.data_dir or [None]
    real = [folder.resolve() for folder in folders if folder]
    for number, folder in enumerate(real):
        if any(folder.is_relative_to(other) for other in real[:number] + real[number + 1 :]):
            raise YoloError(f"{folders[number]}: another --data_dir already holds this folder. Give each once.")
    return [_find_source(folder, settings) for folder in folders]


def _find_source(data_dir: Path | None, settings: RecordsSettings) -> Source:
    root, image_root = settings.annotations_dir or data_dir, settings.images_dir or data_dir
    assert root and image_root
    files = {root: [root]} if root == settings.annotations_dir and root.is_file() else {}
    for folder in {data_dir or root, root, image_root} - files.keys():
        files[folder] = _data_files(require_folder(folder, "the folder with the pictures and their labels"))
    images = _ending(files[image_root], *IMAGE_SUFFIXES)
    pictures, label_root = Pictures(images), root.parent if root.is_file() else root
    all_files = files[root] if data_dir in (None, root) else list(dict.fromkeys(files[data_dir or root] + files[root]))

    xmls = _ending(files[root], ".xml")
    jsons = _ending(files[root], ".json")
    has_voc = any(map(is_voc, xmls))
    is_there = {
        "voc": has_voc,
        # Where VOC wins anyway, a JSON file for each picture is not worth reading.
        "coco": any(map(is_coco, jsons[:100] if has_voc and not settings.format else jsons)),
        "text": any(is_text_label(file, pictures) for file in _ending(files[root], ".txt")),
    }
    present = [name for name in FORMATS if is_there[name]] or ["voc"] * bool(xmls)
    name: str | None = settings.format or (present[0] if present else None)
    if not images and (name or data_dir != image_root):
        raise YoloError(f"{image_root}: no pictures in or under this folder. Name theirs with --images_dir.")
    if name is None or name not in present:
        wanted = FORMATS[name] if name else "VOC .xml files, COCO .json files or .txt labels of pictures"
        raise YoloError(f"{root}: no {wanted} in or under this folder. Give the folder with the labels.")

    if name == "voc":
        found = find_voc(xmls, pictures, settings.xml_encoding)
    elif name == "coco":
        found = find_coco(list(filter(is_coco, jsons)), label_root, pictures)
    else:
        own = set(files[root])
        beside = [file for file in all_files if file in own or not is_text_label(file, pictures)]
        found = find_text_labels(beside, pictures, settings.labels)
    labelled = len(found.pairs)
    found = _with_unlabelled(found, images, settings)

    voc_lists = [(file, None) for file in _ending(all_files, ".txt") if _is_voc_list(file)] if name != "coco" else []
    # With several sources, their own names may be what tells train from val.
    roots = [
        folder.absolute().parent if len(settings.data_dir or ()) > 1 else folder.absolute()
        for folder in (label_root, image_root)
    ]
    pairs, split_origin, problems = _with_splits(found.pairs, found.list_files or voc_lists, *roots)
    pairs = [pair._replace(origin=pair.origin or str(root)) for pair in pairs]

    others = " and ".join(FORMATS[other] for other in present if other != name)
    choice = f" It also holds {others}, which --format can choose." if others and not settings.format else ""
    split_origin = split_origin or f"a draw with --seed={settings.seed}"
    description = f"{root}: {FORMATS[name]} for {labelled:,} pictures, with splits from {split_origin}.{choice}"
    return Source(root, name, found._replace(pairs=pairs, problems=found.problems + problems), description)


def _ending(files: Sequence[Path], *suffixes: str) -> list[Path]:
    return [file for file in files if file.name.lower().endswith(suffixes)]


def _data_files(folder: Path) -> list[Path]:
    """All files but those of records that were written inside the data's folder."""
    files = list(walk_files(folder, _NOT_PHOTOS))
    outputs = {file.parent for file in files if file.name == INDEX_FILE and (file.parent / "summary.json").exists()}
    outputs.discard(folder)
    return [file for file in files if file.parent not in outputs] if outputs else files


def _is_voc_list(file: Path) -> bool:
    return file.parent.as_posix().lower().endswith(("imagesets/main", "imagesets"))


def _with_unlabelled(found: Found, images: Sequence[Path], settings: RecordsSettings) -> Found:
    if len(found.pairs) == len(images):
        return found
    claimed = {pair.image for pair in found.pairs}
    unlabelled = [image for image in images if image not in claimed]
    if settings.unlabelled == "skip":
        message = "it has no labels. Left out; if it shows no objects, use --unlabelled=background."
        return found._replace(
            problems=found.problems + [Problem(str(image), "unlabelled_image", message) for image in unlabelled]
        )
    # A picture whose labels could not be paired with it is not known to be empty.
    doubtful = {Path(problem.file).stem.casefold() for problem in found.problems}
    stems = {image.with_suffix("") for image in claimed}
    empty = [
        image for image in unlabelled if image.stem.casefold() not in doubtful and image.with_suffix("") not in stems
    ]
    message = "it has no labels. Taken as background."
    problems = found.problems + [Problem(str(image), "unlabelled_image", message) for image in empty]
    return found._replace(pairs=found.pairs + [Pair(image, image, Annotation) for image in empty], problems=problems)


def _with_splits(
    pairs: list[Pair], list_files: Sequence[tuple[Path, str | None]], label_root: Path, image_root: Path
) -> tuple[list[Pair], str | None, list[Problem]]:
    """The pairs with the splits that the data gives them, and where those came from."""

    @functools.cache
    def split_of(parts: tuple[str, ...], root: Path) -> str | None:
        folder = Path(*parts).absolute()
        return split_of_folders(folder.relative_to(root).parts) if folder.is_relative_to(root) else None

    origin = "the label files" if any(pair.splits for pair in pairs) else None
    listed, problems = apply_lists(pairs, list_files)
    if listed != pairs:
        pairs, origin = listed, "its lists"
    else:
        for number, pair in enumerate(pairs):
            if not pair.splits and (
                split := split_of(pair.label_file.parts[:-1], label_root) or split_of(pair.image.parts[:-1], image_root)
            ):
                pairs[number], origin = pair._replace(splits=(split,)), origin or "the folder names"
    if origin not in (None, "its lists") and {"train", "trainval"}.isdisjoint(
        name for pair in pairs for name in pair.splits
    ):
        # Only the held-out pictures were set apart, so the rest are the ones to learn from.
        pairs = [pair if pair.splits else pair._replace(splits=("train",)) for pair in pairs]
    if origin:
        message = f"{origin} put it in no split. Left out."
        problems += [Problem(str(pair.image), "in_no_split", message) for pair in pairs if not pair.splits]
        pairs = [pair for pair in pairs if pair.splits]
    return pairs, origin, problems
