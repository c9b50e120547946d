import os
import shutil
import signal
import time
from pathlib import Path

import lxml.html
import numpy as np
import psutil
import pytest
import tensorflow as tf

from tests.helpers import (
    command_line,
    make_records,
    members,
    objects_of,
    problems_of,
    read_json,
    run_command,
    start,
    voc_xml,
    write_sample,
)
from yolo.datasets import shards
from yolo.datasets.foreign import open_any_records
from yolo.datasets.records import open_records
from yolo.support.errors import YoloError
from yolo.support.ownership import LEDGER_FILE


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_bccd(shared, tmp_path):
    result = run_command("make_tfrecords", f"--data_dir={shared / 'datasets/BCCD'}", f"--output_dir={tmp_path}")
    summary = read_json(tmp_path / "summary.json")
    assert (summary["images"], summary["boxes"]) == (364, 4886)
    assert {name: split["images"] for name, split in summary["splits"].items()} == {
        "train": 205,
        "val": 87,
        "trainval": 292,
        "test": 72,
    }
    assert (tmp_path / "labels.txt").read_text() == "Platelets\nRBC\nWBC\n"
    assert [(problem["file"][-20:], problem["kind"]) for problem in summary["problems"]] == [
        ("BloodImage_00338.xml", "empty_box"),
        ("BloodImage_00343.xml", "empty_box"),
    ]
    assert "BloodImage_00343.xml" in result.stdout
    assert "RBC 2381 967 3348 805" in " ".join(result.stdout.split())
    assert sum(1 for _ in tf.data.TFRecordDataset(list(map(str, tmp_path.glob("*.tfrecord-*"))))) == 364
    assert len(members(tmp_path)["trainval"]) == 292


def test_tensorflow_reads_the_object_detection_apis_keys(tmp_path):
    write_sample(tmp_path / "data", "a", [("dog", 11, 21, 50, 60, "<difficult>1</difficult>"), ("cat", 1, 1, 100, 80)])
    records = make_records(tmp_path / "data", tmp_path / "out")
    (serialized,) = tf.data.TFRecordDataset(list(map(str, records.glob("*.tfrecord-*"))))
    feature = tf.train.Example.FromString(serialized.numpy()).features.feature
    assert feature["image/encoded"].bytes_list.value == [(tmp_path / "data/a.jpg").read_bytes()]
    assert (feature["image/width"].int64_list.value, feature["image/height"].int64_list.value) == ([100], [80])
    assert feature["image/object/class/label"].int64_list.value == [2, 1]
    assert feature["image/object/class/text"].bytes_list.value == [b"dog", b"cat"]
    assert feature["image/object/difficult"].int64_list.value == [1, 0]
    boxes = [feature[f"image/object/bbox/{key}"].float_list.value for key in ("xmin", "ymin", "xmax", "ymax")]
    np.testing.assert_allclose(np.transpose(boxes), [[0.1, 0.25, 0.5, 0.75], [0, 0, 1, 1]])


def test_tfds_opens_the_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    import tensorflow_datasets as tfds

    write_sample(tmp_path / "2007-data/train", "a", [("background", 11, 21, 50, 60)])
    write_sample(tmp_path / "2007-data/train", "b", [], suffix=".png")
    builder = tfds.builder_from_directory(make_records(tmp_path / "2007-data", tmp_path / "out"))
    examples = sorted(tfds.as_numpy(builder.as_dataset(split="train")), key=lambda item: item["image"]["filename"])
    assert [example["image"]["encoded"].shape for example in examples] == [(80, 100, 3)] * 2
    assert [example["image"]["object"]["class"]["label"].tolist() for example in examples] == [[1], []]
    assert builder.info.features["image"]["object"]["class"]["label"].int2str(1) == "background"


