"""Boxes and labels drawn on an image."""

import functools
import math
import threading
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageStat

from yolo.inference import fonts
from yolo.support.pages import class_colour

MAX_NAME_LETTERS = 60
MAX_AVOIDED = 100  # A name keeps clear of this many of the best.
Corners = tuple[int, int, int, int]
_FONT_LOCK = threading.Lock()  # Also so that a missing font is reported once.


def draw_boxes(
    image: Image.Image, boxes: np.ndarray, labels: Sequence[int], names: Sequence[str], notes: Sequence[str] = ()
) -> None:
    """Draws boxes [K, 4], in pixels, on an RGB image in place. Names go over boxes, and earlier ones over later."""
    canvas, font_size = ImageDraw.Draw(image), max(12, max(image.size) // 45)
    rows = list(zip(boxes.tolist(), labels, names, notes or [""] * len(names), strict=True))
    for box, label, *_ in reversed(rows):
        canvas.rectangle(box, outline=class_colour(label), width=max(2, font_size // 6))
    tags: list[tuple[Image.Image, Corners]] = []
    for box, label, name, note in rows:
        with _FONT_LOCK:
            tag = _tag(fonts.legible_name(name[:MAX_NAME_LETTERS], label) + note, label, font_size)
        tags.append((tag, _place(box, tag, image, [place for _, place in tags[:MAX_AVOIDED]])))
    for tag, place in reversed(tags):
        image.paste(tag, place)


def _place(box: list[float], tag: Image.Image, image: Image.Image, taken: list[Corners]) -> Corners:
    """Above the box, or else the first free line inside it."""
    x, top = max(0, min(round(box[0]), image.width - tag.width)), max(0, round(box[1]) - tag.height)
    near = [other[1] for other in taken if other[0] < x + tag.width and x < other[2]]
    lines = range(top, min(round(box[3]), image.height - tag.height), tag.height // 2)
    y = next((y for y in lines[:8] if all(abs(y - other) >= tag.height for other in near)), top)
    return x, y, x + tag.width, y + tag.height


@functools.lru_cache(1024)
def _tag(text: str, label: int, font_size: int) -> Image.Image:
    """The text on its class's colour."""
    runs, margin = fonts.runs(text, font_size), max(2, font_size // 6)
    widths = [font.getlength(part) for part, font in runs]
    tag = Image.new("RGB", (math.ceil(sum(widths)) + 2 * margin, round(font_size * 1.35)), class_colour(label))
    canvas, x = ImageDraw.Draw(tag), float(margin)
    ink = "black" if ImageStat.Stat(tag.convert("L")).mean[0] > 125 else "white"
    for (part, font), width in zip(runs, widths, strict=True):
        canvas.text((x, round(font_size * 1.03)), part, fill=ink, font=font, anchor="ls")
        x += width
    return tag
