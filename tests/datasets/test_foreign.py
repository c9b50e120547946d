"""Records of other tools, written here by TensorFlow and TFDS themselves."""

import io
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from tests.helpers import SCRATCH, TINY_CFG, objects_of, run_command, user_environment
from tests.pipeline.test_batches import STILL, batches, same
from yolo.config.settings import EvaluateSettings, TrainSettings
from yolo.datasets.foreign import open_any_records
from yolo.datasets.records import open_records
from yolo.inference.evaluation import evaluate_model
from yolo.support.errors import YoloError
from yolo.training.trainer import train


def write_examples(path, examples):
    def feature(values):
        values = list(values)
        if values and isinstance(values[0], bytes):
            return tf.train.Feature(bytes_list=tf.train.BytesList(value=values))
        if values and isinstance(values[0], int):
            return tf.train.Feature(int64_list=tf.train.Int64List(value=values))
        return tf.train.Feature(float_list=tf.train.FloatList(value=values))

    path.parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path)) as writer:
        for example in examples:
            features = tf.train.Features(feature={key: feature(values) for key, values in example.items()})
            writer.write(tf.train.Example(features=features).SerializeToString())


def api_examples(split):
    """The numbers disagree with the class text, the stated sizes are wrong, and empty images have no object keys."""
    for record in split:
        example = {"image/encoded": [record.encoded], "image/filename": [record.filename.encode()], "image/width": [0]}
        for key, values in zip(("xmin", "ymin", "xmax", "ymax"), record.boxes.T.tolist(), strict=True):
            example[f"image/object/bbox/{key}"] = values
        example["image/object/class/text"] = [split.classes[label].encode() for label in record.labels]
        example["image/object/class/label"] = [1] * len(record.labels)
        yield {key: values for key, values in example.items() if values}


@pytest.mark.parametrize(
    "names", [("pets_train.record-00000-of-00001", "eval.record"), ("train/a.tfrecord", "valid/a.tfrecord")]
)
def test_api_and_roboflow_records_train_and_score_as_our_own(shapes_records, trained, tmp_path, names):
    own = open_records(shapes_records)
    for name, split in zip(names, ("train", "val"), strict=True):
        write_examples(tmp_path / name, api_examples(own.split(split)))
    foreign = open_any_records(tmp_path)
    assert objects_of(foreign.split("val")) == objects_of(own.split("val"))
    expected = batches(own.split("train"), steps=3)
    assert all(same(batches(foreign.split("train"), steps=3, cached=cached), expected) for cached in (False, True))

    items = (f'item {{\n name: "{name}",\n id: {4 - label},\n}}\n' for label, name in enumerate(own.index.classes))
    (tmp_path / names[1]).with_name("a_label_map.pbtxt").write_text("".join(items))
    assert open_any_records(tmp_path).index.classes == own.index.classes[::-1]
    scores = [
        evaluate_model(EvaluateSettings(model=trained[0], data=data, split=split))["per_class"]
        for data, split in (
            (shapes_records, "val"),
            (tmp_path, "val"),
            (tmp_path / names[1], "train" if "/" in names[1] else "val"),
        )
    ]
    assert scores[0] == scores[1] == scores[2]


def test_a_prepared_tfds_voc_folder_trains_without_tfds(shapes_records, tmp_path, monkeypatch):
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    import tensorflow_datasets as tfds

    own, folder = open_records(shapes_records).split("val"), tmp_path / "voc/2007/5.0.0"
    objects = {
        "bbox": tfds.features.BBoxFeature(),
        "label": tfds.features.ClassLabel(names=own.classes),
        "is_difficult": np.bool_,
    }
    features = tfds.features.FeaturesDict(
        {
            "image": tfds.features.Image(),
            "image/filename": tfds.features.Text(),
            "objects": tfds.features.Sequence(objects),
        }
    )
    folder.mkdir(parents=True)
    for split in ("train", "validation"):
        with tf.io.TFRecordWriter(str(folder / f"voc-{split}.tfrecord-00000-of-00001")) as writer:
            for record in own:
                items = [
                    {"bbox": tfds.features.BBox(y1, x1, y2, x2), "label": label, "is_difficult": label == 2}
                    for (x1, y1, x2, y2), label in zip(record.boxes.tolist(), record.labels.tolist(), strict=True)
                ]
                example = {"image": io.BytesIO(record.encoded), "image/filename": record.filename, "objects": items}
                writer.write(features.serialize_example(example))
    tfds.folder_dataset.write_metadata(data_dir=folder, features=features, check_data=False)

    found = open_any_records(tmp_path / "voc").split("val")
    assert objects_of(found) == objects_of(own)
    assert all(np.array_equal(record.difficult, record.labels == 2) for record in found)
    (tmp_path / "net.cfg").write_text(TINY_CFG)
    program = "import sys, yolo.train; yolo.train.main(); assert 'tensorflow_datasets' not in sys.modules"
    flags = [f"--data={folder}", "--run_dir=run", "--model=net.cfg", "--steps=5", "--val_split=val"]
    subprocess.run([sys.executable, "-c", program, *flags], cwd=tmp_path, env=user_environment(), check=True)
    assert '"triangle"' in (tmp_path / "run/metrics.jsonl").read_text()


