"""Class names, and the files that list them one per line."""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import yaml
from google.protobuf import text_format

from yolo.support.errors import YoloError
from yolo.support.files import read_text, write_text
from yolo.support.protos import message_class
from yolo.support.storage import Location

MAX_NAMES_BYTES = 16 << 20
MAX_YAML_BYTES = 1 << 20
_NOT_CLASSES = ("background", "_background_", "__background__", "__ignore__")
_CVAT_LINE = re.compile(r"(.*?):(?:\d+,\d+,\d+)?:[^:]*:[^:]*")
_LABEL_MAP_PROTO = """
message_type { name: "Item" field { name: "name" number: 1 type: TYPE_STRING }
  field { name: "id" number: 2 type: TYPE_INT32 } field { name: "display_name" number: 3 type: TYPE_STRING } }
message_type { name: "LabelMap" field { name: "item" number: 1 label: LABEL_REPEATED type_name: "Item" } }
"""


@functools.lru_cache(4096)
def clean_name(text: str) -> str:
    """One spelling for a name, on one line: composed accents, and single spaces between words only."""
    return unicodedata.normalize("NFC", " ".join(text.replace("\0", " ").split()))


def read_label_map(path: Location) -> list[tuple[int, str, str]]:
    """The id, name and display name of each item of an Object Detection API .pbtxt, by id."""
    label_map = message_class(_LABEL_MAP_PROTO, "LabelMap")()
    try:
        text_format.Parse(read_text(path, "a label map", MAX_NAMES_BYTES), label_map, allow_unknown_field=True)
    except (text_format.ParseError, RecursionError) as error:
        raise YoloError(f"{path}: this is not a label map ({str(error)[:100]}). Correct that line.") from None
    return sorted(
        (item.id, clean_name(item.name), clean_name(item.display_name or item.name)) for item in label_map.item
    )


def read_data_yaml(path: Location) -> dict[str, Any]:
    """An Ultralytics data.yaml. Every value stays text, so that a class called `no` or `007` keeps its name."""
    try:
        content = yaml.load(read_text(path, "a data.yaml", MAX_YAML_BYTES), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise YoloError(
            f"{path}: this is not YAML ({' '.join(str(error).split())[:200]}). Correct that line."
        ) from None
    return content if isinstance(content, dict) else {}


def _written_names(path: Location, known: Collection[str]) -> list[str]:
    if path.suffix.lower() == ".pbtxt":
        return [name if name in known else shown for number, name, shown in read_label_map(path) if number]
    if path.suffix.lower() in (".yaml", ".yml"):
        names = read_data_yaml(path).get("names")
        if isinstance(names, dict):
            names = [names.get(str(number)) for number in range(len(names))]
        if not isinstance(names, list) or not all(isinstance(name, str) and name.strip() for name in names):
            raise YoloError(f"{path}: its `names` should list the classes, or number them from 0 with no gap.")
        return names
    lines = [line.strip() for line in read_text(path, "a list of class names", MAX_NAMES_BYTES).split("\n")]
    cvat = [_CVAT_LINE.fullmatch(line) for line in lines if line and not line.startswith("#")]
    return [match[1] for match in cvat if match] if cvat and all(cvat) and not set(lines) & set(known) else lines


def is_placeholder(name: str) -> bool:
    """Several tools head their list of classes with such a name."""
    return name in _NOT_CLASSES


def read_names(path: Location, known: Collection[str] = ()) -> list[str]:
    """The names in order, from one per line, a .pbtxt, a data.yaml or CVAT's labelmap.txt.

    A lone line is split at its spaces if every word is one of `known`.
    """
    names = [name for written in _written_names(path, known) if (name := clean_name(written))]
    if not names:
        raise YoloError(f"{path}: there are no class names in it. Write one on each line.")
    if len(names) == 1 and names[0] not in known and all(word in known for word in names[0].split()):
        names = names[0].split()
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise YoloError(f"{path}: {name!r} is listed {count} times. Give each class its own name.")
    return names


def format_names(names: Sequence[str]) -> str:
    return "".join(f"{name}\n" for name in names)


def write_names(path: Location, names: Sequence[str]) -> None:
    write_text(path, format_names(names))
