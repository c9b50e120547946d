"""The verbs as functions. Their keyword arguments are the flags' names, and they neither print nor exit.

Editors read `__init__.pyi`, which `yolotf configure stub` makes from the settings' declarations.
"""

from yolo.api.results import ClassScores, Export, Records, Run, Scores, SplitCounts
from yolo.api.verbs import evaluate, freeze, make_tfrecords, train
from yolo.training.callbacks.base import (
    Callback,
    CheckpointEvent,
    EndEvent,
    Metrics,
    StartEvent,
    StepEvent,
    ValidationEvent,
)

__all__ = [
    "Callback",
    "CheckpointEvent",
    "ClassScores",
    "EndEvent",
    "Export",
    "Metrics",
    "Records",
    "Run",
    "Scores",
    "SplitCounts",
    "StartEvent",
    "StepEvent",
    "ValidationEvent",
    "evaluate",
    "freeze",
    "make_tfrecords",
    "train",
]
