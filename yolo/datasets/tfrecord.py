"""TFRecord files of tf.train.Example, without the seconds and memory that importing TensorFlow costs."""

import functools
import struct
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import google_crc32c
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from yolo.errors import YoloError

# The wire format of tf.train.Example. Its map is spelt as a list of entries, which fixes the order of the bytes.
_EXAMPLE_PROTO = """
name: "example.proto" syntax: "proto3"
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
BOX_KEYS = tuple(key for key in SCHEMA if "/bbox/" in key)  # In the order x1, y1, x2, y2.
FIRST_LABEL = 1  # The Object Detection API keeps 0 for the background.


@functools.cache
def _example_class() -> Any:
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(_EXAMPLE_PROTO, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)


def write_example(file: BinaryIO, features: Mapping[str, Sequence[Any]]) -> None:
    example = _example_class()()
    for key, kind in SCHEMA.items():
        values = getattr(example.features.entries.add(key=key).value, kind)
        values.SetInParent()
        values.value.extend(features[key])
    payload = example.SerializeToString()
    length = struct.pack("<Q", len(payload))
    file.writelines([length, _checksum(length), payload, _checksum(payload)])


def read_examples(path: Path) -> Iterator[dict[str, Sequence[Any]]]:
    with path.open("rb") as file:
        while length := file.read(8):
            is_sound = file.read(4) == _checksum(length)
            payload = file.read(int.from_bytes(length, "little")) if is_sound else b""
            if not is_sound or file.read(4) != _checksum(payload):
                raise YoloError(f"{path}: this shard is damaged. Copy it again, or run make_tfrecords again.")
            entries = _example_class().FromString(payload).features.entries
            yield {item.key: getattr(item.value, SCHEMA[item.key]).value for item in entries if item.key in SCHEMA}
