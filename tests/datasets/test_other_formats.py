"""COCO JSON and Darknet's text labels."""

import json
import random
import shutil

import numpy as np
import pytest
import tensorflow as tf
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import yolo
from tests.helpers import make_records, members, objects_of, problems_of, read_json, run_command, write_sample
from yolo.config.settings import EvaluateSettings
from yolo.datasets.records import open_records
from yolo.datasets.voc import read_voc
from yolo.inference.evaluation import evaluate_model
from yolo.support.errors import YoloError

CAT = ("cat", 10, 20, 50, 60)


def write_images(folder, *stems):
    for stem in stems:
        write_sample(folder, stem)
        (folder / f"{stem}.xml").unlink()


def write_coco(path, files, annotations, categories=((1, "cat"),)):
    path.parent.mkdir(parents=True, exist_ok=True)
    content = {
        "images": [{"id": number, "file_name": name} for number, name in files.items()],
        "annotations": [
            {"id": number, "category_id": 1, "bbox": [10, 20, 40, 40]} | item
            for number, item in enumerate(annotations, 1)
        ],
        "categories": [dict(zip(["id", "name", "supercategory"], item, strict=False)) for item in categories],
    }
    path.write_text(json.dumps(content))


def test_bccd_is_the_same_in_all_three_formats(shared, tmp_path):
    bccd, classes = shared / "datasets/BCCD", ["Platelets", "RBC", "WBC"]
    for split in ("train", "val", "test"):
        files, annotations = {}, []
        for folder in ("images", "labels"):
            (tmp_path / "data" / folder / split).mkdir(parents=True)
        for number, stem in enumerate((bccd / f"ImageSets/Main/{split}.txt").read_text().split()):
            files[number], lines = shutil.copy(bccd / f"JPEGImages/{stem}.jpg", tmp_path / "data/images" / split), []
            for name, (x1, y1, x2, y2), *_ in read_voc(bccd / f"Annotations/{stem}.xml").objects:
                x, y, label = x1 - (x1 < x2), y1 - (y1 < y2), classes.index(name)
                annotations.append({"image_id": number, "category_id": 3 * label, "bbox": [x, y, x2 - x, y2 - y]})
                lines.append(
                    f"{label} {(x + x2) / 1280:.6f} {(y + y2) / 960:.6f} {(x2 - x) / 640:.6f} {(y2 - y) / 480:.6f}\n"
                )
            (tmp_path / f"data/labels/{split}/{stem}.txt").write_text("".join(lines))
        write_coco(tmp_path / f"data/instances_{split}.json", files, annotations, zip((0, 3, 6), classes, strict=True))
    (tmp_path / "data/data.yaml").write_text(f"names: {classes}")

    expected = open_records(make_records(bccd, tmp_path / "voc"))
    for name in ("coco", "text"):
        found = open_records(make_records(tmp_path / "data", tmp_path / name, format=name))
        assert {kind: len(group) for kind, group in problems_of(tmp_path / name).items()} == {"empty_box": 2}
        for split in ("train", "val", "test"):
            assert objects_of(found.split(split)) == objects_of(expected.split(split))


def test_voc_wins_and_the_run_says_so(tmp_path):
    write_sample(tmp_path / "data", "a")
    write_coco(tmp_path / "data/a.json", {1: "a.jpg"}, [{"image_id": 1}], [(1, "dog")])
    (tmp_path / "data/a.txt").write_text("0 .5 .5 .1 .1")
    result = run_command("make_tfrecords", "--data_dir=data", cwd=tmp_path)
    assert "Pascal VOC XML for 1 image," in result.stdout
    assert "also holds COCO JSON and text labels" in result.stdout
    assert (tmp_path / "tfrecords/data/labels.txt").read_text() == "cat\n"


def test_coco_keeps_crowds_areas_and_ids_also_for_tfds(tmp_path, monkeypatch):
    write_images(tmp_path / "data/train2017", "a", "b")
    write_images(tmp_path / "data/val2017", "a")
    crowd = {"image_id": 139, "category_id": 90, "iscrowd": 1, "area": 12.5, "id": 900100000139}
    annotations = [{"image_id": 139, "segmentation": [[1, 2, 3, 4, 5, 6]], "bbox": [0, 0, 10, 8]}, crowd]
    categories = [(90, "ant"), (1, "cat"), (13, "unused")]
    write_coco(
        tmp_path / "data/annotations/instances_train2017.json", {139: "a.jpg", 7: "b.jpg"}, annotations, categories
    )
    for name in ("instances_val2017", "person_keypoints_val2017"):
        write_coco(tmp_path / f"data/annotations/{name}.json", {139: "a.jpg"}, [{"image_id": 139}], categories)
    records = make_records(tmp_path / "data", tmp_path / "out")
    assert members(records) == {"train": ["a.jpg", "b.jpg"], "val": ["a.jpg"]}
    assert read_json(records / "summary.json")["category_ids"] == {"cat": 1, "unused": 13, "ant": 90}
    (val,) = open_records(records).split("val")
    assert val.encoded == (tmp_path / "data/val2017/a.jpg").read_bytes()

    monkeypatch.setenv("NO_GCE_CHECK", "true")
    import tensorflow_datasets as tfds

    examples = tfds.as_numpy(tfds.builder_from_directory(records).as_dataset(split="train"))
    found = {item["image"]["source_id"]: item["image"]["object"] for item in examples}
    columns = tf.nest.map_structure(np.ndarray.tolist, found[b"139"])
    assert (columns["is_crowd"], columns["area"], columns["class"]["label"]) == ([0, 1], [80, 12.5], [1, 3])
    assert (columns["id"], columns["category_id"], found[b"7"]["id"].size) == ([1, 900100000139], [1, 90], 0)


