"""The side files with which `tfds.builder_from_directory` opens a records folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from yolo.datasets.names import write_names
from yolo.datasets.records import Shard
from yolo.support.files import write_json

_LABEL_KEY = "image/object/class/label"
TFDS_FILES = _INFO_FILE, _FEATURES_FILE, _NAMES_FILE = (
    "dataset_info.json",
    "features.json",
    f"{_LABEL_KEY.replace('/', '-')}.labels.txt",
)


def write_tfds_metadata(
    folder: Path, dataset: str, classes: Sequence[str], splits: Mapping[str, list[Shard]], schema: Mapping[str, str]
) -> None:
    split_infos = [
        {
            "name": name,
            "shardLengths": [str(shard.images) for shard in shards],
            "numBytes": str(sum(shard.bytes for shard in shards)),
        }
        for name, shards in splits.items()
    ]
    info = {"name": dataset, "version": "1.0.0", "fileFormat": "tfrecord", "splits": split_infos}
    write_json(folder / _INFO_FILE, info)

    # Labels start at 1, so name 0 is a placeholder, and TFDS wants it to differ from every class.
    placeholder = "background"
    while placeholder in classes:
        placeholder = f"_{placeholder}"
    write_names(folder / _NAMES_FILE, [placeholder, *classes])
    write_json(folder / _FEATURES_FILE, _feature("", len(classes) + 1, schema))


def _typed(class_name: str, kind: str, content: Any) -> dict[str, Any]:
    return {"pythonClassName": f"tensorflow_datasets.core.features.{class_name}", kind: content}


def _feature(key: str, label_count: int, schema: Mapping[str, str]) -> dict[str, Any]:
    """The description of one key, or of the group of keys under it."""
    if key == "image/encoded":
        return _typed("image_feature.Image", "image", {"shape": {"dimensions": ["-1", "-1", "3"]}, "dtype": "uint8"})
    if key == _LABEL_KEY:
        return _typed("class_label_feature.ClassLabel", "classLabel", {"numClasses": str(label_count)})
    if schema.get(key) == "bytes":
        return _typed("text_feature.Text", "text", {})
    if key in schema:
        return _typed("tensor_feature.Tensor", "tensor", {"shape": {}, "dtype": schema[key], "encoding": "none"})
    prefix = f"{key}/" if key else ""
    children = dict.fromkeys(full.removeprefix(prefix).split("/")[0] for full in schema if full.startswith(prefix))
    features = {child: _feature(prefix + child, label_count, schema) for child in children}
    group = _typed("features_dict.FeaturesDict", "featuresDict", {"features": features})
    if key == "image/object":
        return _typed("sequence_feature.Sequence", "sequence", {"feature": group, "length": "-1"})
    return group
