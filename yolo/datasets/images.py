"""Finding and decoding pictures, the same way for records and for detection."""

import io
import os
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import simplejpeg
from PIL import ExifTags, Image

from yolo.datasets.problems import UnusableError, read_limited

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".ppm", ".pgm")
MAX_PIXELS = 150_000_000
MAX_FILE_BYTES = 512 << 20
THUMBNAIL_SIDE = 32
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Thumbnail(NamedTuple):
    pixels: np.ndarray  # Grey uint8 [h, w], of at least THUMBNAIL_SIDE a side if the picture is.
    extent_wh: tuple[float, float]  # Of the picture among them: the last row and column may lie partly outside it.


class ImageFacts(NamedTuple):
    size_wh: tuple[int, int]  # As stored, before any EXIF turn.
    orientation: int  # The EXIF tag; 1 when it is absent or invalid.
    copy_as: str | None  # "jpeg" or "png" if TensorFlow can use the bytes as they are.
    damage: str | None  # What is wrong with a file that can still be decoded.
    thumbnail: Thumbnail | None


def walk_files(folder: Path, skip_folders: Collection[str] = ()) -> Iterator[Path]:
    """The files under a folder, in a fixed order. Links are followed, each folder once; hidden names are not."""
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in skip_folders)
        base = Path(parent)
        yield from (base / name for name in sorted(names) if not name.startswith("."))


def read_image_bytes(path: Path) -> bytes:
    return read_limited(path, MAX_FILE_BYTES, "bad_image")


@contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise UnusableError("bad_image", f"larger than the limit of {MAX_PIXELS // 10**6} megapixels") from None
    except Image.UnidentifiedImageError:
        raise UnusableError("bad_image", "not a picture in a supported format") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise UnusableError("bad_image", f"damaged ({error})") from None


def _orientation(image: Image.Image) -> int:
    try:
        tag = image.getexif().get(ExifTags.Base.Orientation)
    except SyntaxError, ValueError:  # A damaged EXIF block does not spoil the pixels.
        return 1
    return int(tag) if tag in _UPRIGHT else 1


def check_image(data: bytes, with_thumbnail: bool = False) -> ImageFacts:
    """Decodes the whole picture to prove that it is sound."""
    # Pillow forgives damage that would end a training run, so the formats that are copied get stricter checks.
    jpeg, damage = None, None
    try:
        jpeg = _check_jpeg(data)
    except ValueError as error:
        damage = str(error)
    if jpeg and b"Exif\0" not in data and b"Orientation" not in data:
        return jpeg  # It has no turn, so Pillow need not open it.
    with warnings.catch_warnings(action="ignore"), _opened(data) as image:
        if jpeg:
            facts = jpeg
        else:
            copy_as = None
            if image.format == "PNG" and not image.mode.startswith("I"):
                try:
                    Image.open(io.BytesIO(data), formats=["PNG"]).verify()
                    copy_as = "png" if b"IEND\xaeB`\x82" in data else None
                except (ValueError, SyntaxError, OSError) as error:
                    damage = str(error)
            image.load()
            facts = ImageFacts(image.size, 1, copy_as, damage, _thumbnail(image) if with_thumbnail else None)
        orientation = _orientation(image)
        return facts if orientation == 1 else facts._replace(orientation=orientation, copy_as=None)


def _check_jpeg(data: bytes) -> ImageFacts | None:
    """The facts, as if it were upright, of a JPEG that TensorFlow can use as it is. Damage raises a ValueError."""
    if not data.startswith(b"\xff\xd8"):
        return None
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
    except (KeyError, ValueError) as error:
        if isinstance(error, KeyError) or "subsampling" in str(error):
            return None  # A rare but lawful chroma layout, which this decoder has no name for.
        raise
    if colours in ("CMYK", "YCCK") or width * height > MAX_PIXELS:
        return None
    # At an eighth of the size libjpeg still reads every coefficient, in a third of the time.
    grey = simplejpeg.decode_jpeg(data, "GRAY", min_height=THUMBNAIL_SIDE, min_width=THUMBNAIL_SIDE, strict=True)[
        :, :, 0
    ]
    scale = min(8 * grey.shape[1] // width, 8 * grey.shape[0] // height) / 8
    return ImageFacts((width, height), 1, "jpeg", None, Thumbnail(grey, (width * scale, height * scale)))


def _thumbnail(image: Image.Image) -> Thumbnail:
    factor = max(1, min(image.size) // THUMBNAIL_SIDE)
    return Thumbnail(
        np.asarray(_to_rgb(image).convert("L").reduce(factor)), (image.width / factor, image.height / factor)
    )


def read_header(data: bytes) -> tuple[str | None, tuple[int, int]]:
    """The format and the stored size, without decoding."""
    with warnings.catch_warnings(action="ignore"), _opened(data) as image:
        return image.format, image.size


def _to_rgb(image: Image.Image) -> Image.Image:
    """Three 8-bit channels. Alpha is dropped, as TensorFlow drops it."""
    if image.mode.startswith("I"):  # Pillow's own conversion would clip 16-bit grey to white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode == "P":
        image = image.convert("RGBA")
    return image if image.mode == "RGB" else image.convert("RGB")


def upright_rgb(image: Image.Image) -> Image.Image:
    """Three 8-bit channels, turned as the EXIF tag says."""
    image.load()  # TIFF pictures turn themselves, and lose their tag, as they load.
    orientation = _orientation(image)
    return _to_rgb(image).transpose(_UPRIGHT[orientation]) if orientation != 1 else _to_rgb(image)


def decode_pixels(data: bytes, upright: bool = True) -> np.ndarray:
    """uint8 RGB [H, W, 3]. The boxes of records go with the pixels as TensorFlow sees them: not upright."""
    with _opened(data) as image:
        if image.format == "JPEG" and image.mode == "RGB" and not (upright and _orientation(image) != 1):
            with suppress(KeyError, ValueError):  # This makes no copy, but Pillow forgives more.
                return simplejpeg.decode_jpeg(data)
        return np.asarray(upright_rgb(image) if upright else _to_rgb(image))


def decode_resized(data: bytes, size_wh: tuple[int, int]) -> Image.Image:
    """The upright picture at this size. A JPEG is decoded no larger than it has to be."""
    with warnings.catch_warnings(action="ignore"), _opened(data) as image:
        if image.format not in ("JPEG", "MPO"):
            return upright_rgb(image).resize(size_wh)
        orientation = _orientation(image)
        stored_wh = size_wh[::-1] if orientation >= 5 else size_wh
        draft = image.draft(None, stored_wh)
        resized = _to_rgb(image).resize(stored_wh, box=draft and draft[1])
        return resized.transpose(_UPRIGHT[orientation]) if orientation != 1 else resized


def reencode(data: bytes, size_wh: tuple[int, int]) -> tuple[bytes, str]:
    """The upright picture at this size, and its format: JPEG where the source was lossy, otherwise PNG."""
    image, output = decode_resized(data, size_wh), io.BytesIO()
    image.info.clear()
    if data.startswith((b"\xff\xd8", b"RIFF")):
        image.save(output, "JPEG", quality=95, subsampling=0)
        return output.getvalue(), "jpeg"
    image.save(output, "PNG", compress_level=3)
    return output.getvalue(), "png"
