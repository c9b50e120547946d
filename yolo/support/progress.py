"""Progress through a long job. It shows only where the command line has asked for that."""

from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

SHOWS_BARS = ContextVar("shows_bars", default=False)


def progress(items: Iterable[Any] | None, total: int, name: str, unit: str = "image", initial: int = 0) -> tqdm:
    """A bar with speed and time left. It shows on a terminal only, so that logs stay clean."""
    disable = None if SHOWS_BARS.get() else True
    return tqdm(items, name, total, leave=False, unit=unit, initial=initial, disable=disable, dynamic_ncols=True)
