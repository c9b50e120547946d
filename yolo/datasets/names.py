"""Class names, and the files that list them one per line."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from yolo.errors import YoloError
from yolo.files import read_text, write_text


def clean_name(text: str) -> str:
    """One spelling for a name, on one line: composed accents, and single spaces between words only."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


def read_names(path: Path, known: Collection[str] = ()) -> list[str]:
    """The names in order. A lone line is split at its spaces if every word is one of `known`."""
    lines = read_text(path, "a list of class names", 16 << 20).split("\n")
    names = [name for line in lines if (name := clean_name(line))]
    if not names:
        raise YoloError(f"{path}: there are no class names in it. Write one on each line.")
    if len(names) == 1 and names[0] not in known and all(word in known for word in names[0].split()):
        names = names[0].split()
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise YoloError(f"{path}: {name!r} is listed {count} times. Give each class its own name.")
    return names


def write_names(path: Path, names: Sequence[str]) -> None:
    write_text(path, "".join(f"{name}\n" for name in names))
