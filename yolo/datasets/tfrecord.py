"""TFRecord files of tf.train.Example, without the seconds and memory that importing TensorFlow costs."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO

import google_crc32c
from google.protobuf.message import DecodeError

from yolo.support.errors import YoloError
from yolo.support.protos import message_class
from yolo.support.storage import Location

# The wire format of tf.train.Example. Its map is spelt as a list of entries, which fixes the order of the bytes.
_EXAMPLE_PROTO = """
message_type { name: "Bytes" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_BYTES } }
message_type { name: "Floats" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_FLOAT } }
message_type { name: "Integers" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_INT64 } }
message_type { name: "Feature" oneof_decl { name: "kind" }
  field { name: "bytes" number: 1 type_name: "Bytes" oneof_index: 0 }
  field { name: "float32" number: 2 type_name: "Floats" oneof_index: 0 }
  field { name: "int64" number: 3 type_name: "Integers" oneof_index: 0 } }
message_type { name: "Entry"
  field { name: "key" number: 1 type: TYPE_STRING } field { name: "value" number: 2 type_name: "Feature" } }
message_type { name: "Features" field { name: "entries" number: 1 label: LABEL_REPEATED type_name: "Entry" } }
message_type { name: "Example" field { name: "features" number: 1 type_name: "Features" } }
"""

# The Object Detection API's keys. Those under image/object hold one entry per object.
SCHEMA = {
    "image/encoded": "bytes",
    "image/format": "bytes",
    "image/filename": "bytes",
    "image/source_id": "bytes",
    "image/key/sha256": "bytes",
    "image/height": "int64",
    "image/width": "int64",
    "image/object/bbox/xmin": "float32",
    "image/object/bbox/ymin": "float32",
    "image/object/bbox/xmax": "float32",
    "image/object/bbox/ymax": "float32",
    "image/object/class/label": "int64",
    "image/object/class/text": "bytes",
    "image/object/difficult": "int64",
    "image/object/truncated": "int64",
    "image/object/view": "bytes",
}
# Records with COCO labels in them also have these.
COCO_SCHEMA = {
    "image/object/is_crowd": "int64",
    "image/object/area": "float32",
    "image/object/id": "int64",
    "image/object/category_id": "int64",
}
BOX_KEYS = tuple(key for key in SCHEMA if "/bbox/" in key)  # In the order x1, y1, x2, y2.
AREA_KEY = "image/object/area"
FIRST_LABEL = 1  # The Object Detection API keeps 0 for the background.


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)


def write_example(file: BinaryIO, features: Mapping[str, Sequence[Any]], schema: Mapping[str, str]) -> None:
    entries = [{"key": key, "value": {kind: {"value": features[key]}}} for key, kind in schema.items()]
    payload = message_class(_EXAMPLE_PROTO, "Example")(features={"entries": entries}).SerializeToString()
    length = struct.pack("<Q", len(payload))
    file.writelines([length, _checksum(length), payload, _checksum(payload)])


def read_examples(path: Location, first_offset: int = 0) -> Iterator[tuple[range, dict[str, Sequence[Any]]]]:
    """Each record's bytes in the file, and its features."""
    size = path.stat().st_size
    with path.open("rb") as file:
        file.seek(first_offset)
        while (offset := file.tell()) < size:
            length = file.read(8)
            count = int.from_bytes(length, "little")
            is_valid = file.read(4) == _checksum(length) and count <= size
            payload = file.read(count) if is_valid else b""
            if not is_valid or file.read(4) != _checksum(payload):
                if not offset and length.startswith((b"\x1f\x8b", b"\x78\x9c")):
                    raise YoloError(f"{path}: this shard is compressed. Unpack it first.")
                raise YoloError(f"{path}: this shard is damaged. Copy it again, or make the records again.")
            try:
                entries = message_class(_EXAMPLE_PROTO, "Example").FromString(payload).features.entries
            except DecodeError:
                raise YoloError(
                    f"{path}: its records are not tf.train.Example. Give a set of detection records."
                ) from None
            yield (
                range(offset, file.tell()),
                {item.key: getattr(item.value, item.value.WhichOneof("kind") or "bytes").value for item in entries},
            )
