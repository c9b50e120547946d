"""The labels of Darknet and Ultralytics: a .txt for each image, with lines of class, x, y, width and height."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from yolo.datasets.annotation import Annotation, Found, Pair, SplitList
from yolo.datasets.data_config import DataConfig, names_in_yamls
from yolo.datasets.listing import ending
from yolo.datasets.names import read_names
from yolo.datasets.pairing import ImageIndex, only_image
from yolo.datasets.problems import Problem, UnusableError
from yolo.datasets.splits import split_in_name
from yolo.datasets.text_rows import RowLayout, has_confidence_first, learn_layout, parse_row, read_row
from yolo.support.errors import YoloError
from yolo.support.files import read_text

MAX_LABEL_BYTES = 16 << 20
SAMPLED_FILES, SAMPLED_ROWS = 300, 50  # To learn the layout from: files from all over the set, and rows of each.
_NAMES_FILES = ("classes.txt", "labels.txt", "_darknet.labels")


def is_text_label(path: Path, image_index: ImageIndex) -> bool:
    return path.suffix.lower() == ".txt" and bool(image_index.closest(path, path.stem))


def find_text_labels(
    files: Sequence[Path], image_index: ImageIndex, names: Sequence[str], has_key_points: bool
) -> Found:
    texts = [file for file in ending(files, ".txt") if file.name.lower() not in _NAMES_FILES]
    images = {text: image_index.closest(text, text.stem) for text in texts}
    labels = [text for text in texts if images[text]]
    others = [text for text in texts if not images[text] and not text.name.lower().startswith("readme")]
    lists = {text: split for text in others if (split := split_in_name(text.stem)) and _is_list(text)}
    layout = RowLayout({}, True) if has_key_points else _sample_layout(labels)

    pairs, problems, label_folders = [], [], {text.parent for text in labels}
    for text in labels + [text for text in others if text not in lists and text.parent in label_folders]:
        try:
            read = partial(read_text_labels, text, names, layout)
            pairs.append(Pair(text, only_image(images[text], "no image has its name"), read))
        except UnusableError as error:
            problems.append(Problem(str(text), error.kind, str(error)))
    kinds = {True: " Columns after a box are not read.", False: " Polygons give their enclosing boxes."}
    note = "".join(kinds[is_box] for is_box in sorted(set(layout.is_box.values())))
    return Found(pairs, problems, names, [SplitList(*item) for item in lists.items()], note=note)


def _is_list(path: Path) -> bool:
    """A list of images, and not the labels of a missing one that has `train` in its name."""
    with path.open("rb") as file:
        return any(map(str.isalpha, file.read(200).decode("latin-1").replace("e", "")))


def _sample_layout(labels: Sequence[Path]) -> RowLayout:
    rows = []
    for path in labels[:: max(1, len(labels) // SAMPLED_FILES)]:
        with suppress(UnusableError):
            rows += [parse_row(line)[1:] for line in _lines(path)[:SAMPLED_ROWS]]
    if sum(len(row) == 5 for row in rows) > len(rows) / 4 and has_confidence_first(rows):
        raise YoloError(
            f"{labels[0].parent}: the rows here seem to have a confidence before the box. "
            "Write them as class, x, y, width and height, with any other columns after those."
        )
    return learn_layout(rows)


def choose_names(files: Sequence[Path], configs: Sequence[DataConfig], given_file: Path | None) -> list[str]:
    """The names that the class numbers stand for. `given_file` gives them where the data has no list of its own."""
    plain = [file for file in files if file.suffix == ".names" or file.name.lower() in _NAMES_FILES]
    yamls = names_in_yamls(files)
    usual = [file for file in yamls if file.stem.lower() in ("data", "dataset")]
    own_files = [config.names_file for config in configs if config.names_file] or usual or plain or yamls
    given = read_names(given_file) if given_file else []
    if own_files == [given_file] and len(usual) == 1 and set(given) < set(read_names(usual[0])):
        own_files = usual  # It only picks some of the data's classes.
    lists = {tuple(read_names(file)): file for file in own_files}
    if len(lists) == 1:
        return list(*lists)
    if lists and tuple(given) not in lists:
        first, second, *_ = lists.values()
        raise YoloError(
            f"{first}: this and {second} number the classes differently. "
            "Name the right one with --labels, or give each set as a --data_dir of its own."
        )
    return given


def _lines(path: Path) -> list[str]:
    try:
        return read_text(path, "a label file", MAX_LABEL_BYTES).split("\n")
    except (YoloError, OSError) as error:
        raise UnusableError("bad_labels", f"{str(error).removeprefix(f'{path}: ')} Skipped.") from None


def read_text_labels(path: Path, names: Sequence[str], layout: RowLayout) -> Annotation:
    objects, faults = [], []
    for number, line in enumerate(_lines(path), 1):
        if line.strip():
            try:
                objects.append(read_row(line, names, layout))
            except UnusableError as error:
                faults.append((error.kind, f"line {number} {error}. Dropped."))
    return Annotation(objects, "fractions", None, faults, len(faults))
