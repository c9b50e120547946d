"""Faults found in a data set."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

SHOWN_PER_KIND = 5


class Problem(NamedTuple):
    file: str
    kind: str
    message: str


class UnusableError(Exception):
    """A file cannot become a sample. The conversion notes it and goes on."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


def read_limited(path: Path, max_bytes: int, kind: str) -> bytes:
    """A file's bytes, or an UnusableError of this kind."""
    try:
        with path.open("rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size > max_bytes:
                raise UnusableError(kind, f"larger than the limit of {max_bytes >> 20} MB")
            return file.readall()
    except OSError as error:
        raise UnusableError(kind, f"cannot be read ({error.strerror})") from None


def group_problems(problems: Sequence[Problem]) -> dict[str, list[Problem]]:
    by_kind: dict[str, list[Problem]] = {}
    for problem in problems:
        by_kind.setdefault(problem.kind, []).append(problem)
    return by_kind


def format_problems(problems: Sequence[Problem]) -> str:
    """The first few problems of each kind, under their counts."""
    lines = []
    for kind, group in group_problems(problems).items():
        lines.append(f"  {kind}: {len(group):,}")
        lines += [f"    {problem.file}: {problem.message}" for problem in group[:SHOWN_PER_KIND]]
        if len(group) > SHOWN_PER_KIND:
            lines.append(f"    and {len(group) - SHOWN_PER_KIND:,} more")
    return "\n".join(lines)
