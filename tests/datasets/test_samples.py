import io
import os
import random
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from tests.helpers import make_records, read_json, voc_xml, write_sample
from yolo.config.settings import RecordsSettings
from yolo.datasets.annotation import Pair
from yolo.datasets.images import check_image, decode_pixels, reencode
from yolo.datasets.problems import UnusableError
from yolo.datasets.records import open_records
from yolo.datasets.samples import check_pair
from yolo.datasets.voc import read_voc

CAT = ("cat", 11, 21, 50, 60)
CAT_BOX = (0.1, 0.25, 0.5, 0.75)


@pytest.fixture
def check(tmp_path):
    """Checks XML against a 100x80 image, and returns the boxes (None if it is skipped) and the kinds of problem."""
    write_sample(tmp_path, "a")

    def run(xml, **settings):
        (tmp_path / "a.xml").write_bytes(xml if isinstance(xml, bytes) else xml.encode())
        pair = Pair(
            tmp_path / "a.xml", tmp_path / "a.jpg", partial(read_voc, tmp_path / "a.xml", settings.get("xml_encoding"))
        )
        sample, problems = check_pair(pair, RecordsSettings(data_dir=tmp_path, **settings))
        return sample and [(item.name, item.corners) for item in sample.objects], [item.kind for item in problems]

    return run


@pytest.mark.parametrize(
    ("second", "box", "problems"),
    [
        (("dog", " 1.0 ", 0, 101, "40.0"), (0, 0, 1, 0.5), []),
        (("dog", 51, 41, 130, 80), (0.5, 0.5, 1, 1), ["clipped_box"]),
        (("dog", 50, 60, 11, 21), CAT_BOX, ["reversed_box"]),
        (("dog", *CAT[1:]), CAT_BOX, ["shared_box"]),
        (("dog", 1, 1, 9, ""), None, ["bad_object"]),
        (("dog", 7, 7, 7, 7), None, ["empty_box"]),
        (("dog", 200, 1, 300, 9), None, ["outside_box"]),
        (("dog", "1,5", 1, 9, 9), None, ["bad_object"]),
        (("dog", "inf", 1, 9, 9), None, ["bad_object"]),
        (("", 1, 1, 9, 9), None, ["bad_object"]),
        (CAT, None, ["repeated_box"]),
    ],
)
def test_boxes(check, second, box, problems):
    assert check(voc_xml([CAT, second])) == ([("cat", CAT_BOX)] + [("dog", box)] * bool(box), problems)


def test_parts_are_not_objects(check):
    part = "<part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox></part>"
    assert check(voc_xml([(*CAT, part)])) == ([("cat", CAT_BOX)], [])


def test_zero_based_pixels(check):
    assert check(voc_xml([("cat", 10, 20, 50, 60)]), zero_based=True) == ([("cat", CAT_BOX)], [])


def test_an_image_is_background_only_if_it_was_meant_to_be(check):
    assert check(voc_xml([])) == ([], [])
    assert check(voc_xml([("cat", 7, 7, 7, 7)])) == (None, ["empty_box", "no_usable_box"])
    assert check(voc_xml([("cat", 0.1, 0.1, 0.5, 0.5)])) == (None, ["normalised_boxes"])


def test_a_wrong_size_is_never_guessed_at(check):
    assert check(voc_xml([CAT], size=(0, 0))) == check(voc_xml([CAT], size=None)) == ([("cat", CAT_BOX)], [])
    doubled = voc_xml([CAT], size=(200, 160))
    assert check(doubled) == (None, ["size_mismatch"])
    assert check(doubled, size_mismatch="trust_pixels")[0] == [("cat", CAT_BOX)]
    assert check(doubled, size_mismatch="rescale")[0] == [("cat", (0.05, 0.125, 0.25, 0.375))]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
def test_encodings(check, encoding):
    declaration = '\n<?xml version="1.0" encoding="GBK"?>' if encoding == "gbk" else ""
    assert check((declaration + voc_xml([(" 猫 ", *CAT[1:])])).encode(encoding)) == ([("猫", CAT_BOX)], [])


@pytest.mark.parametrize(("encoding", "name"), [("gbk", "猫"), ("cp1251", "кот")])
def test_an_undeclared_encoding_is_never_guessed_but_can_be_stated(check, encoding, name):
    xml = voc_xml([(name, *CAT[1:]), ("собака", 1, 1, 100, 80)])
    assert check(xml.encode(encoding)) == (None, ["bad_xml"])
    for data in (xml.encode(encoding), b'<?xml version="1.0" encoding="utf8"?>' + xml.encode(), xml.encode("utf-16")):
        assert check(data, xml_encoding=encoding)[0][0] == (name, CAT_BOX)


def test_swapped_sides_are_trusted_only_if_the_boxes_settle_it(check):
    assert check(voc_xml([("cat", 1, 1, 100, 40)], size=(80, 100))) == ([("cat", (0, 0, 1, 0.5))], ["size_mismatch"])
    assert check(voc_xml([CAT], size=(80, 100))) == (None, ["size_mismatch"])
    assert (
        check(voc_xml([CAT], size=("100.0", " 80 "))) == check(voc_xml([CAT], size=("", ""))) == check(voc_xml([CAT]))
    )


