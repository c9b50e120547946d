"""Which labels and splits each image gets, in the folders that labelling tools and other trainers leave."""

import json
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.datasets.test_other_formats import write_coco
from tests.helpers import make_records, members, objects_of, problems_of, read_json, voc_xml, write_sample
from yolo.datasets.records import open_records
from yolo.support.errors import YoloError

ROW, DOG_ROW = "0 .3 .5 .4 .5\n", "1 .3 .5 .4 .5\n"
CAT = ("cat", 10, 20, 50, 60)
NAMES = "names: [cat, dog]\n"


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(files):
    """A value of None is an image of noise. Paths are relative to the working folder."""
    for name, content in files.items():
        (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            Image.fromarray(np.random.default_rng(list(name.encode())).integers(0, 256, (80, 100, 3), np.uint8)).save(
                path
            )
        else:
            path.write_text(content)


def labelled(*images):
    """Images, and their text labels where Ultralytics looks for them."""
    write(dict.fromkeys(images) | {str(Path(x.replace("images", "labels")).with_suffix(".txt")): ROW for x in images})


def convert(data="data", **settings):
    return make_records(Path(data), Path("out"), workers=1, **settings)


def all_objects(records):
    opened = open_records(records)
    return {name: found for split in opened.index.splits for name, found in objects_of(opened.split(split)).items()}


@pytest.mark.parametrize(
    ("file", "text", "data_dir"),
    [
        ("data/data.yaml", "train: [a/images/train, b/images/train]\nval: c/images/train", "data"),
        ("data/data.yaml", "train: [a/images/train, b/images/train]\nval: c/images/train", "data/data.yaml"),
        ("data/data.yaml", "train: [../a/images, ../b/images]\nval: ../c/images\ntest: ../test/images", "data"),
        ("data/data.yaml", "path: /content/set\ntrain: [a/images, b/images]\nval: c/images", "data"),
        ("data/data.yaml", "path: ../datasets/set\ntrain: [a/images, b/images]\nval: c/images", "data"),
        ("data/data.yaml", "train: [/gone/a/images, /gone/b/images]\nval: D:\\set\\c\\images", "data"),
        ("data/cfg/mine.yml", "path: ..\ntrain: [a/images, b/images]\nval: c/images", "data"),
        ("above.yaml", "path: data\ntrain: [a/images, b/images]\nval: c/images", "data"),
        ("above.yaml", "train: [data/a/images, data/b/images]\nval: data/c/images", "data"),
        ("above.yaml", "path: /gone/data\ntrain: [a/images, b/images]\nval: c/images", "data"),
        ("cfgs/set.yaml", "path: ../data\ntrain: [a/images, b/images]\nval: c/images", "cfgs/set.yaml"),
        ("cfgs/set.yaml", "path: data\ntrain: [a/images, b/images]\nval: c/images", "cfgs/set.yaml"),
        ("cfgs/set.yaml", "path: ../data\ntrain: [a/images, b/images]\nval: c/images", "cfgs"),
        ("data/data.yaml", "train: fold0/train.txt\nval: fold0/val.txt", "data"),
        ("data/data.yaml", "train: fold0/train.txt\nval: fold0/val.txt", "data/data.yaml"),
    ],
)
def test_a_data_yaml_is_obeyed_wherever_it_lies(file, text, data_dir):
    labelled(*(f"data/{site}/images/train/{site}.jpg" for site in ("a", "b", "c", "unlisted")))
    for fold, (train, val) in enumerate([("ab", "c"), ("bc", "a")]):
        for split, sites in (("train", train), ("val", val)):
            write({f"data/fold{fold}/{split}.txt": "".join(f"../{x}/images/train/{x}.jpg\n" for x in sites)})
    write({file: NAMES + text, "data/docker-compose.yml": "a: [", "data/team.yml": "names: [ann, bob]"})
    records = convert(data_dir)
    assert members(records) == {"train": ["a.jpg", "b.jpg"], "val": ["c.jpg"]}
    assert open_records(records).index.classes == ["cat", "dog"]
    assert "split_overlap" not in problems_of(records)


def test_the_yaml_of_labels_gives_the_splits_and_that_of_another_set_does_not():
    labelled("data/images/day1/a.jpg", "data/images/day2/b.jpg", "other/images/day1/c.jpg")
    write({"other.yaml": "path: other\ntrain: images/day1\nval: images/day2\nnames: [wrong]"})
    assert open_records(convert()).index.classes == ["0"]
    write({"far/away.yaml": "train: images/day2\nval: images/day1\nnames: [cat]"})
    assert members(convert(labels=Path("far/away.yaml"))) == {"train": ["b.jpg"], "val": ["a.jpg"]}


def test_a_copied_set_means_itself_and_paths_that_lead_nowhere_are_refused(tmp_path):
    labelled("first/images/train/a.jpg", "first/images/val/b.jpg")
    write({"first/data.yaml": f"{NAMES}path: {tmp_path / 'first'}\ntrain: images/train\nval: images/val"})
    shutil.copytree("first", "data")
    labelled("data/images/train/new.jpg")
    assert members(convert()) == {"train": ["a.jpg", "new.jpg"], "val": ["b.jpg"]}
    write({"data/data.yaml": f"{NAMES}train: one/images/train\nval: two/images/val"})
    with pytest.raises(YoloError, match=r"data\.yaml: its paths \(one/images/train, two/images/val\) lead nowhere"):
        convert()


def test_a_failed_export_is_not_taken_for_a_set_with_no_splits():
    labelled("data/images/a.jpg")
    write({"data/data.yaml": "", "data/train.txt": "", "data/val.txt": "images/a.jpg"})
    with pytest.raises(YoloError, match="this file is empty"):
        convert()
    write({"data/data.yaml": "train: train.txt\nval: val.txt"})
    with pytest.raises(YoloError, match="its `train` leads to no labelled image"):
        convert()


def test_darknets_valid_line_names_the_validation_split():
    labelled("data/obj/a.jpg", "data/obj/b.jpg")
    write({"data/train.txt": "data/obj/a.jpg", "data/test.txt": "data/obj/b.jpg"})
    write({"data/obj.data": "classes= 1\ntrain = data/train.txt\nvalid = data/test.txt\nnames = data/obj.names"})
    write({"data/obj.names": "cat", "data/coco.names": "person"})
    records = convert()
    assert (members(records), all_objects(records)["b.jpg"]) == ({"train": ["a.jpg"], "val": ["b.jpg"]}, [CAT])


@pytest.mark.parametrize(
    ("good", "stray", "image"),
    [
        (["images/train/a.jpg", "images/val/b.jpg"], "labels/train/x.txt", "images/val/x.jpg"),
        (["images/day1/a.jpg"], "labels/day1/x.txt", "images/day2/x.jpg"),
        (["images/day1/a.jpg"], "labels/day2/x.txt", "images/day3/x.jpg"),
        (["north/a.jpg", "south/b.jpg"], "north/x.txt", "south/x.jpg"),
        (["images/a.jpg"], "runs/detect/predict/labels/x.txt", "images/x.jpg"),
        (["images/a.jpg"], "auto/x.txt", "images/x.jpg"),
        (["images/a.jpg"], "labels/old/x.txt", "images/x.jpg"),
        (["a.jpg"], "predictions/x.txt", "x.jpg"),
    ],
)
def test_a_label_never_goes_to_a_namesake_in_another_folder(good, stray, image):
    labelled(*(f"data/{name}" for name in good))
    write({f"data/{stray}": DOG_ROW, f"data/{image}": None, "data/classes.txt": "cat\ndog"})
    records = convert(val_share=0)
    assert all_objects(records) == {Path(name).name: [CAT] for name in good}
    assert image in problems_of(records)["unlabelled_image"][0]


def test_an_old_copy_of_the_labels_loses_and_flat_labels_serve_sorted_images():
    labelled("data/images/a.jpg")
    write({"data/backup/a.txt": DOG_ROW, "data/classes.txt": "cat\ndog"})
    assert all_objects(convert()) == {"a.jpg": [CAT]}
    write({"data/images/more/b.jpg": None, "data/labels/b.txt": ROW, "data/images/c.jpg": None})
    write({"data/labels/second batch/c.txt": ROW})
    assert all_objects(convert()) == {name: [CAT] for name in ("a.jpg", "b.jpg", "c.jpg")}


def test_paths_in_coco_and_in_lists_mean_their_own_folder():
    write({"data/north/1.jpg": None, "data/south/2.jpg": None, "data/south/c d.jpg": None})
    files = {1: "north\\1.jpg", 2: "north/2.jpg", 3: "/data/local-files/?d=south/c%20d.jpg"}
    write_coco(Path("data/all.json"), files, [{"image_id": number} for number in files])
    assert all_objects(convert()) == {"1.jpg": [CAT], "c d.jpg": [CAT]}

    labelled("set/images/north/1.jpg", "set/images/south/2.jpg", "set/images/south/3.jpg")
    write({"set/train.txt": "images/south/2.jpg\nimages/north/3.jpg", "set/val.txt": "/x/images/north/1.jpg"})
    assert members(convert("set")) == {"train": ["2.jpg"], "val": ["1.jpg"]}


def test_coco_as_converters_write_it():
    write({"data/a.jpg": None})
    box = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [10, 20, 40, 40], "area": float("nan")}
    content = {"images": [{"id": 1, "filename": "a.jpg"}], "categories": [{"id": 1, "name": "cat"}]}
    write({"data/all.json": json.dumps(content | {"annotations": [box | {"attributes": {"rotation": 45.0}}]})})
    records = convert()
    assert (all_objects(records), list(problems_of(records))) == ({"a.jpg": [CAT]}, ["rotated_box"])
    boxes = [{"image_id": 1}, {"image_id": 1, "category_id": 2}]
    write_coco(Path("data/all.json"), {1: "a.jpg"}, boxes, [(1, "red car"), (2, "red  car")])
    with pytest.raises(YoloError, match="differ only in spacing"):
        convert()


