"""The error that users are meant to read."""

import difflib
from collections.abc import Iterable, Sequence

MAX_LISTED = 50


class YoloError(Exception):
    """Bad input. The message says which file, what is wrong and what to do; commands print it with no traceback.

    Attributes:
        settings: From `yolo.api`, the names of the settings that the message is about.
    """

    def __init__(self, message: str, settings: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.settings = settings


def did_you_mean(word: str, valid: Iterable[str], likeness: float = 0.6) -> str:
    """A sentence that offers the nearest valid word, with a leading space, or nothing if none is near."""
    nearest = difflib.get_close_matches(word, list(valid), 1, likeness)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def raise_all(faults: Sequence[str], settings: Iterable[str] = ()) -> None:
    """One error for any number of faults, so that they can be mended in one go."""
    if len(faults) > 1:
        lines = [
            *faults[:MAX_LISTED],
            *([f"... and {len(faults) - MAX_LISTED:,} more."] if len(faults) > MAX_LISTED else []),
        ]
        raise YoloError("\n  ".join([f"{len(faults):,} faults:", *lines]), tuple(settings))
    if faults:
        raise YoloError(faults[0], tuple(settings))


def counted(count: int, noun: str) -> str:
    """Such as "1 box" or "1,200 boxes"."""
    ending = "" if count == 1 else "es" if noun.endswith(("s", "x")) else "s"
    return f"{count:,} {noun}{ending}"


def listed(names: Iterable[object], most: int = 10) -> str:
    """The first few, with commas between them, and a count of the rest."""
    words = list(map(str, names))
    return ", ".join(words[:most]) + (f" and {len(words) - most:,} more" if len(words) > most else "")


def one_line(error: object) -> str:
    """Another library's complaint, fit to quote in ours."""
    return " ".join(str(error).split())
