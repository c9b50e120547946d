"""Finding and decoding pictures, the same way for records and for detection."""

import io
import os
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import simplejpeg
from PIL import ExifTags, Image

from yolo.datasets.problems import UnusableError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".ppm", ".pgm")
MAX_PIXELS = 150_000_000
MAX_FILE_BYTES = 512 << 20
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


class ImageFacts(NamedTuple):
    size_wh: tuple[int, int]  # As stored, before any EXIF turn.
    orientation: int  # The EXIF tag; 1 when it is absent or invalid.
    copy_as: str | None  # "jpeg" or "png" if TensorFlow can use the bytes as they are.
    damage: str | None  # What is wrong with a file that can still be decoded.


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
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UnusableError("bad_image", f"larger than the limit of {MAX_FILE_BYTES >> 20} MB")
        return path.read_bytes()
    except OSError as error:
        raise UnusableError("bad_image", f"cannot be read ({error.strerror})") from None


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
    except (SyntaxError, ValueError):  # A damaged EXIF block does not spoil the pixels.
        return 1
    return int(tag) if tag in _UPRIGHT else 1


def check_image(data: bytes) -> ImageFacts:
    """Decodes the whole picture to prove that it is sound."""
    with warnings.catch_warnings(action="ignore"), _opened(data) as image:
        copy_as, damage = None, None
        try:
            copy_as = _strict_check(data, image)
        except (ValueError, SyntaxError, OSError) as error:
            damage = str(error)
        if copy_as != "jpeg":
            image.load()
        orientation = _orientation(image)
        return ImageFacts(image.size, orientation, copy_as if orientation == 1 else None, damage)


def _strict_check(data: bytes, image: Image.Image) -> str | None:
    """The format under which TensorFlow can use the bytes. Pillow forgives damage that would end a training run."""
    if image.format in ("JPEG", "MPO") and image.mode in ("RGB", "L"):
        # At an eighth of the size libjpeg still reads every coefficient, in a third of the time.
        simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1, strict=True)
        return "jpeg"
    if image.format == "PNG" and not image.mode.startswith("I"):
        Image.open(io.BytesIO(data), formats=["PNG"]).verify()
        return "png" if b"IEND\xaeB`\x82" in data else None
    return None


def upright_rgb(image: Image.Image) -> Image.Image:
    """Three 8-bit channels, turned as the EXIF tag says. Alpha is dropped, as TensorFlow drops it."""
    image.load()  # TIFF pictures turn themselves, and lose their tag, as they load.
    orientation = _orientation(image)
    if image.mode.startswith("I"):  # Pillow's own conversion would clip 16-bit grey to white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode == "P":
        image = image.convert("RGBA")
    if image.mode != "RGB":
        image = image.convert("RGB")
    return image.transpose(_UPRIGHT[orientation]) if orientation != 1 else image


def decode_image(data: bytes) -> Image.Image:
    with _opened(data) as image:
        return upright_rgb(image)


def reencode(data: bytes) -> tuple[bytes, str]:
    """The upright picture and its format: JPEG where the source was lossy, otherwise PNG."""
    image, output = decode_image(data), io.BytesIO()
    image.info.clear()
    if data.startswith((b"\xff\xd8", b"RIFF")):
        image.save(output, "JPEG", quality=95, subsampling=0)
        return output.getvalue(), "jpeg"
    image.save(output, "PNG", compress_level=3)
    return output.getvalue(), "png"
