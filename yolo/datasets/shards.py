"""Dealing samples to shards, and writing one."""

import hashlib
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from yolo.datasets.images import reencode
from yolo.datasets.records import Shard
from yolo.datasets.samples import Sample
from yolo.datasets.tfrecord import BOX_KEYS, FIRST_LABEL, write_example
from yolo.errors import YoloError

SHARD_BYTES = 64 << 20
SHARD_RECORDS = 2048
BLOCK_BYTES = 2 << 20
BLOCK_RECORDS = 32


def plan_shards(dataset: str, split: str, samples: Sequence[Sample]) -> dict[str, list[Sample]]:
    """The samples of each shard, by file name. They go in the order of their digests, so any run is a fair sample."""
    ordered = sorted(samples, key=lambda sample: sample.sha256)
    by_size = math.ceil(sum(sample.file_bytes for sample in ordered) / SHARD_BYTES)
    count = min(len(ordered), max(by_size, math.ceil(len(ordered) / SHARD_RECORDS)))
    return {f"{dataset}-{split}.tfrecord-{part:05d}-of-{count:05d}": ordered[part::count] for part in range(count)}


def write_shard(job: tuple[Path, Sequence[Sample]], class_ids: Mapping[str, int]) -> Shard:
    path, samples = job
    blocks: list[tuple[int, int]] = []
    content = hashlib.sha256()
    with path.open("wb") as file:
        for sample in samples:
            if not blocks or blocks[-1][1] == BLOCK_RECORDS or file.tell() - blocks[-1][0] >= BLOCK_BYTES:
                blocks.append((file.tell(), 0))
            blocks[-1] = (blocks[-1][0], blocks[-1][1] + 1)
            write_example(file, _features(sample, class_ids))
            labels = [(class_ids[item.name], item.corners) for item in sample.objects]
            content.update(f"{sample.sha256}{labels}".encode())
        return Shard(file=path.name, bytes=file.tell(), sha256=content.hexdigest(), blocks=blocks)


def _features(sample: Sample, class_ids: Mapping[str, int]) -> dict[str, list]:
    data, image_format, digest = sample.pair.image.read_bytes(), sample.copy_as, sample.sha256
    if len(data) != sample.file_bytes:
        raise YoloError(f"{sample.pair.image}: it changed during the conversion. Run the command again.")
    if image_format is None:
        data, image_format = reencode(data)
        digest = hashlib.sha256(data).hexdigest()
    name, objects = os.fsencode(sample.pair.image.name), sample.objects
    return {
        "image/encoded": [data],
        "image/format": [image_format.encode()],
        "image/filename": [name],
        "image/source_id": [name],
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
