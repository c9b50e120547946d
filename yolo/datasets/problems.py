"""Faults found in a data set."""

import os
import re
from collections.abc import Iterable, Sequence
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


def without_locations(problems: Sequence[Problem], inputs: Iterable[Path]) -> list[Problem]:
    """For files that people share: each path starts at the name of the folder or file that the user gave."""
    names = {str(path): path.resolve().name for path in inputs if path.is_absolute() or ".." in path.parts}
    if not names:
        return list(problems)
    # The shortest comes first, so that a file inside a given folder keeps its place in it.
    pattern = re.compile(rf"(?<![\w./])({'|'.join(map(re.escape, sorted(names, key=len)))})(?![\w-])")

    def shortened(text: str) -> str:
        return pattern.sub(lambda match: names[match[0]], text)

    return [Problem(shortened(problem.file), problem.kind, shortened(problem.message)) for problem in problems]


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