def test_each_image_gets_the_labels_that_it_has():
    labelled("data/a.jpg", "data/.b.jpg", "data/" + unicodedata.normalize("NFD", "é.jpg"))
    Path("data", unicodedata.normalize("NFD", "é.txt")).rename("data/é.txt")
    write_sample(Path("data"), "c")
    write({"data/notes.json": '{"categories": [{"id": 0, "name": "cat"}]}', "data/._a.jpg": "resource fork"})
    with pytest.raises(YoloError, match=r"XML labels 1 image, and text labels 3 more, but .* no names"):
        convert()
    write({"data/classes.txt": "cat"})
    records = convert(unlabelled="background")
    assert (list(all_objects(records).values()), problems_of(records)) == ([[CAT]] * 4, {})
    assert all_objects(convert(format="voc", unlabelled="background")) == {"c.jpg": [CAT]}


@pytest.mark.parametrize("mask", ["masks/a.png", "labels/a.png", "images/a.png", "images/a_mask.png"])
def test_masks_are_neither_photos_nor_background(mask):
    labelled("data/images/a.jpg")
    Path("data", mask).parent.mkdir(exist_ok=True)
    Image.fromarray(np.eye(80, 100, dtype=np.uint8)).save(f"data/{mask}")
    assert members(convert(unlabelled="background")) == {"train": ["a.jpg"]}


