"""What the verbs return. One that has a folder stands in for it wherever a path is taken."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from yolo.datasets.problems import Problem
from yolo.support.storage import Location
from yolo.training.callbacks.base import Metrics


@dataclass(frozen=True)
class _InFolder:
    path: Location

    def __fspath__(self) -> str:
        return str(self.path)


class SplitCounts(NamedTuple):
    images: int
    boxes: int
    boxes_per_class: Mapping[str, int]


@dataclass(frozen=True)
class Records(_InFolder):
    classes: Sequence[str]
    splits: Mapping[str, SplitCounts]
    problems: Sequence[Problem] = field(repr=False)  # Each has a file, a kind and a message.


@dataclass(frozen=True)
class Run(_InFolder):
    history: Sequence[Metrics] = field(repr=False)  # One for each validation.
    best_step: int | None  # Of the model that the folder stands for. None after a preview, which trains nothing.
    was_stopped: bool  # By a callback. The same call resumes the run.


class ClassScores(NamedTuple):
    """The scores are None for a class that has no boxes in the split, or that the model lacks."""

    ap: float | None
    ap50: float | None
    boxes: int


@dataclass(frozen=True)
class Scores:
    ap: float  # mAP50-95
    ap50: float
    per_class: Mapping[str, ClassScores]
    split: str
    images: int
    report: Mapping[str, Any] = field(repr=False)  # Everything that `output` would hold.


@dataclass(frozen=True)
class Export(_InFolder):
    files: Mapping[str, Path]  # By name: all that the folder holds of this model.
