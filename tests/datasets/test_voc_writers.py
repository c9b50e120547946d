"""The XML, class lists and layouts that the common labelling tools write."""

import pytest

from tests.helpers import make_records, members, objects_of, problems_of, voc_xml, write_sample
from yolo.datasets.records import open_records
from yolo.support.errors import YoloError

SIZE = "<size><width>100</width><height>80</height><depth>3</depth></size>"
BOX = "<bndbox><xmin>11</xmin><ymin>21</ymin><xmax>50</xmax><ymax>60</ymax></bndbox>"
CAT = ("cat", 10, 20, 50, 60)
ROTATION = "<attributes><attribute><name>rotation</name><value>{}</value></attribute></attributes>"


def annotation(objects, before=SIZE):
    return f"<annotation>{before}{''.join(f'<object>{item}</object>' for item in objects)}</annotation>"


WRITERS = {
    "official": (
        annotation(
            [f"<part><name>head</name>{BOX.replace('50', '20')}</part>{BOX.replace('21', '21.5')}<name>cat</name>"],
            f"<owner><name>someone</name></owner>{SIZE}",
        ),
        [("cat", 10, 20.5, 50, 60)],
        {},
    ),
    "labelimg": (
        annotation(
            [f"<name>cat</name>{BOX}"], "<filename>a</filename><path>C:\\x\\b.jpg</path>" + SIZE.replace("100", "0")
        ),
        [CAT],
        {},
    ),
    "cvat": (annotation([f"<name>cat</name>{BOX}{ROTATION.format('0.0')}"], SIZE.replace(">3<", "><")), [CAT], {}),
    "cvat rotated": (annotation([f"<name>cat</name>{BOX}{ROTATION.format(30)}"]), [CAT], {"rotated_box": "rotated"}),
    "vott": (
        voc_xml([("cat", 0, 20.123456789, 100.0000001, 80.00000000002)]),
        [("cat", 0, 19.12, 100, 80)],
        {},
    ),
    "roboflow": (
        annotation(
            [
                "<name>cat</name><occluded>0</occluded><bndbox><xmin>11</xmin><xmax>101</xmax><ymin>21</ymin>"
                "<ymax>60</ymax></bndbox><polygon><x1>11</x1><y1>21</y1></polygon>"
            ]
        ),
        [("cat", 10, 20, 100, 60)],
        {},
    ),
    "labelme2voc": (
        annotation(
            [f"<name>cat</name><pose/><truncated/><difficult/>{BOX}"],
            "<annotation/><size><height>80</height><width>100</width></size>",
        ),
        [CAT],
        {},
    ),
    "several boxes": (
        annotation([f"<name>cat</name>{BOX}{BOX.replace('50', '70')}"], ""),
        [CAT, ("cat", 10, 20, 70, 60)],
        {},
    ),
    "other shapes": (
        annotation([f"<name>cat</name>{BOX}", "<name>cat</name><robndbox><cx>5</cx></robndbox>"]),
        [CAT],
        {"bad_object": "object 2 (cat) needs a <name> and a <bndbox>, not a <robndbox>"},
    ),
    "names": (voc_xml([(" Cafe\u0301 au Lait\n", 11, 21, 50, 60)]), [("Caf\u00e9 au Lait", *CAT[1:])], {}),
    "windows": ('\ufeff<?xml version="1.0"?>\r\n' + annotation([f"<name>cat</name>\r\n{BOX}"]), [CAT], {}),
    "hundreds": (
        voc_xml([("cat", x + 1, y + 1, x + 3, y + 3) for x in range(0, 90, 3) for y in range(0, 60, 3)]),
        [("cat", x, y, x + 3, y + 3) for x in range(0, 90, 3) for y in range(0, 60, 3)],
        {},
    ),
}


def convert(tmp_path, **settings):
    records = make_records(tmp_path / "data", tmp_path / "out", **{"val_share": 0, "workers": 1} | settings)
    return open_records(records).split("train"), problems_of(records)


@pytest.mark.parametrize("writer", WRITERS)
def test_a_writers_xml(tmp_path, writer):
    xml, objects, faults = WRITERS[writer]
    write_sample(tmp_path / "data", "a")
    (tmp_path / "data/a.xml").write_bytes(xml.encode())
    split, problems = convert(tmp_path)
    assert (objects_of(split), split.classes) == ({"a.jpg": objects}, [objects[0][0]])
    assert problems.keys() == faults.keys()
    assert all(words in problems[kind][0] for kind, words in faults.items())


def test_flags_in_every_spelling(tmp_path):
    words = {"": 0, "Unspecified": 0, "False": 0, "0": 0, "TRUE": 1, "1.0": 1, "1": 1, "2": 0}
    flags = (f"<difficult>{word}</difficult><truncated>0.4</truncated>" for word in words)
    write_sample(tmp_path / "data", "a", [("cat", 11 + number, 21, 50, 60, xml) for number, xml in enumerate(flags)])
    split, problems = convert(tmp_path)
    assert next(iter(split)).difficult.tolist() == list(words.values())
    assert [message[-50:] for message in problems["bad_flag"]] == [
        " 8 (cat) has <difficult> '2'. Taken as 0; write 0 or 1."[-50:]
    ]


