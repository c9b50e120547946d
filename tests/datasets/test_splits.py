import io

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from tests.helpers import make_records, members, problems_of, voc_xml, write_sample
from yolo.config.flags import parse_flags
from yolo.config.settings import RecordsSettings
from yolo.datasets.images import check_image
from yolo.datasets.near_duplicates import group_near_duplicates, signature
from yolo.support.errors import YoloError

CHANGES = {
    "q30": lambda image: image,
    "half": lambda image: image.resize((image.width // 2, image.height // 2)),
    "square": lambda image: image.resize((416, 416)),
    "dark": lambda image: ImageEnhance.Brightness(image).enhance(0.7),
    "grey": lambda image: image.convert("L"),
    "mirror": lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
    "turn": lambda image: image.transpose(Image.Transpose.ROTATE_90),
}


def test_real_photos_group_with_their_copies_and_with_nothing_else(shared):
    signatures = []
    for path in sorted((shared / "datasets/VOC2012-sample").rglob("*.jpg"))[:60]:
        files = [path.read_bytes()]
        for name, change in CHANGES.items():
            data = io.BytesIO()
            change(Image.open(path)).save(data, "PNG" if name == "half" else "JPEG", quality=30)
            files.append(data.getvalue())
        signatures += [signature(check_image(data, with_thumbnail=True).thumbnail) for data in files]
    groups = group_near_duplicates(signatures, list(map(str, range(len(signatures)))))
    assert groups == np.arange(480).reshape(60, 8).tolist()


def test_copies_join_their_originals_side_and_nothing_moves(shapes_folder, tmp_path):
    data = tmp_path / "data"
    data.mkdir()

    def add(stem, image):
        image.save(data / f"{stem}.jpg", quality=80)
        (data / f"{stem}.xml").write_text(voc_xml([("a", 1, 1, 20, 20)], size=None))

    photos = [Image.open(path) for path in sorted(shapes_folder.glob("JPEGImages/train/*"))]
    for number, photo in enumerate(photos[:40]):
        add(number, photo)
    before = members(make_records(data, tmp_path / "out"))
    for number, photo in enumerate(photos[:40]):
        name = list(CHANGES)[number % len(CHANGES)]
        add(f"{number}_{name}", CHANGES[name](photo).point(lambda value: value + 1))
    for number, photo in enumerate(photos[40:100]):  # Roboflow's copies may look like anything.
        add(f"r{number // 3}_jpg.rf.{number}", photo)
    after = members(make_records(data, tmp_path / "out"))
    assert all(set(before[split]) < set(after[split]) for split in ("train", "val"))
    train, val = ({name.removesuffix(".jpg").partition("_")[0] for name in after[split]} for split in ("train", "val"))
    assert train.isdisjoint(val)


def test_a_fixed_scene_still_gets_a_validation_split(shapes_folder, tmp_path):
    scene = np.array(Image.open(shapes_folder / "JPEGImages/train/train_0001.jpg"))
    for number in range(40):
        write_sample(tmp_path / "data", str(number), size=scene.shape[1::-1])
        scene[0, number] = 255
        Image.fromarray(scene).save(tmp_path / f"data/{number}.jpg", quality=95)
    records = make_records(tmp_path / "data", tmp_path / "out")
    assert 0 < len(members(records)["val"]) < 20
    assert "40 images look much like this one" in problems_of(records)["lookalike_pictures"][0]


def write_set(folder, names, lists):
    for split, stem in lists.items():
        write_sample(folder, stem, [(name, 11 + number, 21, 50, 60) for number, name in enumerate(names)])
        (folder / "ImageSets/Main").mkdir(parents=True, exist_ok=True)
        (folder / f"ImageSets/Main/{split}.txt").write_text(stem)
    return folder


def test_sources_join_by_split_and_none_drops_out_of_training(tmp_path):
    first = write_set(tmp_path / "first", ["cat"], {"trainval": "a", "test": "b"})
    second = write_set(tmp_path / "second", ["cat"], {"train": "a", "val": "c"})
    write_sample(tmp_path / "empty", "d", [])
    assert members(make_records([first, second, tmp_path / "empty"], tmp_path / "out", val_share=0)) == {
        "train": ["a.jpg", "a.jpg", "d.jpg"],
        "val": ["c.jpg"],
        "trainval": ["a.jpg", "a.jpg", "c.jpg", "d.jpg"],
        "test": ["b.jpg"],
    }
    with pytest.raises(YoloError, match="already holds this folder"):
        make_records([tmp_path, first], tmp_path / "out")


@pytest.mark.parametrize("is_one_kit", [False, True])
def test_sources_with_other_classes_need_a_yes(tmp_path, is_one_kit):
    sets = [write_set(tmp_path / "kit" / name, names, {"train": name}) for name, names in (("a", "xy"), ("b", "x"))]
    data = tmp_path / "kit" if is_one_kit else sets
    with pytest.raises(YoloError, match=r"kit/b: it does not label y, .* trained as background.* --confirm_join"):
        make_records(data, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    assert list(problems_of(make_records(data, tmp_path / "out", confirm_join=True))) == ["joined_classes"]
    (tmp_path / "labels.txt").write_text("x")
    assert members(make_records(data, tmp_path / "out", labels=tmp_path / "labels.txt")) == {
        "train": ["a.jpg", "b.jpg"]
    }


def test_folders_are_joined_by_commas_or_repeats_and_replace_a_flagfiles(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a,b").mkdir()
    (tmp_path / "my.flags").write_text("--data_dir=x\n--data_dir=y\n")

    def folders(*flags):
        return list(map(str, parse_flags(RecordsSettings, flags).data_dir))

    assert folders("--data_dir=x,y") == folders("--data_dir", "x", "--data_dir=y") == folders("--flagfile=my.flags")
    assert folders("--flagfile=my.flags", "--data_dir=a,b") == ["a,b"]


def test_images_outside_the_only_split_folder_are_trained_on(tmp_path):
    write_sample(tmp_path / "data/photos", "a")
    write_sample(tmp_path / "data/test", "b")
    assert members(make_records(tmp_path / "data", tmp_path / "out")) == {"train": ["a.jpg"], "test": ["b.jpg"]}
