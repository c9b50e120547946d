"""The forms in which a caller may give an image."""

from pathlib import Path

import numpy as np
from PIL import Image

from yolo.datasets.images import decode_pixels, read_image_bytes, upright_rgb
from yolo.datasets.problems import UnusableError
from yolo.support.errors import YoloError
from yolo.support.files import PathArg

ImageArg = PathArg | Image.Image | np.ndarray


def to_pixels(image: ImageArg) -> np.ndarray:
    """Upright uint8 RGB [H, W, 3]."""
    if isinstance(image, Image.Image):
        return np.asarray(upright_rgb(image))
    if isinstance(image, np.ndarray):
        if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
            raise YoloError(f"an image array must be uint8 RGB [height, width, 3], not {image.dtype} {image.shape}.")
        return image
    try:
        return decode_pixels(read_image_bytes(Path(image)))
    except UnusableError as error:
        raise YoloError(f"{image}: {error}. Give an intact image.") from None