def test_odd_names_pair_as_written_and_unrelated_files_are_passed_over(tmp_path):
    data = tmp_path / "data"
    for stem, suffix in (("my%20cat", ".jpg"), ("clip.mp4#t=0", ".jpg"), ("upper", ".JPG"), ("twin", ".jpg")):
        write_sample(data, stem, suffix=suffix)
    write_sample(data, "twin", suffix=".png")
    write_sample(data, "settled", suffix=".png")
    write_sample(data, "settled")
    (data / "settled.xml").write_text(voc_xml([("cat", 1, 1, 9, 9)], filename="settled.png"))
    (data / "second.xml").write_text(voc_xml([("cat", 1, 1, 9, 9)], filename="upper.JPG"))
    (data / "failed.xml").write_text(voc_xml([("cat", 1, 1, 9, 9)]))
    (data / "annotations.xml").write_text("<annotations><image/></annotations>")
    (data / ".idea").mkdir()
    for name in (".idea/workspace.xml", "._upper.xml", "README.txt"):
        (data / name).write_text("<")
    (data / "ImageSets/Main").mkdir(parents=True)
    (data / "ImageSets/Main/default.txt").write_text("upper\n")
    split, problems = convert(tmp_path)
    assert sorted(objects_of(split)) == ["clip.mp4#t=0.jpg", "my%20cat.jpg", "settled.png", "upper.JPG"]
    assert problems.keys() == {"ambiguous_image", "missing_image", "not_voc", "second_annotation", "unlabelled_image"}
    assert all(name in problems["ambiguous_image"][0] for name in ("twin.jpg", "twin.png"))
    assert "export as PASCAL VOC" in problems["not_voc"][0]
    assert objects_of(convert(tmp_path, unlabelled="background")[0]).keys() == objects_of(split).keys()


def test_an_image_with_no_xml_is_background_only_on_request(tmp_path):
    for stem in "abc":
        write_sample(tmp_path / "data", stem, *[[]] * (stem == "b"))
    (tmp_path / "data/c.xml").unlink()
    assert objects_of(convert(tmp_path)[0]) == {"a.jpg": [CAT], "b.jpg": []}
    assert objects_of(convert(tmp_path, unlabelled="background")[0]) == {"a.jpg": [CAT], "b.jpg": [], "c.jpg": []}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labelmap.txt", "# label:color_rgb:parts:actions\nbackground:0,0,0::\ndog:128,0,0::\ncat:::\n"),
        ("class_names.txt", "_background_\ndog\ncat"),
        ("map.pbtxt", 'item {\n id: 2\n name: \'cat\'\n}\nitem { name: "dog", id: 1, display_name: "dog" }'),
        ("data.yaml", "names:\n  1: cat\n  0: dog\n"),
        ("labels.txt", "dog\r\ncat\r\n".encode("utf-16")),
        ("labels.txt", "dog\rcat\r"),
    ],
)
def test_a_given_class_list_keeps_its_order(tmp_path, name, text):
    write_sample(tmp_path / "data", "a", [("cat", 1, 1, 9, 9), ("dog", 11, 21, 50, 60)])
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    split, problems = convert(tmp_path, labels=tmp_path / name)
    assert (split.classes, problems) == (["dog", "cat"], {})


def test_misspelt_classes_are_shown_and_never_merged(tmp_path):
    names = ["raccoon"] * 10 + ["racoon", "Dog", "dog"] + ["pi_3"] * 10 + ["pi_4"]
    write_sample(tmp_path / "data", "a", [(name, 11 + number, 21, 50, 60) for number, name in enumerate(names)])
    split, problems = convert(tmp_path)
    assert split.classes == ["Dog", "dog", "pi_3", "pi_4", "raccoon", "racoon"]
    assert [message.partition(": ")[2] for message in problems["similar_classes"]] == [
        "'Dog' (1 boxes) and 'dog' (1) are kept as two classes.",
        "'raccoon' (10 boxes) and 'racoon' (1) are kept as two classes.",
    ]
    (tmp_path / "labels.txt").write_text("raccoon\ncow")
    problems = convert(tmp_path, labels=tmp_path / "labels.txt")[1]
    assert (
        "'racoon' is not listed, so its 1 boxes are left out. If it means 'raccoon'" in problems["class_left_out"][-1]
    )
    (tmp_path / "labels.txt").write_text("dog\nraccoons")
    with pytest.raises(YoloError, match="no box has the class 'raccoons', but 10 have 'raccoon'"):
        convert(tmp_path, labels=tmp_path / "labels.txt")


def test_lists_that_overlap_are_followed_with_a_warning_and_other_tasks_are_ignored(tmp_path):
    for stem in ("a", "b", "c d", "unlisted"):
        write_sample(tmp_path / "data/any/depth", stem)
    lists = {"Main/train": "a\r\nb\r\nc d", "Main/val": "b\nc d\n", "Main/cat_test": "a -1", "Layout/test": "a 1"}
    for name, text in lists.items():
        (tmp_path / "data/ImageSets" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / f"data/ImageSets/{name}.txt").write_bytes(text.encode("utf-16"))
    problems = convert(tmp_path)[1]
    assert members(tmp_path / "out") == {"train": ["a.jpg", "b.jpg", "c d.jpg"], "val": ["b.jpg", "c d.jpg"]}
    assert "one of 2 images in both train and val" in problems["split_overlap"][0]
    assert "unlisted" in problems["in_no_split"][0]

    for name in ("train", "val", "cat_test"):
        (tmp_path / f"data/ImageSets/Main/{name}.txt").unlink()
    for name, text in {"cat_train": "a.jpg 1\n", "big dog_train": "c d.jpg -1\n", "cat_val": "b.jpg  1\n"}.items():
        (tmp_path / f"data/ImageSets/Main/{name}.txt").write_text(text)
    convert(tmp_path)
    assert members(tmp_path / "out") == {"train": ["a.jpg", "c d.jpg"], "val": ["b.jpg"]}
