"""Recognising the kinds of labels that cannot be read, so that the message can name them."""

from collections.abc import Sequence
from pathlib import Path

from yolo.datasets.listing import ending

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".7z", ".rar")
_PEEK_BYTES, _PEEKED_FILES = 1 << 16, 50
_CONVERT = "Convert the labels to VOC XML, COCO JSON or YOLO text"
# The suffix, the words that such a file has near its start, its name, and what to do.
_FORMATS = (
    (".json", (b'"shapes"',), "LabelMe JSON", f"{_CONVERT}, as labelme2coco does"),
    (".json", (b'"result"', b'"value"'), "Label Studio's JSON", "Export the project as COCO, Pascal VOC XML or YOLO"),
    (".json", (b'"rectanglelabels"',), "Label Studio's JSON", "Export the project as COCO, Pascal VOC XML or YOLO"),
    (".json", (b'"coordinates"', b'"label"'), "Create ML JSON", _CONVERT),
    (".json", (b'"regions"',), "VIA or VoTT JSON", "Export the project as COCO or Pascal VOC"),
    (".xml", (b"<annotations", b"<image "), "CVAT XML", "Export the task as PASCAL VOC, COCO or YOLO"),
    (".csv", (), "CSV", f"If it holds the labels, export them again. {_CONVERT}"),
)


def describe_format(file: Path) -> str | None:
    """What the file is and what to do about it, if it holds labels that are not read."""
    if file.name.lower().endswith(ARCHIVE_SUFFIXES):
        return "this is an archive. Unzip it first, and give the folder."
    with file.open("rb") as opened:
        start = opened.read(_PEEK_BYTES)
    for suffix, words, name, advice in _FORMATS:
        if file.suffix.lower() == suffix and all(word in start for word in words):
            return f"this is {name}, which is not read. {advice}."
    return None


def find_other_format(files: Sequence[Path]) -> str | None:
    """A message about the first such file."""
    for suffixes in ((".json",), (".xml",), (".csv",), ARCHIVE_SUFFIXES):
        for file in ending(files, *suffixes)[:_PEEKED_FILES]:
            if file.is_file() and (description := describe_format(file)):
                return f"{file}: {description}"
    return None