def one_example(image_format="JPEG", **changes):
    exif, data = Image.Exif(), io.BytesIO()
    exif[274] = 6
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (80, 100, 3), np.uint8)).save(
        data, image_format, exif=exif
    )
    boxes = {"xmin": [-0.1, 0.5, 0.2], "ymin": [0.25, 0.5, 0.2], "xmax": [0.5, 0.5, 0.4], "ymax": [1.01, 0.6, 0.4]}
    objects = {f"bbox/{key}": values for key, values in boxes.items()} | {
        "class/text": [b"cat"] * 3,
        "is_crowd": [0, 0, 1],
    }
    example = {f"image/object/{key}": values for key, values in (objects | changes).items()}
    return example | {"image/encoded": [data.getvalue()], "image/filename": [b"a.jpg"]}


def test_unchecked_boxes_are_clipped_or_dropped_and_exif_is_not_applied(tmp_path, caplog):
    write_examples(tmp_path / "a.tfrecord", [one_example()])
    split = open_any_records(tmp_path).split("train")
    assert objects_of(split) == {"a.jpg": [("cat", 0, 20, 50, 80), ("cat", 20, 16, 40, 32)]}
    assert "1 boxes have no area" in caplog.text
    assert batches(split, 1, batch_size=1, **STILL)[0][1].labels.tolist() == [0, -1]


@pytest.mark.parametrize(
    ("name", "example", "message"),
    [
        ("a.tfrecord", one_example("WEBP"), "a.jpg cannot be used: it is WEBP"),
        ("a.tfrecord", one_example(**{"bbox/xmax": [50.0] * 3}), "in pixels"),
        ("a.tfrecord", one_example(**{"bbox/xmax": [0.5]}), "one class and one box"),
        ("a.tfrecord", one_example(**{"class/text": [], "class/label": [1] * 3}), "no class text"),
        ("a.tfrecord", {"text": [b"hello"]}, "cannot be used"),
        ("a.record-00000-of-00002", one_example(), "1 of its 2 shards are missing"),
    ],
    ids=range(6),
)
def test_unusable_records_are_named(tmp_path, name, example, message):
    write_examples(tmp_path / name, [example])
    with pytest.raises(YoloError, match=f"{name[:8]}.*{message}"):
        open_any_records(tmp_path)


def test_a_cut_off_image_is_named_when_training_meets_it(tmp_path):
    example = one_example()
    write_examples(tmp_path / "a.tfrecord", [example | {"image/encoded": [example["image/encoded"][0][:1500]]}])
    (tmp_path / "net.cfg").write_text(TINY_CFG)
    with pytest.raises(YoloError, match=r"the image a.jpg cannot be used"):
        train(TrainSettings(data=tmp_path, run_dir=tmp_path / "run", model=tmp_path / "net.cfg", steps=2))


def test_a_preview_saves_batches_and_trains_nothing(shapes_records, tmp_path):
    run_command(
        "train", f"--data={shapes_records}", f"--run_dir={tmp_path}", SCRATCH, "--preview=2", "--image_size=128x96"
    )
    assert sorted(path.name for path in tmp_path.rglob("[!.]*")) == ["batch-1.jpg", "batch-2.jpg", "preview"]
    assert Image.open(tmp_path / "preview/batch-1.jpg").size == (3 * 384 + 12, 3 * 288 + 12)
