"""Bringing an image to the network's size, and boxes back to the image's."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from yolo.runs.export_info import ModelInfo
from yolo.support.extras import has_extra


class Prepared(NamedTuple):
    """An image at the network's size."""

    pixels: np.ndarray  # uint8 [H, W, 3]
    source_wh: tuple[int, int]
    content_xywh: tuple[int, int, int, int]  # Where the image lies among the pixels. A cropped one juts out.

    def to_source_pixels(self, boxes: np.ndarray) -> np.ndarray:
        """From x1, y1, x2, y2 [K, 4] in fractions of the input. They are clipped to the image."""
        height, width, _ = self.pixels.shape
        corners, content = np.sort(boxes.reshape(-1, 2, 2), axis=1), np.array(self.content_xywh)
        shares = np.clip((corners * (width, height) - content[:2]) / content[2:], 0, 1)
        return (shares * self.source_wh).reshape(-1, 4).astype(np.float32)


def prepare(source: np.ndarray, info: ModelInfo) -> Prepared:
    (width, height), (source_height, source_width, _) = info.size_wh, source.shape
    inner_width, inner_height = width, height
    if info.resize == "letterbox":
        inner_width = max(1, min(width, source_width * height // source_height))
        inner_height = max(1, min(height, source_height * width // source_width))
    elif info.resize == "crop":
        zoom = max(width / source_width, height / source_height)
        inner_width, inner_height = round(source_width * zoom), round(source_height * zoom)
    x, y = int((width - inner_width) / 2), int((height - inner_height) / 2)
    pixels = resize(source, (inner_width, inner_height))
    if info.resize == "letterbox":
        inner, pixels = pixels, np.full((height, width, 3), info.grey, np.uint8)
        pixels[y : y + inner_height, x : x + inner_width] = inner
    elif info.resize == "crop":
        pixels = pixels[-y : height - y, -x : width - x]
    return Prepared(pixels, (source_width, source_height), (x, y, inner_width, inner_height))


def resize(source: np.ndarray, size_wh: tuple[int, int]) -> np.ndarray:
    """As blobFromImage does: bilinear, about pixel centres, with no smoothing. OpenCV is the faster, by far."""
    if has_extra("opencv"):
        import cv2

        return cv2.resize(source, size_wh)
    image = Image.fromarray(source)
    return np.asarray(image.transform(size_wh, Image.Transform.EXTENT, (0, 0, *image.size), Image.Resampling.BILINEAR))
