"""One line of a text label file: a class, and then a box with or without further columns, or a polygon."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from yolo.datasets.annotation import Object
from yolo.datasets.problems import UnusableError

MAX_FRACTION = 1.5  # Beyond this, the numbers are pixels.
MOST = 0.9  # Of the rows, for a reading to count as fitting them.
MAX_TRAILING = 2  # A confidence and a track id may end any row.
Values = Sequence[float]  # A row's numbers after its class.


class RowLayout(NamedTuple):
    """How a set's long rows are read. A single row often fits either way, so the set decides."""

    is_box: Mapping[int, bool]  # By a row's count of values: whether it starts with a box, and is no polygon.
    otherwise: bool | None = None  # For other counts. None leaves it to the row.


def parse_row(line: str) -> list[float]:
    """Its numbers, or none. Commas part them, unless spaces or semicolons do: then they are decimal commas."""
    words = re.split(r"[,;]?\s+|;", line.strip()) if "," in line or ";" in line else line.split()
    try:
        return [float(word.replace(",", ".")) for word in (words if len(words) > 1 else line.split(","))]
    except ValueError:
        return []


def learn_layout(rows: Iterable[Values]) -> RowLayout:
    by_count = defaultdict(list)
    for values in rows:
        if len(values) > 5:
            by_count[len(values)].append(values)
    is_box = {count: _are_boxes(group) for count, group in by_count.items()}
    long = [count for count in by_count if count > 4 + MAX_TRAILING]
    if not all(is_box[count] for count in long):  # Beside polygons, a row that might be either is one too.
        return RowLayout(is_box | dict.fromkeys(long, False), False)
    return RowLayout(is_box)


def has_confidence_first(rows: Iterable[Values]) -> bool:
    """Whether rows of five values end in a box, and do not start with one."""
    rows = [values for values in rows if len(values) == 5]
    return bool(rows) and all(_is_box(row[1:]) for row in rows) and sum(map(_is_box, rows)) < (1 - 0.2) * len(rows)


def _are_boxes(rows: Sequence[Values]) -> bool:
    boxes, polygons = sum(map(_is_box_with_extras, rows)), sum(map(_is_polygon, rows))
    if boxes == polygons and len(rows[0]) == 6:  # Triangles are rare, and a track id is a whole number.
        return boxes > 0 and (len(rows) >= 5 or all(values[5].is_integer() for values in rows))
    return boxes > polygons and boxes >= (MOST if polygons else 0) * len(rows)


def _is_box(values: Values) -> bool:
    return all(0 < values[axis + 2] <= 2 * min(values[axis], 1 - values[axis]) + 0.05 for axis in (0, 1))


def _is_box_with_extras(values: Values) -> bool:
    x, y, width, height, *rest = values

    def are_key_points(step: int, count: int) -> bool:
        """With a step of 3 each has its visibility. One that is not labelled lies at the origin."""
        points = zip(rest[0:count:step], rest[1:count:step], strict=True)
        return all(a == b == 0 or (abs(a - x) <= width and abs(b - y) <= height) for a, b in points)

    counts = range(max(0, len(rest) - MAX_TRAILING), len(rest) + 1)
    fits = any(are_key_points(step, count) for step in (2, 3) for count in counts if count % step == 0)
    has_visibility = len(rest) % 3 == 0 and 2 in rest[2::3] and set(rest[2::3]) <= {0, 1, 2}
    return has_visibility or (fits and _is_box(values))


def _points(values: Values) -> tuple[Values, Values]:
    """A polygon's x and y, without a confidence or a track id after them."""
    end = len(values) - (len(values) > 6 and values[-1] > MAX_FRACTION and values[-1].is_integer())
    return values[0 : end - end % 2 : 2], values[1:end:2]


def _is_polygon(values: Values) -> bool:
    """Whether the points enclose a fair part of their bounding box."""
    xs, ys = _points(values)
    area = abs(sum(xs[i - 1] * ys[i] - xs[i] * ys[i - 1] for i in range(len(xs)))) / 2
    return max(*xs, *ys) <= MAX_FRACTION and area > 0.15 * (max(xs) - min(xs)) * (max(ys) - min(ys)) + 1e-12


def read_row(line: str, names: Sequence[str], layout: RowLayout) -> Object:
    """With no names, the class is called by its number."""
    label, *values = parse_row(line) or [math.nan]
    if len(values) < 4 or not label.is_integer() or label < 0 or not math.isfinite(sum(values[:4])):
        shown = " ".join(line.split())[:50]
        raise UnusableError("bad_object", f"reads {shown!r}, not a class number, x, y, width and height")
    if names and label >= len(names):
        raise UnusableError("bad_object", f"has the class {label:.0f}, but the {len(names)} names count from 0")
    is_box: bool | None = layout.is_box.get(len(values), layout.otherwise)
    if len(values) <= 5 or is_box or (is_box is None and _are_boxes([values])):
        x, y, width, height = used = values[:4]
        corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    else:
        xs, ys = _points(values)
        used, corners = [*xs, *ys], (min(xs), min(ys), max(xs), max(ys))
    if not all(value <= MAX_FRACTION for value in used):
        raise UnusableError("bad_object", "seems to be in pixels, not in fractions of the image")
    return Object(names[int(label)] if names else f"{label:.0f}", corners)
