"""From any depth, with or without transparency, to 8-bit RGB that keeps what the image shows."""

import io
import re

import numpy as np
from PIL import Image

BACKDROP_GREY = 128  # Behind transparent pixels. Both black ink and white ink show on it.
FULL_RANGE = 1 << 15  # A 16-bit image whose values span this much is a photo, and keeps its top byte.
NO_DATA = -9999  # Survey and GIS files mark a missing value with this or less.
_DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")


def _raw_modes(image: Image.Image) -> list[str]:
    """How its pixels lie in the file. Pillow forgets that once it has loaded them."""
    return [str(tile.args[0] if isinstance(tile.args, tuple) else tile.args) for tile in getattr(image, "tile", ())]


def is_deep(image: Image.Image) -> bool:
    """Whether an image that has not been loaded yet has over 8 bits in a channel."""
    return image.mode.startswith(("I", "F")) or any(";16" in mode for mode in _raw_modes(image))


def has_transparency(image: Image.Image) -> bool:
    return image.has_transparency_data and image.convert("RGBA").getchannel("A").getextrema() != (255, 255)


def to_rgb(image: Image.Image, data: bytes | None = None) -> Image.Image:
    """`data` is the file of an image that has not been loaded yet. Pillow alone drops the low byte of 16-bit colour."""
    if image.mode.startswith(("I", "F")):
        return Image.fromarray(_to_8_bits(np.asarray(image))).convert("RGB")
    if data and (modes := _raw_modes(image)) and all(map(_DEEP_COLOUR.fullmatch, modes)):
        values = np.asarray(image)[..., :3].astype(np.uint16) << 8 | _low_bytes(data)[..., :3]
        return Image.fromarray(_to_8_bits(values))
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if image.getchannel("A").getbbox():  # An alpha of 0 everywhere is only an unused channel.
            image = Image.alpha_composite(Image.new("RGBA", image.size, (*[BACKDROP_GREY] * 3, 255)), image)
    return image if image.mode == "RGB" else image.convert("RGB")


def _low_bytes(data: bytes) -> np.ndarray:
    """Decodes the file again as if its byte order were the other, so that Pillow keeps the other byte."""

    def swapped(mode: str) -> str:
        return mode[:-1] + ("L" if mode.endswith("B") else "B")

    with Image.open(io.BytesIO(data)) as image:
        image.tile = [
            tile._replace(args=(swapped(mode), *tile.args[1:]) if isinstance(tile.args, tuple) else swapped(mode))
            for tile, mode in zip(image.tile, _raw_modes(image), strict=True)
        ]
        return np.asarray(image)


def _to_8_bits(values: np.ndarray) -> np.ndarray:
    """Stretches [H, W] or [H, W, 3] from its darkest to its brightest, since sensors use a small part of the range."""
    is_16_bits = values.dtype.kind != "f" and 0 <= values.min() <= values.max() < 1 << 16
    levels = values.astype(np.float32)
    is_valid = np.isfinite(levels) & (levels > NO_DATA)
    if not is_valid.all():
        levels[~is_valid] = levels[is_valid].min() if is_valid.any() else 0
    low, high = _extremes(levels)
    if is_16_bits and high - low >= FULL_RANGE:
        return (values >> 8).astype(np.uint8)
    return np.rint(((levels.clip(low, high) - low) / ((high - low) or 1)) * 255).astype(np.uint8)


def _extremes(levels: np.ndarray) -> tuple[float, float]:
    """The lowest and highest level that a whole 2x2 block reaches, so that dead and hot pixels do not count."""
    if min(levels.shape[:2]) > 1:
        darker, brighter = np.minimum(levels[1:], levels[:-1]), np.maximum(levels[1:], levels[:-1])
        low, high = np.maximum(brighter[:, 1:], brighter[:, :-1]).min(), np.minimum(darker[:, 1:], darker[:, :-1]).max()
        if high > low:
            return float(low), float(high)
    return float(levels.min()), float(levels.max())
