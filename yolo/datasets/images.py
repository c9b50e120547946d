"""Decoding images, the same way for records and for detection."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import simplejpeg
from PIL import ExifTags, Image

from yolo.datasets.levels import has_transparency, is_deep, to_rgb
from yolo.datasets.problems import UnusableError, read_limited
from yolo.support.extras import has_extra, install_command

MAX_PIXELS = 150_000_000
MAX_SIDE = 100_000
MAX_FILE_BYTES = 512 << 20
THUMBNAIL_SIDE = 32
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM", "AVIF", "JPEG2000")
_HEIC_BRANDS = (b"ftypheic", b"ftypheix", b"ftyphevc", b"ftypmif1", b"ftypmsf1")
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
    pixels: np.ndarray  # Grey uint8 [h, w], of at least THUMBNAIL_SIDE a side if the image is.
    extent_wh: tuple[float, float]  # Of the image among them: the last row and column may lie partly outside it.


class ImageFacts(NamedTuple):
    size_wh: tuple[int, int]  # As stored, before any EXIF turn.
    orientation: int  # The EXIF tag; 1 when it is absent or invalid.
    copy_as: str | None  # "jpeg" or "png" if TensorFlow can use the bytes as they are.
    damage: str | None  # What is wrong with a file that can still be decoded.
    thumbnail: Thumbnail | None


def read_image_bytes(path: Path) -> bytes:
    return read_limited(path, MAX_FILE_BYTES, "bad_image")


@contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
    # Our own limit applies. A filter that lasts is used because catch_warnings does not work across threads.
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
    formats, is_heic = list(_FORMATS), data[4:12] in _HEIC_BRANDS
    if is_heic and has_extra("heic"):
        import pi_heif

        pi_heif.register_heif_opener()
        formats.append("HEIF")
    try:
        with Image.open(io.BytesIO(data), formats=formats) as image:
            if image.width * image.height > MAX_PIXELS or max(image.size) > MAX_SIDE:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        limits = f"{MAX_PIXELS // 10**6} megapixels, or of {MAX_SIDE:,} pixels a side"
        raise UnusableError("bad_image", f"larger than the limit of {limits}") from None
    except MemoryError:
        raise UnusableError("bad_image", "too large for the memory that is free") from None
    except Image.UnidentifiedImageError:
        if is_heic and not has_extra("heic"):
            raise UnusableError("bad_image", f"HEIC needs yolotf[heic] ({install_command('heic')})") from None
        raise UnusableError("bad_image", "not an image in a supported format") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise UnusableError("bad_image", f"damaged ({error})") from None


def _orientation(image: Image.Image) -> int:
    try:
        tag = image.getexif().get(ExifTags.Base.Orientation)
    except SyntaxError, ValueError:  # A damaged EXIF block does not spoil the pixels.
        return 1
    return int(tag) if tag in _UPRIGHT else 1


def check_image(data: bytes, with_thumbnail: bool = False) -> ImageFacts:
    """Decodes the whole image to prove that it is intact."""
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
            if image.format == "PNG" and not is_deep(image):
                try:
                    Image.open(io.BytesIO(data), formats=["PNG"]).verify()
                    copy_as = "png" if b"IEND\xaeB`\x82" in data else None
                except (ValueError, SyntaxError, OSError) as error:
                    damage = str(error)
            thumbnail = _thumbnail(to_rgb(image, data)) if with_thumbnail else None
            image.load()
            facts = ImageFacts(image.size, 1, None if has_transparency(image) else copy_as, damage, thumbnail)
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
    return Thumbnail(np.asarray(image.convert("L").reduce(factor)), (image.width / factor, image.height / factor))


def read_header(data: bytes) -> tuple[str | None, tuple[int, int]]:
    """The format and the stored size, without decoding."""
    with warnings.catch_warnings(action="ignore"), _opened(data) as image:
        return image.format, image.size


def upright_rgb(image: Image.Image, data: bytes | None = None) -> Image.Image:
    """As `to_rgb`, and turned as the EXIF tag says."""
    rgb = to_rgb(image, data)
    image.load()  # TIFF images turn themselves, and lose their tag, as they load.
    orientation = _orientation(image)
    return rgb.transpose(_UPRIGHT[orientation]) if orientation != 1 else rgb


def decode_pixels(data: bytes, upright: bool = True) -> np.ndarray:
    """uint8 RGB [H, W, 3]. The boxes of records go with the pixels as TensorFlow sees them: not upright."""
    with _opened(data) as image:
        if image.format == "JPEG" and image.mode == "RGB" and not (upright and _orientation(image) != 1):
            with suppress(KeyError, ValueError):  # This makes no copy, but Pillow forgives more.
                return simplejpeg.decode_jpeg(data)
        return np.asarray(upright_rgb(image, data) if upright else to_rgb(image, data))


def decode_resized(data: bytes, size_wh: tuple[int, int]) -> Image.Image:
    """The upright image at this size. A JPEG is decoded no larger than it has to be."""
    with warnings.catch_warnings(action="ignore"), _opened(data) as image:
        if image.format not in ("JPEG", "MPO"):
            return _without_info(upright_rgb(image, data).resize(size_wh))
        orientation = _orientation(image)
        stored_wh = size_wh[::-1] if orientation >= 5 else size_wh
        draft = image.draft(None, stored_wh)
        resized = _without_info(to_rgb(image).resize(stored_wh, box=draft and draft[1]))
        return resized.transpose(_UPRIGHT[orientation]) if orientation != 1 else resized


def _without_info(image: Image.Image) -> Image.Image:
    """Pillow would write the source's comment and profile into any copy."""
    image.info.clear()
    return image


def reencode(data: bytes, size_wh: tuple[int, int]) -> tuple[bytes, str]:
    """The upright image at this size, and its format: JPEG where the source was lossy, otherwise PNG."""
    image, output = decode_resized(data, size_wh), io.BytesIO()
    if data.startswith((b"\xff\xd8", b"RIFF")) or data[4:8] == b"ftyp":
        image.save(output, "JPEG", quality=95, subsampling=0)
        return output.getvalue(), "jpeg"
    image.save(output, "PNG", compress_level=3)
    return output.getvalue(), "png"