def test_photos_of_face_masks_are_photos():
    labelled("data/mask/1.png", "data/bare/1.png")
    assert members(convert(val_share=0)) == {"train": ["1.png", "1.png"]}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", '{"version": "5", "shapes": []}', "LabelMe JSON"),
        ("p.json", '[{"annotations": [{"result": [{"value": {}}]}]}]', "Label Studio's JSON"),
        ("_annotations.csv", "filename,xmin", "CSV"),
        ("annotations.xml", '<annotations><image name="a.jpg"/></annotations>', "CVAT XML"),
        ("labels.zip", "PK", "Unzip it first"),
    ],
)
def test_labels_that_are_not_read_are_named(name, content, message):
    write({"data/a.jpg": None, f"data/{name}": content})
    for data_dir in ("data", f"data/{name}"):
        with pytest.raises(YoloError, match=f"{name}: .*{message}"):
            convert(data_dir)


def test_an_exporter_that_writes_xmin_as_ymax_is_caught():
    for number in range(30):
        write_sample(Path("data"), str(number), [("cat", 30 + number, 5, 90, 30 + number)])
    with pytest.raises(YoloError, match="<ymax> equals <xmin> in 30 of 30 boxes"):
        convert()


def test_a_new_batch_never_changes_a_fixed_validation_split():
    labelled("data/images/train/a.jpg", "data/images/val/b.jpg", *(f"batch/{number}.jpg" for number in range(20)))
    shutil.copy("data/images/val/b.jpg", "batch/0.jpg")
    found = members(make_records([Path("data"), Path("batch")], Path("out")))
    assert (found["val"], len(found["train"]), "0.jpg" in found["train"]) == (["b.jpg"], 20, False)


@pytest.mark.parametrize("seed", range(6))
def test_a_set_with_only_train_gets_validation(seed):
    labelled(*(f"data/images/train/{number}.jpg" for number in range(6)))
    found = members(convert(seed=seed))
    assert found["val"] and sorted(found["train"] + found["val"]) == [f"{number}.jpg" for number in range(6)]
    assert list(members(convert(val_share=0))) == ["train"]


@pytest.mark.parametrize(
    ("common", "rare", "is_slip"),
    [
        ("helmet", "no-helmet", False),
        ("ripe", "unripe", False),
        ("typical", "atypical", False),
        ("type_a", "type_b", False),
        ("boat", "goat", False),
        ("helmet", "helmte", True),
        ("helmet", "helmets", True),
        ("helmet", "hemet", True),
        ("helmet", "Helmet", True),
    ],
)
def test_only_slips_are_taken_for_misspellings(common, rare, is_slip):
    write_sample(Path("data"), "a", [(rare, 1, 1, 9, 9), *((common, 11 + x, 21, 50, 60) for x in range(12))])
    assert ("similar_classes" in problems_of(convert())) == is_slip


def test_shared_files_hold_no_absolute_path_and_many_classes_print_briefly(tmp_path, caplog):
    write_sample(Path("data/train"), "a", [(f"class {number}", 11, 21, 50, 60) for number in range(1200)])
    write_sample(Path("data/val"), "b", [("unseen", 11, 21, 50, 60)])
    write({"data/train/gone.xml": voc_xml([]), "data/val/b.png": None, "data/val/c.jpg": None})
    write_sample(Path("data/val"), "d", [("unseen", 11, 21, 50, 60)])
    with caplog.at_level("INFO", "yolo"):
        records = convert(tmp_path / "data")
    assert all(str(tmp_path) not in (records / name).read_text() for name in ("summary.json", "report.html"))
    assert "data/train/gone.xml" in [problem["file"] for problem in read_json(records / "summary.json")["problems"]]
    assert "'unseen' has boxes only outside the training split" in problems_of(records)["class_not_in_train"][0]
    assert len(caplog.text.splitlines()) < 60