def test_what_is_past_a_limit_is_refused_unread(check, tmp_path):
    laughs = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(30))
    assert check(f'<!DOCTYPE annotation [<!ENTITY e0 "x">{laughs}]>' + voc_xml([("&e30;", *CAT[1:])]))[1] == ["bad_xml"]
    assert check("<annotation>" + "<a>" * 5000 + "</a>" * 5000 + "</annotation>")[1] == ["bad_xml"]
    assert check(voc_xml([CAT]) + " " * (16 << 20))[1] == ["bad_xml"]
    (tmp_path / "a.jpg").write_bytes(b"P5 13000 13000 255 ")
    with pytest.raises(UnusableError, match="limit of 150 megapixels"):
        check_image((tmp_path / "a.jpg").read_bytes())
    os.truncate(tmp_path / "a.jpg", 513 << 20)
    assert check(voc_xml([CAT]))[1] == ["bad_image"]


def test_entities_are_refused(check, tmp_path):
    (tmp_path / "secret").write_text("cat")
    outside = f'<!DOCTYPE annotation [<!ENTITY x SYSTEM "{tmp_path / "secret"}">]>'
    assert check(outside + voc_xml([("&x;", *CAT[1:])])) == (None, ["bad_xml"])
    assert check('<!DOCTYPE annotation [<!ENTITY x "cat">]>' + voc_xml([("&x;", *CAT[1:])])) == (None, ["bad_xml"])


def test_damaged_xml_gives_sound_boxes_or_problems(check):
    draw = random.Random(0)
    for _ in range(400):
        xml = bytearray(voc_xml([CAT, ("dog", 1, 2, 90, 70)]).encode())
        start = draw.randrange(len(xml))
        xml[start : start + draw.randrange(3)] = draw.choice([b"", b"9", b"-", b"<", b"e9", b"\xff", b"<a/>", b"."])
        boxes, problems = check(bytes(xml))
        assert boxes or problems
        assert all(0 <= x1 < x2 <= 1 and 0 <= y1 < y2 <= 1 for _, (x1, y1, x2, y2) in boxes or [])


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: b"", lambda data: b"<html>"])
def test_every_image_is_decoded(check, tmp_path, damage):
    (tmp_path / "a.jpg").write_bytes(damage((tmp_path / "a.jpg").read_bytes()))
    assert check(voc_xml([CAT])) == (None, ["bad_image"])


