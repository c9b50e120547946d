"""Deep, transparent and tagged images keep what they show, and lose what they tell about their maker."""

import base64
import io
import re
import struct
import warnings
import zlib

import cv2
import numpy as np
import pytest
import tensorflow as tf
from PIL import ExifTags, Image, PngImagePlugin

from tests.helpers import make_records, problems_of, voc_xml, write_sample
from yolo.datasets.images import decode_pixels
from yolo.datasets.problems import UnusableError
from yolo.datasets.records import open_records
from yolo.pipeline.decoding import decode_png
from yolo.support import extras


def scene(ground, thing, dtype, noise=0):
    values = np.full((80, 100), float(ground))
    values[20:60, 10:50] = thing
    return (values + noise * np.random.default_rng(0).random(values.shape)).astype(dtype)


def encoded(pixels, image_format, **options):
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(
        file := io.BytesIO(), image_format, **options
    )
    return file.getvalue()


def stored(tmp_path, data):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a.png").write_bytes(data)
    (tmp_path / "data/a.xml").write_text(voc_xml([("cat", 11, 21, 50, 60)]))
    (record,) = open_records(make_records(tmp_path / "data", tmp_path / "out", workers=1)).split("train")
    return record.encoded


def with_faulty_pixels(values, *faults):
    values[0, 70 : 70 + 2 * len(faults) : 2] = faults
    return values


def ink(colour, mode="RGBA"):
    image = Image.new("RGBA", (100, 80), (*[colour] * 3, 0))
    image.paste((*[colour] * 3, 255), (10, 20, 50, 60))
    return image.convert(mode)


def colour_12_bit(suffix):
    return cv2.imencode(suffix, np.dstack([scene(200, 1500, np.uint16, 30)] * 3))[1].tobytes()


IMAGES = {
    "12 bits": encoded(scene(300, 3900, np.uint16, 50), "PNG"),
    "14 bits": encoded(scene(7200, 7500, np.uint16, 20), "TIFF"),
    "14 bits, hot and dead pixels": encoded(with_faulty_pixels(scene(7200, 7500, np.uint16, 20), 0, 65535), "PNG"),
    "8 bits in 16": encoded(scene(20, 200, np.uint16), "PNG"),
    "16 bits": encoded(scene(9000, 60000, np.uint16, 900), "PNG"),
    "32 bits": encoded(scene(-40, 100_000, np.int32), "TIFF"),
    "degrees": encoded(with_faulty_pixels(scene(21, 36, np.float32, 1), np.nan, np.inf, -9999), "TIFF"),
    "fractions": encoded(scene(0.1, 0.9, np.float32), "TIFF"),
    "12-bit colour PNG": colour_12_bit(".png"),
    "12-bit colour TIFF": colour_12_bit(".tiff"),
    "black ink": encoded(ink(0), "PNG"),
    "white ink": encoded(ink(255), "PNG"),
    "grey and alpha": encoded(ink(0, "LA"), "PNG"),
    "palette": encoded(ink(0).quantize(), "PNG"),
    "WebP": encoded(ink(0), "WEBP", lossless=True),
    "unused alpha": encoded(np.dstack([*[scene(20, 200, np.uint8)] * 3, np.zeros((80, 100), np.uint8)]), "PNG"),
    "AVIF": encoded(scene(20, 200, np.uint8), "AVIF"),
}


@pytest.mark.parametrize("name", IMAGES)
def test_the_object_shows_alike_in_training_and_detection(tmp_path, name):
    trained = tf.io.decode_image(stored(tmp_path, IMAGES[name]), 3).numpy().astype(int)
    assert abs(trained[40, 30, 0] - trained[70, 80, 0]) > 100
    assert np.abs(trained - decode_pixels(IMAGES[name])).mean() < 1
    if IMAGES[name].startswith(b"\x89PNG"):  # Other tools' records and a SavedModel get the file as it is.
        assert np.abs(decode_png(IMAGES[name]).numpy() - trained).max() <= 1


def test_heic_is_read_or_named(shared, monkeypatch):
    data = (shared / "cases/detect_avif_heic/photos/c.HEIC").read_bytes()
    assert decode_pixels(data).shape == (48, 64, 3)
    monkeypatch.setattr(extras, "find_spec", lambda _: None)
    with pytest.raises(UnusableError, match=r"HEIC needs yolotf\[heic\]"):
        decode_pixels(data)


@pytest.mark.parametrize("kind", ["JPEG", "progressive", "MPO", "PNG"])
def test_records_keep_the_pixels_and_no_metadata(tmp_path, kind):
    image, exif = Image.fromarray(np.random.default_rng(0).integers(0, 256, (80, 100, 3), np.uint8)), Image.Exif()
    exif[ExifTags.Base.Artist] = "secret"
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSMapDatum] = "secret"
    (text := PngImagePlugin.PngInfo()).add_text("Author", "secret")
    options = {
        "JPEG": {"restart_marker_rows": 1},
        "progressive": {"progressive": True},
        "MPO": {"save_all": True, "append_images": [image]},
        "PNG": {"pnginfo": text},
    }[kind]
    image_format = "JPEG" if kind == "progressive" else kind
    data = encoded(image, image_format, exif=exif, comment="secret", xmp=b"secret", **options) + b"secret"
    kept = stored(tmp_path, data)
    assert b"secret" not in kept and not Image.open(io.BytesIO(kept)).getexif()
    (preview,) = re.findall('base64,([^"]+)', (tmp_path / "out/report.html").read_text())
    assert b"secret" not in base64.b64decode(preview)
    np.testing.assert_array_equal(tf.io.decode_image(kept, 3), tf.io.decode_image(data, 3))


def test_an_image_that_declares_an_absurd_side_is_named_and_the_rest_go_on(tmp_path):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    write_sample(tmp_path / "data", "good")
    write_sample(tmp_path / "data", "long", suffix=".png")
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 140_000_000, 1, 8, 2, 0, 0, 0))
    png = b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(9))) + chunk(b"IEND", b"")
    (tmp_path / "data/long.png").write_bytes(png)
    (problem,) = problems_of(make_records(tmp_path / "data", tmp_path / "out"))["bad_image"]
    assert "long.png: larger than the limit" in problem


def test_a_100_megapixel_photo_gets_no_warning():
    data = encoded(Image.new("1", (12_000, 8400)), "PNG")
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert decode_pixels(data).shape == (8400, 12_000, 3)
    assert caught == []
