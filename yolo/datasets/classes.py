"""Choosing the classes, and finding the names that are probably mistakes."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from yolo.config.settings import RecordsSettings
from yolo.datasets.names import is_placeholder, read_names
from yolo.datasets.pairing import shared_start
from yolo.datasets.problems import Problem
from yolo.datasets.samples import Sample
from yolo.support.errors import YoloError, listed

MAX_CLASSES = 20_000
TYPO_FRACTION = 0.1  # A name is suspect when a similar one has ten times its boxes.
MIN_SLIP_LETTERS = 4  # Shorter names, such as cat and car, differ by a letter on purpose.
MAX_SUSPECTS = 100  # Each is compared with every name.


def count_boxes(samples: Iterable[Sample]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for sample in samples:
        counts.update(sample.boxes_per_class)
    return counts


def numbered_classes(names: Iterable[str]) -> list[str]:
    """For text labels with no names. Numbers that no box has are kept, so that each class keeps its own."""
    return list(map(str, range(min(max(map(int, names)), MAX_CLASSES) + 1)))


def choose_classes(
    counts: Counter[str], declared: Sequence[str], labels: Path | None, root: Path
) -> tuple[list[str], list[Problem]]:
    """The classes in order: those of `labels`, or else those that the sources declare and then the rest, sorted."""
    if labels:
        names = [name for name in read_names(labels, known=counts) if name in counts or not is_placeholder(name)]
    else:
        names = list(dict.fromkeys([*declared, *sorted(counts)]))
    if len(names) > MAX_CLASSES:
        raise YoloError(
            f"{labels or root}: {len(names):,} classes, over the limit of {MAX_CLASSES:,}. Pick with --labels."
        )
    if counts.keys().isdisjoint(names):
        found = ", ".join(sorted(counts)[:20])
        raise YoloError(f"{labels or root}: no box in any split has one of these classes. The data has: {found}.")

    problems, left_out = [], sorted(counts.keys() - set(names))
    unused = [name for name in names if name not in counts]
    for number, name in enumerate(unused):
        if number < MAX_SUSPECTS and (meant := _misspelling_of(name, left_out)):
            raise YoloError(
                f"{labels}: no box has the class {name!r}, but {counts[meant]:,} have {meant!r}. Correct the line."
            )
        problems.append(Problem(str(labels or root), "class_without_boxes", f"no box has the class {name!r}."))
    for number, name in enumerate(left_out):
        meant = _misspelling_of(name, names) if number < MAX_SUSPECTS else None
        advice = f" If it means {meant!r} ({counts[meant]:,} boxes), correct it in the labels." if meant else ""
        message = f"{name!r} is not listed, so its {counts[name]:,} boxes are left out.{advice}"
        problems.append(Problem(str(labels), "class_left_out", message))
    for twin, name in _similar_names({name: counts[name] for name in names if name in counts}):
        message = f"{twin!r} ({counts[twin]:,} boxes) and {name!r} ({counts[name]:,}) are kept as two classes."
        problems.append(Problem(str(root), "similar_classes", message))
    return names, problems


@functools.cache
def _folded(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.casefold())


def _misspelling_of(name: str, others: Collection[str]) -> str | None:
    return next((other for other in others if _is_slip(name, other)), None)


def _is_slip(name: str, other: str) -> bool:
    """Whether they differ by one letter, or by two that are swapped. pi_3 is not pi_4, nor size_s size_m."""
    first, second = sorted((_folded(name), _folded(other)), key=len)
    if first == second:
        return True
    if len(second) < MIN_SLIP_LETTERS or len(second) - len(first) > 1 or second == f"a{first}":  # As in atypical.
        return False
    marks = (re.findall(r"\d+|(?<![^\W_])[^\W_](?![^\W_])", each.casefold()) for each in (name, other))
    start = shared_start(first, second)
    rest, other_rest = first[start:], second[start:]
    is_changed = other_rest[1:] == rest[1:] and len(first) > MIN_SLIP_LETTERS + 1  # But boat is not goat.
    is_near = is_changed or other_rest[1:] == rest or rest == other_rest[1::-1] + other_rest[2:]
    return is_near and next(marks) == next(marks)


def _similar_names(counts: Mapping[str, int]) -> list[tuple[str, str]]:
    spellings: dict[str, str] = {}
    twins = {name: twin for name in counts if (twin := spellings.setdefault(_folded(name), name)) != name}
    for name in sorted(counts.keys() - twins.keys() - set(twins.values()), key=lambda name: (counts[name], name))[
        :MAX_SUSPECTS
    ]:
        if meant := _misspelling_of(name, [other for other in counts if counts[name] <= TYPO_FRACTION * counts[other]]):
            twins[name] = meant
    return [(twin, name) for name, twin in twins.items()]


def check_join(
    samples: Sequence[Sample],
    declared: Mapping[str, Sequence[str]],
    classes: Collection[str],
    settings: RecordsSettings,
) -> list[Problem]:
    """Sets that are joined should label the same classes. `declared` has those that each set lists, by its folder."""
    labelled: dict[str, set[str]] = defaultdict(set)
    for sample in samples:
        labelled[sample.origin].update(sample.boxes_per_class)
    used = set().union(*labelled.values()).intersection(classes)
    problems = []
    for origin, names in labelled.items():
        # A set with no box at all was meant as background.
        if names and (absent := sorted(used - names - set(declared.get(origin, ())))):
            message = f"it does not label {listed(absent)}, as another set does, so any in its images"
            if not settings.confirm_join:
                raise YoloError(
                    f"{origin}: {message} would be trained as background. If it shows none, add --confirm_join; "
                    "or pick the shared classes with --labels."
                )
            problems.append(Problem(origin, "joined_classes", f"{message} are trained as background."))
    return problems
