"""Working out what a folder holds: its formats of labels and each image's labels."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from yolo.config.settings import RecordsSettings
from yolo.datasets.annotation import Annotation, Found, Pair
from yolo.datasets.coco import find_coco, is_coco
from yolo.datasets.contents import Contents, list_contents
from yolo.datasets.given_splits import with_given_splits
from yolo.datasets.listing import ending
from yolo.datasets.namesakes import without_strays
from yolo.datasets.other_formats import describe_format, find_other_format
from yolo.datasets.pairing import ImageIndex, name_key, one_pair_per_image
from yolo.datasets.problems import Problem
from yolo.datasets.text_labels import choose_names, find_text_labels, is_text_label
from yolo.datasets.voc import find_voc, is_voc
from yolo.support.errors import YoloError, counted

FORMATS = {"voc": "Pascal VOC XML", "coco": "COCO JSON", "text": "text labels"}  # An image gets the first that it has.


class LabelledSet(NamedTuple):
    root: Path  # The folder that the labels were found under.
    formats: list[str]
    found: Found  # Its pairs have their splits, or else none has any.
    description: str
    folders: list[Path]  # All that were read.


def find_sources(settings: RecordsSettings) -> list[LabelledSet]:
    folders: Sequence[Path | None] = settings.data_dir or [None]
    real = [folder.resolve() for folder in folders if folder]
    for number, folder in enumerate(real):
        if any(folder.is_relative_to(other) for other in real[:number] + real[number + 1 :]):
            raise YoloError(f"{folders[number]}: another --data_dir already holds this folder. Give each once.")
    return [_find_source(list_contents(folder, settings), settings) for folder in folders]


def _present_formats(contents: Contents, image_index: ImageIndex, settings: RecordsSettings) -> list[str]:
    files, root = contents.label_files, contents.label_root
    xmls, jsons = ending(files, ".xml"), ending(files, ".json")
    has_voc = any(map(is_voc, xmls))
    is_there = {
        "voc": has_voc,
        # Where VOC wins anyway, a JSON file for each image is not worth reading.
        "coco": any(map(is_coco, jsons[:100] if has_voc and not settings.format else jsons)),
        "text": any(is_text_label(file, image_index) for file in ending(files, ".txt")),
    }
    present = [name for name in FORMATS if is_there[name]]
    if not present and (message := find_other_format(files)):
        raise YoloError(message)
    present = present or (["voc"] if xmls else [])
    name = settings.format or (present[0] if present else None)
    if not contents.images and (name or root != contents.image_root):
        raise YoloError(f"{contents.image_root}: no images in or under this folder. Name theirs with --images_dir.")
    if name is None or name not in present:
        wanted = FORMATS[name] if name else "VOC .xml files, COCO .json files or .txt labels of images"
        raise YoloError(f"{root}: no {wanted} in or under this folder. Give the folder with the labels.")
    return present


def _read_format(
    name: str, contents: Contents, image_index: ImageIndex, settings: RecordsSettings, is_first: bool
) -> Found:
    files = contents.label_files
    if name == "coco":
        return find_coco(list(filter(is_coco, ending(files, ".json"))), contents.label_root, image_index)
    if name == "voc":
        found = find_voc(ending(files, ".xml"), image_index, settings.xml_encoding)
    else:
        own = set(files)
        files = [file for file in contents.all_files if file in own or not is_text_label(file, image_index)]
        names = choose_names(files, contents.configs, settings.labels)
        found = find_text_labels(files, image_index, names, any(config.has_key_points for config in contents.configs))
    pairs, strays = without_strays(found.pairs, [contents.label_root, contents.image_root], has_others=not is_first)
    pairs, rivals = one_pair_per_image(pairs)
    return found._replace(pairs=pairs, problems=found.problems + strays + rivals)


def _read_formats(contents: Contents, settings: RecordsSettings) -> tuple[Found, dict[str, int], list[str]]:
    """All labels, how many images each format has labelled, and the formats that were passed over."""
    image_index = ImageIndex(contents.images)
    present = _present_formats(contents, image_index, settings)
    first, *others = [settings.format] if settings.format else present
    found = _read_format(first, contents, image_index, settings, is_first=True)
    counts = {first: len(found.pairs)}
    for name in others:
        unlabelled = set(contents.images).difference(pair.image for pair in found.pairs)
        texts = {name_key(file.stem) for file in ending(contents.label_files, ".txt")}
        if not any(name != "text" or name_key(image.stem) in texts for image in unlabelled):
            continue
        other = _read_format(name, contents, image_index, settings, is_first=False)
        if not (pairs := [pair for pair in other.pairs if pair.image in unlabelled]):
            continue
        if name == "text" and not other.classes and found.pairs:
            message = (
                f"{FORMATS[first]} labels {counted(len(found.pairs), 'image')}, and text labels {len(pairs):,} more"
            )
            if len(pairs) >= len(found.pairs):
                raise YoloError(
                    f"{contents.label_root}: {message}, but the text's classes have no names. "
                    "List them in a classes.txt or with --labels, or pick one format with --format."
                )
            continue
        counts[name] = len(pairs)
        found = Found(
            found.pairs + pairs,
            found.problems + other.problems,
            list(dict.fromkeys([*found.classes, *other.classes])),
            found.list_files or other.list_files,
            found.category_ids or other.category_ids,
            other.note,
        )
    counts = {name: count for name, count in counts.items() if count} or counts
    return found, counts, [name for name in present if name not in counts]


def _find_source(contents: Contents, settings: RecordsSettings) -> LabelledSet:
    found, counts, unused = _read_formats(contents, settings)
    found, root = _with_unlabelled(found, contents, settings), contents.label_root
    pairs, split_origin, problems = with_given_splits(found, list(counts), contents, len(settings.data_dir or ()) > 1)
    pairs = [pair._replace(origin=pair.origin or str(root)) for pair in pairs]

    others = " and ".join(FORMATS[name] for name in unused)
    choice = f" It also holds {others}, which --format can choose." if others and not settings.format else ""
    labelled = " and ".join(f"{FORMATS[name]} for {counted(count, 'image')}" for name, count in counts.items())
    splits = f"splits from {split_origin}" if split_origin else "no splits of its own"
    found = found._replace(pairs=pairs, problems=contents.problems + found.problems + problems)
    folders = contents.folders + [config.file for config in contents.configs]
    return LabelledSet(root, list(counts), found, f"{root}: {labelled}, with {splits}.{found.note}{choice}", folders)


def _with_unlabelled(found: Found, contents: Contents, settings: RecordsSettings) -> Found:
    if len(found.pairs) == len(contents.images):
        return found
    claimed, used = {pair.image for pair in found.pairs}, {pair.label_file for pair in found.pairs}
    # An image with a label file that was not read, or that could not be paired with it, is not known to be empty.
    unread = {name_key(file.stem): file for file in ending(contents.label_files, ".xml", ".txt") if file not in used}
    unread |= {name_key(file.stem): file for file in ending(contents.label_files, ".json") if file not in used}
    stems = {image.with_suffix("") for image in claimed}
    pairs, problems = list(found.pairs), list(found.problems)
    for image in (image for image in contents.images if image not in claimed):
        label_file = unread.get(name_key(image.stem))
        if label_file and label_file.suffix.lower() == ".json" and not describe_format(label_file):
            label_file = None
        if label_file or image.with_suffix("") in stems:
            message = f"it has no labels that were read, but {label_file or 'another image'} has its name. Left out."
        elif settings.unlabelled == "skip":
            message = "it has no labels. Left out; if it shows no objects, use --unlabelled=background."
        else:
            message = "it has no labels. Taken as background."
            pairs.append(Pair(image, image, Annotation))
        problems.append(Problem(str(image), "unlabelled_image", message))
    return found._replace(pairs=pairs, problems=problems)
