"""The parts of a self-contained HTML report. Pages are built as trees, so users' text can only ever be text."""

import base64
import colorsys
import io
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from lxml import etree
from lxml.builder import ElementMaker
from PIL import Image

from yolo.support.tables import printable

_GOLDEN_TURN = 0.618034  # Successive hues this far apart stay distinct.
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2330; max-width: 1280px; margin: 2em auto; padding: 0 1em }
h2 { margin-top: 1.6em; border-bottom: 1px solid #d8dde6 }
table { border-collapse: collapse }
td, th { padding: 2px 10px; text-align: right; font-variant-numeric: tabular-nums }
td:first-child, th:first-child { text-align: left }
figure { margin: 0 }
figcaption { color: #566074; font-size: 13px; max-width: 400px; overflow-wrap: anywhere }
summary { cursor: pointer; font-weight: 600 }
svg { display: block; font-size: 11px }
.row { display: flex; flex-wrap: wrap; gap: 20px }
.pair { display: flex; gap: 4px }
.shaded td { text-align: center; min-width: 2em; border: 1px solid #eef0f4 }
.shaded .turned { writing-mode: vertical-rl; rotate: 180deg; text-align: left; padding: 6px 10px }
pre { white-space: pre-wrap }
"""


def _add_text(element: Any, text: str) -> None:
    if len(element):
        element[-1].tail = (element[-1].tail or "") + printable(text)
    else:
        element.text = (element.text or "") + printable(text)


def _add_attributes(element: Any, attributes: dict[str, object]) -> None:
    for name, value in attributes.items():
        element.set(name.lower().replace("_", "-"), f"{value:.5g}" if isinstance(value, float) else str(value))


E = ElementMaker(typemap={str: _add_text, dict: _add_attributes})  # E.div(child, "text", CLASS="row")


def class_colour(label: int, brightness: float = 1.0) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb((0.3 + label * _GOLDEN_TURN) % 1, 0.65, brightness))


def _fill(label: int | None, brightness: float = 1.0) -> str:
    return "#3b6fd4" if label is None else f"#{bytes(class_colour(label, brightness)).hex()}"


def page(title: str, *parts: Any) -> str:
    html = E.html(
        E.head(E.meta(charset="utf-8"), E.title(title), E.style(_STYLE)), E.body(E.h1(title), *parts), lang="en"
    )
    return etree.tostring(html, method="html", encoding="unicode", doctype="<!DOCTYPE html>") + "\n"


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> Any:
    body = (E.tr(*(E.td(f"{cell:,}" if isinstance(cell, int) else cell) for cell in row)) for row in rows)
    return E.table(E.tr(*map(E.th, header)), *body)


def bar(share: float, label: int | None = None) -> Any:
    return E.svg(E.rect(width=160.0 * share, height=12, fill=_fill(label)), width=160, height=12)


def heat_map(title: str, points: np.ndarray, cells: int, across: str, down: str) -> Any:
    """Of points [K, 2] in 0..1."""
    counts = np.histogram2d(points[:, 0], points[:, 1], cells, [(0, 1), (0, 1)])[0]
    side, margin = 260, 18
    step = side / cells
    squares = (
        E.rect(
            x=margin + x * step,
            y=y * step,
            width=step,
            height=step,
            fill=_fill(None),
            opacity=(counts[x, y] / counts.max()) ** 0.5,
        )
        for x, y in np.argwhere(counts)
    )
    frame = E.rect(x=margin, width=side, height=side, fill="none", stroke="#aab2c0")
    captions = (
        E.text(f"0 \N{EN DASH} {across} \N{EN DASH} 1", x=margin + side // 2, y=side + 14, text_anchor="middle"),
        E.text(
            f"0 \N{EN DASH} {down} \N{EN DASH} 1",
            transform=f"translate(4 {side // 2}) rotate(90)",
            text_anchor="middle",
        ),
    )
    return E.figure(
        E.figcaption(title), E.svg(*squares, frame, *captions, width=side + margin + 1, height=side + margin)
    )


class Line(NamedTuple):
    points: Sequence[Sequence[float]]  # x, y
    name: str = ""
    label: int | None = None  # The class whose colour it has.


def _ticks(most: float) -> np.ndarray:
    """Round numbers from 0 to `most` or just past it."""
    unit = 10.0 ** math.floor(math.log10(most / 5))
    gap = unit * next(factor for factor in (1, 2, 5, 10) if 5.001 * unit * factor >= most)
    return gap * np.arange(math.ceil(most / gap - 1e-6) + 1)


def line_chart(title: str, across: str, lines: Sequence[Line], last_x: float) -> Any:
    """Both axes begin at 0."""
    left, top, width, height = 52, 8, 330, 220
    y_ticks = _ticks(max((y for line in lines for _, y in line.points), default=0) or 1)

    def place(x: float, y: float) -> tuple[float, float]:
        return float(left + width * x / last_x), float(top + height * (1 - y / y_ticks[-1]))

    parts = [E.text(across, x=left + width // 2, y=top + height + 30, text_anchor="middle")]
    for tick in y_ticks:
        _, y = place(0, tick)
        parts.append(E.line(x1=left, x2=left + width, y1=y, y2=y, stroke="#d8dde6"))
        parts.append(E.text(f"{tick:g}", x=left - 6, y=y + 4, text_anchor="end"))
    for tick in (tick for tick in _ticks(last_x) if tick <= last_x):
        parts.append(E.text(f"{tick:,.10g}", x=place(tick, 0)[0], y=top + height + 15, text_anchor="middle"))
    legend = []
    for line in lines:
        colour, points = _fill(line.label, brightness=0.8), [place(x, y) for x, y in line.points]
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        parts.append(E.polyline(points=path, fill="none", stroke=colour, stroke_width=2))
        parts += [E.circle(cx=x, cy=y, r=3, fill=colour) for x, y in points if len(points) <= 25]
        legend += [E.span("\N{BLACK SQUARE}", style=f"color: {colour}"), f"{line.name} "] if line.name else []
    chart = E.svg(*parts, width=left + width + 24, height=top + height + 36)
    return E.figure(E.figcaption(title), chart, E.figcaption(*legend))


def shaded_table(headings: Sequence[str], counts: np.ndarray) -> Any:
    """Of square counts. A cell is shaded by its fraction of its row: blue on the diagonal, and red off it."""

    def cell(row: int, column: int) -> Any:
        count = int(counts[row, column])
        share = 0.7 * (count / max(counts[row].sum(), 1)) ** 0.5
        colour = "59 111 212" if row == column else "220 70 60"
        return E.td(f"{count:,}" if count else "", style=f"background: rgb({colour} / {share:.2f})")

    rows = (
        E.tr(E.th(name), *(cell(row, column) for column in range(len(counts)))) for row, name in enumerate(headings)
    )
    return E.table(E.tr(E.th(), *(E.th(name, CLASS="turned") for name in headings)), *rows, CLASS="shaded")


def jpeg_address(image: Image.Image) -> str:
    output = io.BytesIO()
    image.info.clear()
    image.save(output, "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(output.getvalue()).decode()}"


def boxed_image(address: str, size_wh: tuple[int, int], boxes: Iterable[tuple[Sequence[float], str, int]]) -> Any:
    """Each box is x1, y1, x2, y2 as fractions, with its text and its label. The browser has fonts for any name."""
    width, height = size_wh
    frames, texts = [], []
    for (x1, y1, x2, y2), text, label in boxes:
        x, y, colour = x1 * width, y1 * height, _fill(label)
        frames.append(
            E.rect(x=x, y=y, width=x2 * width - x, height=y2 * height - y, fill="none", stroke=colour, stroke_width=2)
        )
        texts.append(
            E.text(text, x=x + 3, y=y + 12, fill=colour, stroke="black", stroke_width=2.5, paint_order="stroke")
        )
    return E.svg(E.image(href=address, width=width, height=height), *frames, *texts, width=width, height=height)
