"""The error that users are meant to read."""

import difflib
from collections.abc import Iterable


class YoloError(Exception):
    """Bad input. The message says which file, what is wrong and what to do; commands print it with no traceback."""


def did_you_mean(word: str, valid: Iterable[str]) -> str:
    """A sentence that offers the nearest valid word, with a leading space, or nothing if none is near."""
    nearest = difflib.get_close_matches(word, list(valid), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""