def test_scores_with_crowds_and_areas_are_pycocotools_own(trained, shapes_folder, tmp_path):
    detector, draw = yolo.load(trained[0]), random.Random(0)
    files, annotations = dict(enumerate(sorted(map(str, shapes_folder.glob("JPEGImages/val/*"))))), []
    for number, path in files.items():
        for name, (x1, y1, x2, y2), *_ in read_voc(shapes_folder / f"Annotations/{path[-12:-4]}.xml").objects:
            is_crowd = draw.random() < 0.3
            box = [0, 0, x2, y2] if is_crowd else [x1, y1, x2 - x1, y2 - y1]
            facts = {"bbox": box, "iscrowd": int(is_crowd), "area": draw.uniform(1, 15_000)}
            annotations.append({"image_id": number, "category_id": detector.names.index(name) + 1} | facts)
    write_coco(tmp_path / "val.json", files, annotations, enumerate(detector.names, 1))
    sources = {"annotations_dir": tmp_path / "val.json", "images_dir": shapes_folder / "JPEGImages/val"}
    records = make_records(None, tmp_path / "out", **sources)
    ours = evaluate_model(EvaluateSettings(model=trained[0], data=records))["coco"]

    results = [
        {"image_id": number, "category_id": int(label) + 1, "score": float(score), "bbox": [x1, y1, x2 - x1, y2 - y1]}
        for number, found in enumerate(detector.detect(files.values(), 0.001))
        for (x1, y1, x2, y2), score, label in zip(found.boxes.tolist(), found.scores, found.labels, strict=True)
    ]
    truths = COCO(tmp_path / "val.json")
    reference = COCOeval(truths, truths.loadRes(results), "bbox")
    reference.evaluate(), reference.accumulate(), reference.summarize()
    np.testing.assert_allclose(list(ours.values()), reference.stats, atol=1e-4)


def test_roboflows_coco_and_faulty_annotations(tmp_path):
    annotations = [{"image_id": "0"}, {"image_id": 0, "bbox": []}, {"image_id": 0, "category_id": 9}, {"image_id": 5}]
    for split in ("train", "valid"):
        write_images(tmp_path / "data" / split, "a")
        path = tmp_path / f"data/{split}/_annotations.coco.json"
        write_coco(path, {0: "a.jpg", 1: "gone.jpg"}, annotations, [(0, "pets", "none"), (1, "cat", "pets")])
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes())
    records = make_records(tmp_path / "data", tmp_path / "out")
    split, problems = open_records(records).split("val"), problems_of(records)
    assert (split.classes, objects_of(split)) == (["cat"], {"a.jpg": [CAT]})
    assert {kind: len(group) for kind, group in problems.items()} == {"missing_image": 4, "bad_object": 4}
    assert "image 0 (a.jpg): annotation 2 (cat) needs a bbox" in problems["bad_object"][0]
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(YoloError, match=r"valid/_annotations.coco.json: this cannot be read as COCO JSON"):
        make_records(tmp_path / "data", tmp_path / "out")


def test_a_coco_file_of_everything_beside_its_splits_adds_no_second_sample(tmp_path):
    write_images(tmp_path / "data/images", "a", "b")
    for name, files in {"all": {1: "a.jpg", 2: "b.jpg"}, "train": {1: "a.jpg"}, "val": {2: "b.jpg"}}.items():
        write_coco(tmp_path / f"data/{name}.json", files, [{"image_id": number} for number in files])
    records = make_records(tmp_path / "data", tmp_path / "out")
    assert (members(records), problems_of(records)) == ({"train": ["a.jpg"], "val": ["b.jpg"]}, {})


def test_damaged_coco_gives_records_or_a_message(tmp_path):
    write_images(tmp_path / "data", "a")
    path, draw, outcomes = tmp_path / "data/a.json", random.Random(0), set()
    write_coco(path, {1: "a.jpg"}, [{"image_id": 1, "area": 5, "iscrowd": 0}, {"image_id": 1, "bbox": [1, 1, 9, 9]}])
    sound = path.read_text()
    for _ in range(80):
        content = json.loads(sound)
        item = draw.choice(draw.choice(list(content.values())))
        item[draw.choice([*item, "width"])] = draw.choice(
            [None, "", "x\0", -1, 10**30, 1e300, [], {}, [1e308] * 4, True]
        )
        path.write_text(json.dumps(content))
        try:
            outcomes.add(bool(members(make_records(tmp_path / "data", tmp_path / "out", workers=1))))
        except YoloError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}


