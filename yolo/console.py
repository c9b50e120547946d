"""What commands print: log lines, progress bars and tables."""

import io
import logging
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tqdm import tqdm

from yolo.runtime import STDERR_LOCK

MAX_CLASS_ROWS, SHOWN_CLASS_ROWS = 80, 20  # Past the first, a table shows the second number of classes.


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        is_warning = record.levelno >= logging.WARNING
        stream = sys.stderr if is_warning else sys.stdout
        with STDERR_LOCK:
            tqdm.write(("warning: " if is_warning else "") + printable(record.getMessage()), file=stream)
            stream.flush()


def printable(text: str) -> str:
    """Escapes control characters, so that a class or file name cannot drive the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def log_to_console() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A log file's encoding may lack a class name's letters.
    logger = logging.getLogger("yolo")
    logger.handlers = [_ConsoleHandler()]
    logger.setLevel(logging.INFO)
    logger.propagate = False


def progress(items: Iterable[Any] | None, total: int, name: str, unit: str = "image", initial: int = 0) -> tqdm:
    """A bar with speed and time left. It shows on a terminal only, so that logs stay clean."""
    return tqdm(items, name, total, leave=False, unit=unit, initial=initial, disable=None, dynamic_ncols=True)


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
