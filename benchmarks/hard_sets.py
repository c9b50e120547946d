"""Drawn data sets, each hard in one way: tiny objects, twenty classes, and classes that differ in fine detail."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from yolo.datasets.synthetic import SHAPES, Sprite, bright_colour, draw_voc_folder, polygon

SPLIT_SIZES = {"train": 150, "val": 200}
PATTERNS = {  # Where a shape is dark, by position from -1 to 1.
    "plain": lambda x, y: np.zeros_like(x, bool),
    "striped": lambda x, y: np.sin(4 * np.pi * x) > 0,
    "checked": lambda x, y: np.sin(3 * np.pi * x) * np.sin(3 * np.pi * y) > 0,
    "holed": lambda x, y: np.hypot(x, y) < 0.3,
}
PIP_PAIRS = [(1, 1), (1, -1), (1, 0)]  # Each with the pip opposite.


def _patterned(shape: Sprite, pattern: str) -> Sprite:
    def draw(random: np.random.Generator, side: int) -> Image.Image:
        pixels = np.array(shape(random, side))
        pixels[PATTERNS[pattern](*np.meshgrid(*[np.linspace(-1, 1, side)] * 2)), :3] //= 3
        return Image.fromarray(pixels)

    return draw


def _die(pips: int) -> Sprite:
    def draw(random: np.random.Generator, side: int) -> Image.Image:
        image = Image.new("RGBA", (side, side))
        canvas = ImageDraw.Draw(image)
        canvas.rounded_rectangle(np.multiply([0.13, 0.13, 0.87, 0.87], side).tolist(), side / 8, bright_colour(random))
        places = ([(0, 0)] if pips % 2 else []) + [
            (sign * x, sign * y) for x, y in PIP_PAIRS[: pips // 2] for sign in (1, -1)
        ]
        for place in places:
            canvas.circle((side * (0.5 + 0.2 * np.array(place))).tolist(), 0.04 * side, (20, 20, 20))
        return image.rotate(random.uniform(0, 360), Image.Resampling.BILINEAR)

    return draw


_FIVE_SHAPES = SHAPES | {"cross": polygon([1, 0.4] * 4)}
HARD_SETS: dict[str, dict[str, Any]] = {
    "tiny": {"sprites": SHAPES, "sides": (12, 22), "max_objects": 20},
    "twenty": {
        "sprites": {
            f"{look} {name}": _patterned(shape, look) for name, shape in _FIVE_SHAPES.items() for look in PATTERNS
        }
    },
    "dice": {"sprites": {str(pips): _die(pips) for pips in range(1, 7)}},
}


def draw_hard_set(name: str, folder: Path, seed: int = 0) -> Path:
    draw_voc_folder(folder, SPLIT_SIZES, seed=seed, **HARD_SETS[name])
    return folder
