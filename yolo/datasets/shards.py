"""Dealing samples to shards, and writing one."""

import hashlib
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from yolo.datasets.annotation import CocoFacts, Object
from yolo.datasets.images import reencode
from yolo.datasets.metadata import without_metadata
from yolo.datasets.records import KEY_DIGITS, Blocks, Shard
from yolo.datasets.samples import Sample
from yolo.datasets.tfrecord import AREA_KEY, BOX_KEYS, FIRST_LABEL, write_example
from yolo.support.errors import YoloError

SHARD_BYTES = 64 << 20
SHARD_RECORDS = 2048


def plan_shards(dataset: str, split: str, samples: Sequence[Sample]) -> dict[str, list[Sample]]:
    """The samples of each shard, by file name. They go in the order of their digests, so any run is a fair sample."""
    ordered = sorted(samples, key=lambda sample: sample.sha256)
    by_size = math.ceil(sum(sample.file_bytes for sample in ordered) / SHARD_BYTES)
    count = min(len(ordered), max(by_size, math.ceil(len(ordered) / SHARD_RECORDS)))
    return {f"{dataset}-{split}.tfrecord-{part:05d}-of-{count:05d}": ordered[part::count] for part in range(count)}


def write_shard(
    job: tuple[Path, Sequence[Sample]], class_ids: Mapping[str, int], schema: Mapping[str, str], max_side: int | None
) -> Shard:
    path, samples = job
    blocks, content = Blocks(), hashlib.sha256(str(max_side or "").encode())
    with path.open("wb", buffering=1 << 20) as file:
        for sample in samples:
            objects = [item for item in sample.objects if item.name in class_ids]
            blocks.add(file.tell())
            features = _features(sample, objects, class_ids)
            write_example(file, features | _coco_features(sample, objects) if AREA_KEY in schema else features, schema)
            labels = [(class_ids[item.name], item.corners) for item in objects]
            crowds = "".join(f" {number}" for number, item in enumerate(objects) if item.coco and item.coco.is_crowd)
            content.update(f"{sample.sha256}{labels}{crowds}".encode())
        keys = "".join(sample.sha256[:KEY_DIGITS] for sample in samples)
        return Shard(file=path.name, bytes=file.tell(), sha256=content.hexdigest(), blocks=blocks.runs, image_keys=keys)


def _features(sample: Sample, objects: Sequence[Object], class_ids: Mapping[str, int]) -> dict[str, list]:
    with sample.image.open("rb", buffering=0) as file:
        data, image_format = file.readall(), sample.copy_as
    if len(data) != sample.file_bytes:
        raise YoloError(f"{sample.image}: it changed during the conversion. Run the command again.")
    data, image_format = (without_metadata(data), image_format) if image_format else reencode(data, sample.size_wh)
    is_unchanged = sample.copy_as and len(data) == sample.file_bytes
    digest = sample.sha256 if is_unchanged else hashlib.sha256(data).hexdigest()
    name = os.fsencode(sample.image.name)
    return {
        "image/encoded": [data],
        "image/format": [image_format.encode()],
        "image/filename": [name],
        "image/source_id": [name if sample.image_id is None else sample.image_id.encode()],
        "image/key/sha256": [digest.encode()],
        "image/width": [sample.size_wh[0]],
        "image/height": [sample.size_wh[1]],
        **{key: [item.corners[axis] for item in objects] for axis, key in enumerate(BOX_KEYS)},
        "image/object/class/label": [class_ids[item.name] + FIRST_LABEL for item in objects],
        "image/object/class/text": [item.name.encode() for item in objects],
        "image/object/difficult": [int(item.difficult) for item in objects],
        "image/object/truncated": [int(item.truncated) for item in objects],
        "image/object/view": [item.pose.encode() for item in objects],
    }


def _coco_features(sample: Sample, objects: Sequence[Object]) -> dict[str, list]:
    facts = [item.coco or CocoFacts() for item in objects]
    return {
        "image/object/is_crowd": [int(item.is_crowd) for item in facts],
        "image/object/area": [_area_fraction(item) * math.prod(sample.size_wh) for item in objects],
        "image/object/id": [item.id for item in facts],
        "image/object/category_id": [item.category_id for item in facts],
    }


def _area_fraction(item: Object) -> float:
    x1, y1, x2, y2 = item.corners
    return item.coco.area if item.coco and item.coco.area is not None else (x2 - x1) * (y2 - y1)