def test_any_number_of_workers_gives_the_same_bytes(shapes_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_RECORDS", 64)
    one, three = (contents(make_records(shapes_folder, tmp_path / str(n), workers=n)) for n in (1, 3))
    assert one == three
    assert sum("-train.tfrecord-" in name for name in one) == 4


def test_lists_as_people_save_them_and_per_class_lists(tmp_path):
    for stem in ("a", "b 1", "c", "d"):
        write_sample(tmp_path / "data/files", stem)
    lists = tmp_path / "data/ImageSets/Main"
    lists.mkdir(parents=True)
    (lists / "cat_train.txt").write_text("a.jpg 1\nd.jpg -1\n")
    assert members(make_records(tmp_path / "data", tmp_path / "out")) == {"train": ["a.jpg", "d.jpg"]}

    (lists / "train.txt").write_bytes(b"\xef\xbb\xbfa \r\n\r\nb 1\r\ngone")
    (lists / "val.txt").write_text("files\\c.jpg\n")
    assert members(make_records(tmp_path / "data", tmp_path / "out")) == {
        "train": ["a.jpg", "b 1.jpg"],
        "val": ["c.jpg"],
    }
    assert [item["kind"] for item in read_json(tmp_path / "out/summary.json")["problems"]] == [
        "missing_id",
        "in_no_split",
    ]


def test_years_of_a_devkit_keep_their_own_ids_and_images(tmp_path):
    for year, split, size in (("VOC2007", "test", (100, 80)), ("VOC2012", "trainval", (120, 90))):
        root = tmp_path / "kit" / year
        write_sample(root / "JPEGImages", "1", size=size)
        write_sample(root / "SegmentationClass", "1", suffix=".png")
        (root / "Annotations").mkdir()
        (root / "JPEGImages/1.xml").rename(root / "Annotations/1.xml")
        (root / "ImageSets/Main").mkdir(parents=True)
        (root / f"ImageSets/Main/{split}.txt").write_text("1\n")
    records = open_records(make_records(tmp_path / "kit", tmp_path / "out"))
    assert [[record.size_wh for record in records.split(name)] for name in ("test", "trainval")] == [
        [(100, 80)],
        [(120, 90)],
    ]


@pytest.mark.parametrize("layout", ["{kind}/{video}", "{video}/{kind}", "{video}"])
def test_frames_of_different_videos_keep_their_own_images(tmp_path, layout):
    sizes = [(100 + video, 80) for video in range(3)]
    for video, size in enumerate(sizes):
        images, labels = (tmp_path / "data" / layout.format(kind=kind, video=video) for kind in ("images", "labels"))
        write_sample(images, "frame", size=size)
        labels.mkdir(parents=True, exist_ok=True)
        (images / "frame.xml").rename(labels / "frame.xml")
    split = open_records(make_records(tmp_path / "data", tmp_path / "out", val_share=0)).split("train")
    assert sorted(record.size_wh for record in split) == sizes


def test_folders_give_splits(tmp_path):
    for folder in ("train", "valid", "test"):
        write_sample(tmp_path / "data" / folder, "a")
    assert members(make_records(tmp_path / "data", tmp_path / "out")) == {
        name: ["a.jpg"] for name in ("train", "val", "test")
    }


def test_a_drawn_split_keeps_copies_together_and_holds_still(tmp_path):
    for number in range(30):
        write_sample(tmp_path / "data", f"{number}")
    before = members(make_records(tmp_path / "data", tmp_path / "out"))
    for file in list((tmp_path / "data").iterdir()):
        shutil.copy(file, file.with_name(f"copy{file.name}"))
    after = members(make_records(tmp_path / "data", tmp_path / "out"))
    assert 0 < len(before["val"]) < 15
    assert after == {split: names + [f"copy{name}" for name in names] for split, names in before.items()}


def test_images_are_found_by_stem_then_by_filename(tmp_path):
    images, labels = tmp_path / "images", tmp_path / "labels"
    for stem in ("A", "b", "unlabelled"):
        write_sample(images, stem)
    labels.mkdir()
    for stem, filename in (("a", "b.jpg"), ("renamed", "C:\\photos\\b.jpg"), ("orphan", "x.jpg"), ("._a", "")):
        (labels / f"{stem}.xml").write_text(voc_xml([("cat", 1, 1, 9, 9)], filename=filename))
    records = make_records(None, tmp_path / "out", annotations_dir=labels, images_dir=images, val_share=0)
    assert members(records) == {"train": ["A.jpg", "b.jpg"]}
    assert [item["kind"] for item in read_json(records / "summary.json")["problems"]] == [
        "missing_image",
        "unlabelled_image",
    ]


@pytest.mark.parametrize("text", ["dog\ncat\n", "\ufeffdog \r\n\r\ncat", "dog cat"])
def test_a_labels_file_picks_classes_and_their_order(tmp_path, text):
    write_sample(tmp_path / "data", "a", [(name, 11, 21, 50, 60) for name in ("cat", "cow", "dog")])
    (tmp_path / "labels.txt").write_text(text, encoding="utf-8")
    split = open_records(make_records(tmp_path / "data", tmp_path / "out", labels=tmp_path / "labels.txt")).split(
        "train"
    )
    assert (split.classes, next(iter(split)).labels.tolist()) == (["dog", "cat"], [1, 0])


def test_the_users_files_and_earlier_records_are_safe(tmp_path):
    write_sample(tmp_path / "data", "a")
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/labels.txt").write_text("mine")
    with pytest.raises(YoloError, match=r"labels\.txt: would be overwritten"):
        make_records(tmp_path / "data", tmp_path / "mine")
    assert contents(tmp_path / "mine") == {"labels.txt": b"mine"}

    before = contents(make_records(tmp_path / "data", tmp_path / "out"))
    (tmp_path / "data/a.xml").write_text("<annotation>")
    with pytest.raises(YoloError, match=r"(?s)no image has a usable box.*a\.xml"):
        make_records(tmp_path / "data", tmp_path / "out")
    assert contents(tmp_path / "out") == before


def test_widths_written_as_corners_stop_the_conversion(tmp_path):
    write_sample(tmp_path / "data", "a", [("cat", 50 + number, 40, 20, 10) for number in range(8)])
    with pytest.raises(YoloError, match="probably hold widths and heights"):
        make_records(tmp_path / "data", tmp_path / "out")


def test_a_damaged_or_missing_shard_is_named(shapes_records, tmp_path):
    records = shutil.copytree(shapes_records, tmp_path / "records")
    (shard,) = records.glob("*-val.tfrecord-*")
    with shard.open("r+b") as file:
        file.seek(5000)
        file.write(b"damage")
    with pytest.raises(YoloError, match=f"{shard.name}: this shard is damaged"):
        members(records)
    os.truncate(shard, 100)
    with pytest.raises(YoloError, match=f"{shard.name}: this shard has the wrong size"):
        members(records)
    shard.unlink()
    with pytest.raises(YoloError, match=f"{shard.name}: this shard is missing"):
        members(records)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_conversion_leaves_the_earlier_records_and_no_workers(shapes_folder, shapes_records, tmp_path, number):
    out = shutil.copytree(shapes_records, tmp_path / "out")
    before = contents(out)
    command = command_line("make_tfrecords", f"--data_dir={shapes_folder}", f"--output_dir={out}", "--max_side=200")
    with start(command) as process:
        while not list(out.glob(".*/new/*.tfrecord-*")) and process.poll() is None:
            time.sleep(0.002)
        workers = psutil.Process(process.pid).children()
        process.send_signal(number)
        assert "Traceback" not in process.communicate(timeout=60)[1]  # The pipe closes when the workers have gone.
    assert workers
    assert process.returncode != 0
    assert {name: (out / name).read_bytes() for name in before} == before
    assert members(out) == members(shapes_records)
    assert contents(make_records(shapes_folder, out)) == before


def test_a_swap_that_fails_halfway_is_undone(shapes_folder, shapes_records, tmp_path, monkeypatch):
    out, replace = shutil.copytree(shapes_records, tmp_path / "out"), Path.replace
    before = contents(out)

    def fail_last(source, target):
        if (source.parent.name, target.name) == ("new", "index.json") and target.parent == out:
            raise KeyboardInterrupt
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", fail_last)
    with pytest.raises(KeyboardInterrupt):
        make_records(shapes_folder, out, max_side=64)
    assert contents(out) | {LEDGER_FILE: b""} == before | {LEDGER_FILE: b""}
    monkeypatch.undo()
    assert contents(make_records(shapes_folder, out)).keys() == before.keys()


def test_shards_that_lost_their_index_are_not_taken_for_whole(shapes_records, tmp_path):
    out = shutil.copytree(shapes_records, tmp_path / "out")
    (out / "index.json").unlink()
    with pytest.raises(YoloError, match="not a whole one"):
        open_any_records(out)


def test_names_stay_text_and_the_report_stands_alone(tmp_path):
    names = ["<b>x</b>", "../x", "</svg><script>alert(1)</script>", "=1+1", "{x} %s", "猫 é"]
    objects = [(name.replace("<", "&lt;"), 11 + number, 21, 50, 60) for number, name in enumerate(names)]
    write_sample(tmp_path / "data", "<i>a\x1b", [*objects, ("&lt;u>y", 5, 5, 5, 5)])
    result = run_command("make_tfrecords", "--data_dir=data", "--output_dir=out", cwd=tmp_path)
    assert "\x1b" not in result.stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "out"]
    assert [name for name, *_ in objects_of(open_records(tmp_path / "out").split("train"))["<i>a\x1b.jpg"]] == names
    assert (tmp_path / "out/labels.txt").read_text().splitlines() == sorted(names)

    page = lxml.html.parse(tmp_path / "out/report.html")
    assert page.xpath("//b | //i | //u | //script | //link") == []
    assert page.xpath("//table[1]//td[1]/text()")[:6] == sorted(names)
    assert page.xpath("//svg[image]/text/text()") == names
    assert [float(value) for value in page.xpath("//svg[image]/rect[1]/@*")[:4]] == [40, 80, 160, 160]
    assert all(address.startswith("data:image/jpeg") for address in page.xpath("//@href | //@src"))
    assert "the <u>y box (5, 5, 5, 5) has no area" in page.xpath("string(//details)")


def test_one_run_reports_every_fault_and_reruns_inside_the_data_folder(tmp_path):
    for stem in "abcd":
        write_sample(tmp_path, stem, [("cat", 11, 21, 150 + number, 60 + number) for number in range(8)])
    (tmp_path / "b.xml").write_text("<annotation>\n<object><name>R&D</name></object></annotation>")
    (tmp_path / "c.jpg").write_text("<html>")
    (tmp_path / "c.xml").write_text("")
    (tmp_path / "d.xml").write_bytes(voc_xml([("кот", 1, 1, 9, 9)]).encode("cp1251"))
    first = contents(make_records(tmp_path, tmp_path / "records"))
    found = problems_of(tmp_path / "records")
    assert {kind: len(group) for kind, group in found.items()} == {
        "clipped_box": 8,
        "bad_xml": 3,
        "bad_image": 1,
        "many_outside": 1,
    }
    assert "line 2" in found["bad_xml"][0]
    assert "--xml_encoding" in found["bad_xml"][2]
    assert "EXIF" in found["many_outside"][0]
    assert contents(make_records(tmp_path, tmp_path / "records")) == first
