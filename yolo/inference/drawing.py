"""Boxes and labels drawn on a picture."""

import functools
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from yolo.inference.detections import Detections
from yolo.pages import class_colour


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    # Pillow's own font has only Western letters, so try two that are often installed.
    for name in ("DejaVuSans.ttf", "Arial.ttf"):
        try:
            return ImageFont.truetype(name, size)
        except OSError:
            continue
    return ImageFont.load_default(size)


def draw_detections(image: Image.Image, detections: Detections) -> None:
    texts = [f"{name} {score:.2f}" for name, score in zip(detections.names, detections.scores, strict=True)]
    draw_boxes(image, detections.boxes, detections.labels.tolist(), texts)


def draw_boxes(image: Image.Image, boxes: np.ndarray, labels: Sequence[int], texts: Sequence[str]) -> None:
    """Draws boxes [K, 4], in pixels, on an RGB image in place. Texts go over boxes, and earlier ones over later."""
    canvas = ImageDraw.Draw(image)
    font_size = max(11, max(image.size) // 50)
    font, line_width = _font(font_size), max(2, font_size // 6)
    rows = list(zip(boxes.tolist(), labels, texts, strict=True))
    for box, label, _ in reversed(rows):
        canvas.rectangle(box, outline=class_colour(label), width=line_width)
    for box, label, text in reversed(rows):
        width, height = canvas.textlength(text, font) + 2 * line_width, font_size * 1.25
        x, y = max(0, min(box[0], image.width - width)), max(0, box[1] - height)
        canvas.rectangle((x, y, x + width, y + height), fill=class_colour(label))
        canvas.text((x + line_width, y + height / 2), text, fill="black", font=font, anchor="lm")
