"""Boxes and labels drawn on a picture."""

import colorsys
import functools

from PIL import Image, ImageDraw, ImageFont

from yolo.inference.detections import Detections

_GOLDEN_TURN = 0.618034  # Successive hues this far apart stay distinct.


def _colour(label: int) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb((0.3 + label * _GOLDEN_TURN) % 1, 0.65, 1.0))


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
    """Draws on an RGB image in place. Labels go over boxes, and better ones over worse."""
    canvas = ImageDraw.Draw(image)
    font_size = max(11, max(image.size) // 50)
    font, line_width = _font(font_size), max(2, font_size // 6)
    rows = list(
        zip(detections.boxes.tolist(), detections.labels.tolist(), detections.names, detections.scores, strict=True)
    )
    for box, label, _, _ in reversed(rows):
        canvas.rectangle(box, outline=_colour(label), width=line_width)
    for box, label, name, score in reversed(rows):
        text = f"{name} {score:.2f}"
        width, height = canvas.textlength(text, font) + 2 * line_width, font_size * 1.25
        x, y = max(0, min(box[0], image.width - width)), max(0, box[1] - height)
        canvas.rectangle((x, y, x + width, y + height), fill=_colour(label))
        canvas.text((x + line_width, y + height / 2), text, fill="black", font=font, anchor="lm")