def test_a_darknet_folder_with_its_names_and_lists(tmp_path):
    write_images(tmp_path / "data/obj", "a", "b", "c")
    files = {
        "obj/a.txt": "\ufeff1 0.3 0.5 0.4 0.5 \r\n\r\n0.0\t.1 .25 .5 .25 .5 .75\r\n",
        "obj/b.txt": "",
        "obj/c.txt": "1 .3 .5 .4 .5\n2 .5 .5 .1 .1\n1 30 40 40 40\n1 0,3 0,5 0,4 0,5\n1 .3 .5 .4 .5 .99\n",
        "obj/gone.txt": "1 .3 .5 .4 .5",
        "obj.names": "dog\ncat\n",
        "train.txt": "data/obj/a.jpg\r\ndata/obj/b.jpg",
        "valid.txt": "C:\\darknet\\data\\obj\\c.jpg\n",
    }
    for name, text in files.items():
        (tmp_path / "data" / name).write_bytes(text.encode())
    records = make_records(tmp_path / "data", tmp_path / "out")
    train, val = map(open_records(records).split, ("train", "val"))
    assert (train.classes, objects_of(val)) == (["dog", "cat"], {"c.jpg": [CAT]})
    assert objects_of(train) == {"a.jpg": [CAT, ("dog", *CAT[1:])], "b.jpg": []}
    problems = problems_of(records)
    assert {kind: len(group) for kind, group in problems.items()} == {
        "missing_image": 1,
        "bad_object": 2,
        "repeated_box": 2,
    }
    assert "c.txt: line 3 seems to be in pixels" in problems["bad_object"][1]

    (tmp_path / "labels.txt").write_text("cat")
    subset = open_records(make_records(tmp_path / "data", tmp_path / "out", labels=tmp_path / "labels.txt"))
    assert objects_of(subset.split("train"))["a.jpg"] == [CAT]
    (tmp_path / "data/obj.names").unlink()
    assert open_records(make_records(tmp_path / "data", tmp_path / "out")).index.classes == ["0", "1", "2"]
    (tmp_path / "labels.txt").write_text("dog\ncat")
    named = open_records(make_records(tmp_path / "data", tmp_path / "out", labels=tmp_path / "labels.txt"))
    assert objects_of(named.split("val")) == {"c.jpg": [CAT]}


@pytest.mark.parametrize(
    ("layout", "entries"),
    [
        ("{kind}/{split}", "path: /elsewhere\ntrain: images/one\nval: [images/two]"),
        ("{split}/{kind}", "train: ../one/images\nval: ../two/images\ntest:"),
        ("{kind}/{split}", "train: /elsewhere/lists/first.txt\nval: ./second.txt"),
    ],
)
def test_a_data_yaml_gives_names_and_splits(tmp_path, layout, entries):
    for split, name in (("one", "first"), ("two", "second")):
        images, labels = (tmp_path / "data" / layout.format(kind=kind, split=split) for kind in ("images", "labels"))
        write_images(images, "a")
        labels.mkdir(parents=True)
        (labels / "a.txt").write_text(f"{int(split == 'two')} .3 .5 .4 .5 .1 .1 2")
        (tmp_path / f"data/{name}.txt").write_text(f"./images/{split}/a.jpg")
    (tmp_path / "data/set.yaml").write_text(
        f"{entries}\nkpt_shape: [1, 3]\nnames: [no, 007]\ndownload: !!python/name:x"
    )
    records = open_records(make_records(tmp_path / "data", tmp_path / "out"))
    assert [objects_of(records.split(name))["a.jpg"] for name in ("train", "val")] == [
        [("no", *CAT[1:])],
        [("007", *CAT[1:])],
    ]


def test_labels_settles_which_of_two_names_files_is_meant(tmp_path):
    write_sample(tmp_path / "data", "a")
    (tmp_path / "data/a.txt").write_text("1 0.5 0.5 0.2 0.2\n")
    (tmp_path / "data/coco.names").write_text("person\nbicycle\n")
    (tmp_path / "data/obj.names").write_text("cat\ndog\n")
    with pytest.raises(YoloError, match=r"number the classes differently.* --labels"):
        make_records(tmp_path / "data", tmp_path / "out", format="text")
    records = make_records(tmp_path / "data", tmp_path / "out", format="text", labels=tmp_path / "data/obj.names")
    assert objects_of(open_records(records).split("train"))["a.jpg"][0][0] == "dog"


def test_padding_after_a_name_does_not_spoil_the_labels_file(tmp_path):
    write_sample(tmp_path / "data", "a")
    content = {"images": [{"id": 1, "file_name": "a.jpg"}], "categories": [{"id": 1, "name": "cat\0\0"}]}
    content["annotations"] = [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [10, 10, 20, 20]}]
    (tmp_path / "data/all.json").write_text(json.dumps(content))
    assert (make_records(tmp_path / "data", tmp_path / "out", format="coco") / "labels.txt").read_text() == "cat\n"