@pytest.mark.parametrize("image_format", ["JPEG", "PNG"])
def test_whatever_passes_the_check_decodes_quietly_in_tensorflow(image_format, capfd):
    draw, sound, outcomes = random.Random(0), io.BytesIO(), set()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8)).save(sound, image_format)
    for _ in range(300):
        data = bytearray(sound.getvalue())
        start = len(data) - draw.randrange(draw.choice([40, len(data) // 2]))
        data[start : start + draw.randrange(30)] = draw.randbytes(draw.randrange(30))
        try:
            facts = check_image(bytes(data))
        except UnusableError:
            outcomes.add("skipped")
            continue
        outcomes.add("copied" if facts.copy_as else "repaired")
        assert tf.io.decode_jpeg(bytes(data) if facts.copy_as else reencode(bytes(data), (50, 40))[0], 3).shape == (
            40,
            50,
            3,
        )
    assert outcomes == {"skipped", "copied", "repaired"}
    assert capfd.readouterr().err == ""


def marked_image():
    pixels = np.full((80, 100, 3), 40, np.uint8)
    pixels[20:60, 10:50] = 200
    return Image.fromarray(pixels)


def stored_pixels(tmp_path, data, xml, **settings):
    """What TensorFlow sees in the record, the mean inside its box, and what detection sees in the file."""
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a.jpg").write_bytes(data)
    (tmp_path / "data/a.xml").write_text(xml)
    (record,) = open_records(make_records(tmp_path / "data", tmp_path / "out", workers=1, **settings)).split("train")
    pixels = tf.io.decode_jpeg(record.encoded, 3).numpy()
    assert pixels.shape == (*record.size_wh[::-1], 3)
    assert np.abs(pixels.astype(int) - decode_pixels(data)).mean() < 3
    x1, y1, x2, y2 = np.round(record.boxes[0] * (record.size_wh * 2)).astype(int)
    assert pixels[y1:y2, x1:x2].mean() == pytest.approx(200, abs=4)
    return pixels


@pytest.mark.parametrize(
    "kind", ["JPEG L", "JPEG CMYK", "PNG RGBA", "PNG P", "PNG I;16", "BMP P", "WEBP RGB", "TIFF RGB", "GIF L"]
)
def test_any_format_named_jpg_gives_its_pixels(tmp_path, kind):
    image_format, mode = kind.split()
    image, data = marked_image(), io.BytesIO()
    if mode == "I;16":
        image = Image.fromarray(np.asarray(image.convert("L")).astype(np.uint16) * 257)
    (image.quantize() if mode == "P" else image.convert(mode)).save(data, image_format)
    assert stored_pixels(tmp_path, data.getvalue(), voc_xml([CAT])).shape == (80, 100, 3)


@pytest.mark.parametrize(("orientation", "size"), [(2, (100, 80)), (3, (100, 80)), (4, (100, 80)), (6, None)])
@pytest.mark.parametrize("frame", ["upright", "stored"])
def test_where_the_labels_cannot_tell_the_frame_a_switch_does(tmp_path, orientation, size, frame):
    exif, data = Image.Exif(), io.BytesIO()
    exif[274] = orientation
    image = marked_image()
    image.paste((40, 40, 40), (0, 45, 100, 80))
    image.save(data, "JPEG", exif=exif, quality=95)
    shown = image if frame == "stored" else Image.fromarray(decode_pixels(data.getvalue()))
    x1, y1, x2, y2 = shown.convert("L").point(lambda value: value > 120).getbbox()
    stored_pixels(tmp_path, data.getvalue(), voc_xml([("cat", x1 + 1, y1 + 1, x2, y2)], size), exif_frame=frame)
    (problem,) = read_json(tmp_path / "out/summary.json")["problems"]
    assert (problem["kind"], "--exif_frame" in problem["message"]) == ("exif_turn", True)


@pytest.mark.parametrize("tag", [0, 999, b"Exif\0\0damaged"])
def test_invalid_exif_and_trailing_bytes_go_and_the_rest_is_copied(tmp_path, tag):
    exif, data = Image.Exif(), io.BytesIO()
    exif[274] = tag
    marked_image().save(data, "JPEG", exif=tag if isinstance(tag, bytes) else exif)
    stored_pixels(tmp_path, data.getvalue() + b"trailer", voc_xml([CAT]))
    marked_image().save(plain := io.BytesIO(), "JPEG")
    assert next(iter(open_records(tmp_path / "out").split("train"))).encoded == plain.getvalue()


@pytest.mark.parametrize(("image_format", "orientation"), [("JPEG", 1), ("JPEG", 6), ("PNG", 1)])
def test_large_photos_can_be_stored_smaller(tmp_path, image_format, orientation):
    exif, data = Image.Exif(), tmp_path / "data"
    exif[274] = orientation
    write_sample(data, "small", size=(200, 80))
    marked_image().resize((2001, 1603), Image.Resampling.NEAREST).save(data / "a.jpg", image_format, exif=exif)
    (data / "a.xml").write_text(voc_xml([("cat", 201, 401, 1000, 1202)], (2001, 1603)))
    split = open_records(make_records(data, tmp_path / "out", max_side=200, val_share=0)).split("train")
    large, small = sorted(split, key=lambda record: record.filename)
    assert small.encoded == (data / "small.jpg").read_bytes()
    pixels = Image.open(io.BytesIO(large.encoded)).convert("L")
    assert pixels.size == large.size_wh == ((160, 200) if orientation == 6 else (200, 160))
    np.testing.assert_allclose(
        pixels.point(lambda value: value > 120).getbbox(), large.boxes[0] * (pixels.size * 2), atol=0.6
    )


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("drawn_upright", [False, True])
def test_exif_turns_keep_boxes_on_their_objects(tmp_path, orientation, drawn_upright):
    exif, data = Image.Exif(), io.BytesIO()
    exif[274] = orientation
    marked_image().save(data, "JPEG", exif=exif)
    xml = voc_xml([CAT])
    if drawn_upright:
        x1, y1, x2, y2 = (
            Image.fromarray(decode_pixels(data.getvalue())).convert("L").point(lambda value: value > 120).getbbox()
        )
        xml = voc_xml([("cat", x1 + 1, y1 + 1, x2, y2)], size=(80, 100))
    assert stored_pixels(tmp_path, data.getvalue(), xml).shape == (100, 80, 3)


def test_with_no_size_the_frame_that_holds_the_boxes_is_taken(tmp_path):
    exif, data = Image.Exif(), io.BytesIO()
    exif[274] = 8
    marked_image().transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(data, "JPEG", exif=exif)
    stored_pixels(tmp_path, data.getvalue(), voc_xml([("cat", 51, 21, 90, 60)], size=None))
    assert read_json(tmp_path / "out/summary.json")["problems"] == []


@pytest.mark.parametrize("factors", [0x14, 0x31, 0x42, 0x13])
def test_a_rare_chroma_layout_is_no_damage(factors):
    output = io.BytesIO()
    Image.new("RGB", (8, 8), "grey").save(output, "JPEG", subsampling=0)
    data = bytearray(output.getvalue())
    data[data.index(b"\xff\xc0") + 11] = factors  # The luma's sampling factors.
    facts = check_image(bytes(data))
    assert (facts.size_wh, facts.copy_as, facts.damage) == ((8, 8), None, None)
