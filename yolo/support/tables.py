"""Tables of plain text, for messages."""

from collections.abc import Callable, Sequence
from typing import Any

MAX_CLASS_ROWS, SHOWN_CLASS_ROWS = 80, 20  # Past the first, a table shows the second number of classes.


def printable(text: str) -> str:
    """Escapes control characters, so that a class or file name cannot drive the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def table(rows: Sequence[Sequence[object]]) -> str:
    """Aligned text: the first column to the left, the others to the right."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)] for row in cells)
    return "\n".join(("  " + "  ".join(line)).rstrip() for line in lines)


def class_table(
    heading: Sequence[object],
    rows: Sequence[Sequence[Any]],
    totals: Sequence[Sequence[object]] = (),
    concern: Callable[[Sequence[Any]], Any] | None = None,
) -> str:
    """A table with a row for each class. Of too many, it shows those that come first by `concern`."""
    if len(rows) > MAX_CLASS_ROWS:
        more = [f"({len(rows) - SHOWN_CLASS_ROWS:,} more)", *[""] * (len(heading) - 1)]
        rows = [*(sorted(rows, key=concern) if concern else rows)[:SHOWN_CLASS_ROWS], more]
    return table([heading, *rows, *totals])
