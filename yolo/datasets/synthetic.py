"""Labelled images drawn from nothing, as a Pascal VOC folder: the demo's data."""

import colorsys
import math
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from lxml import etree
from lxml.builder import E
from PIL import Image, ImageDraw, ImageFilter

Colour = tuple[int, int, int]
Sprite = Callable[[np.random.Generator, int], Image.Image]  # Draws one RGBA object in a square of the given side.

SIZES_WH = ((320, 240), (320, 240), (360, 240), (256, 256), (240, 300))
MAX_COVERED_SHARE = 0.3  # Of either box, where two overlap.
_SMOOTHING = 2  # Objects are drawn this many times too large, then reduced.


def bright_colour(random: np.random.Generator) -> Colour:
    red, green, blue = colorsys.hsv_to_rgb(random.random(), random.uniform(0.5, 1), random.uniform(0.7, 1))
    return int(255 * red), int(255 * green), int(255 * blue)


def polygon(radii: list[float], tilt: float = math.pi) -> Sprite:
    """A shape whose corners lie evenly around its centre at these radii, turned by up to `tilt`."""

    def draw(random: np.random.Generator, side: int) -> Image.Image:
        angles = (np.arange(len(radii)) + 0.5) * 2 * math.pi / len(radii) + random.uniform(-tilt, tilt)
        points = (1 + 0.98 * np.array(radii)[:, None] * np.stack([np.sin(angles), np.cos(angles)], axis=1)) * side / 2
        image = Image.new("RGBA", (side, side))
        outline = (20, 20, 20) if random.random() < 0.5 else None
        ImageDraw.Draw(image).polygon(points.ravel().tolist(), bright_colour(random), outline, max(1, side // 30))
        return image

    return draw


SHAPES = {
    "circle": polygon([0.85] * 48),
    "square": polygon([1] * 4, tilt=0.4),
    "star": polygon([1, 0.42] * 5),
    "triangle": polygon([1] * 3),
}


def draw_voc_folder(
    folder: Path,
    split_sizes: Mapping[str, int],
    sprites: Mapping[str, Sprite] = SHAPES,
    seed: int = 0,
    sides: tuple[int, int] = (30, 130),
    max_objects: int = 6,
) -> None:
    """Writes JPEGImages/SPLIT, Annotations and ImageSets/Main. The same arguments draw the same images."""
    images, annotations, lists = folder / "JPEGImages", folder / "Annotations", folder / "ImageSets" / "Main"
    random = np.random.default_rng(seed)
    for split, count in split_sizes.items():
        for path in (images / split, annotations, lists):
            path.mkdir(parents=True, exist_ok=True)
        names = [f"{split}_{number:04d}" for number in range(count)]
        (lists / f"{split}.txt").write_text("".join(f"{name}\n" for name in names))
        for name in names:
            image, objects = _draw_scene(random, sprites, sides, max_objects)
            image.save(images / split / f"{name}.jpg", quality=int(random.integers(75, 96)))
            (annotations / f"{name}.xml").write_bytes(_voc_xml(f"{name}.jpg", image.size, objects))


def _draw_background(random: np.random.Generator) -> Image.Image:
    """Dull blotches of a random coarseness, crossed by lines, with grain."""
    width, height = SIZES_WH[random.integers(len(SIZES_WH))]
    cells = int(random.choice([2, 4, 8, 24]))
    blotches = random.uniform(40, 190) + random.uniform(-25, 25, 3) + random.uniform(-30, 30, (cells, cells, 3))
    image = Image.fromarray(blotches.clip(0, 255).astype(np.uint8)).resize((width, height), Image.Resampling.BICUBIC)
    canvas = ImageDraw.Draw(image)
    for _ in range(random.integers(8)):
        canvas.line((random.random(4) * (image.size * 2)).tolist(), bright_colour(random), int(random.integers(1, 4)))
    grain = random.integers(-8, 9, (height, width, 1))
    return Image.fromarray((np.asarray(image) + grain).clip(0, 255).astype(np.uint8))


def _draw_scene(
    random: np.random.Generator, sprites: Mapping[str, Sprite], sides: tuple[int, int], max_objects: int
) -> tuple[Image.Image, list[tuple[str, np.ndarray]]]:
    """An image, and each object's name and box edges. About one image in twenty is empty."""
    image, objects = _draw_background(random), list[tuple[str, np.ndarray]]()
    count = 0 if random.random() < 0.05 else random.integers(1, max_objects + 1)
    # Large objects go first, so that none hides a small one.
    for side in sorted(
        np.exp(random.uniform(math.log(sides[0]), math.log(sides[1]), count)).astype(int).tolist(), reverse=True
    ):
        name = list(sprites)[random.integers(len(sprites))]
        sprite = sprites[name](random, side * _SMOOTHING).reduce(_SMOOTHING)
        sprite = sprite.crop(sprite.getbbox())
        for _ in range(10):
            corner = random.integers(0, np.subtract(image.size, sprite.size) + 1)
            box = np.concatenate([corner, corner + sprite.size])
            if all(_covered_share(box, other) <= MAX_COVERED_SHARE for _, other in objects):
                image.paste(sprite, tuple(corner.tolist()), sprite)
                objects.append((name, box))
                break
    return image.filter(ImageFilter.GaussianBlur(random.uniform(0, 0.7))), objects


def _covered_share(box: np.ndarray, other: np.ndarray) -> float:
    overlap = np.maximum(np.minimum(box[2:], other[2:]) - np.maximum(box[:2], other[:2]), 0).prod()
    return float(overlap / min((box[2:] - box[:2]).prod(), (other[2:] - other[:2]).prod()))


def _voc_xml(filename: str, size_wh: tuple[int, int], objects: list[tuple[str, np.ndarray]]) -> bytes:
    root = E.annotation(E.filename(filename), E.size(E.width(str(size_wh[0])), E.height(str(size_wh[1])), E.depth("3")))
    for name, (x1, y1, x2, y2) in objects:
        pixels = {"xmin": x1 + 1, "ymin": y1 + 1, "xmax": x2, "ymax": y2}  # VOC counts from 1, both ends included.
        root.append(E.object(E.name(name), E.bndbox(*(E(key, str(value)) for key, value in pixels.items()))))
    return etree.tostring(root, pretty_print=True, encoding="utf-8")
