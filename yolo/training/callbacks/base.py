"""The events of a run, and the class that receives them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Self

import numpy as np

from yolo.datasets.records import Split
from yolo.metrics.boxes import ImageBoxes
from yolo.support.storage import Location

Row = dict[str, Any]  # A line of metrics.jsonl.


@dataclass(frozen=True)
class Metrics:
    """One validation, as in metrics.jsonl. The scores are None in a run that has no validation split."""

    step: int
    epoch: float
    seconds: float  # Of training so far, without validations.
    loss: float  # The mean since the validation before.
    ap: float | None  # mAP50-95
    ap50: float | None
    images_per_second: float
    input_wait: float  # The fraction of the time that was spent waiting for batches.
    ap_per_class: Mapping[str, float | None]
    ap50_per_class: Mapping[str, float | None]

    @classmethod
    def of(cls, row: Row) -> Self:
        """Rows from before 0.4.0 have no mAP50-95."""
        values: Row = {"ap_per_class": {}} | row
        values = {item.name: values.get(item.name) for item in fields(cls)}
        return cls(**values)

    def to_dict(self) -> Row:
        return asdict(self)


@dataclass(frozen=True)
class StartEvent:
    run_dir: Location
    step: int  # Above 0 if the run resumes.
    steps: int
    settings: Mapping[str, str]  # Every setting with its choice filled in, as in settings.flags.
    rows: Sequence[Row] = field(repr=False)  # The lines of metrics.jsonl up to this step.


@dataclass(frozen=True)
class StepEvent:
    step: int
    steps: int
    learning_rate: float
    # These two come about every tenth step, since reading a loss makes the host wait for a GPU.
    loss: float | None  # The mean since the last one.
    images_per_second: float | None


@dataclass(frozen=True)
class ValidationEvent(Metrics):
    is_best: bool  # Whether the run folder now stands for this step's model.
    rows: Sequence[Row] = field(repr=False)  # The lines of metrics.jsonl, with this one last.
    loss_curve: np.ndarray = field(repr=False)  # [points, 2]: steps and mean losses.
    split: Split | None = field(repr=False)
    images: Sequence[ImageBoxes] = field(repr=False)  # Ground truth and detections, for the split's first images.


@dataclass(frozen=True)
class CheckpointEvent:
    step: int
    checkpoint: Location  # The prefix of its Saver files.
    weights: Location


@dataclass(frozen=True)
class EndEvent:
    step: int
    steps: int
    is_finished: bool  # False if a callback stopped the run. The same call then resumes it.


class Callback:
    """Override the methods that you need. With several hosts, only the first host's callbacks get events."""

    should_stop = False

    def stop(self) -> None:
        """Asks the run to write a checkpoint and end, after the current step. Any thread may call it."""
        self.should_stop = True

    @contextmanager
    def running(self) -> Iterator[None]:
        """Surrounds all events, on every host. Override it to release something even if the run fails."""
        yield

    def on_start(self, event: StartEvent) -> None:
        """Before the first step, once the length of the run is fixed."""

    def on_step(self, event: StepEvent) -> None:
        """After each step."""

    def on_validation(self, event: ValidationEvent) -> None:
        """After each validation, and before that step's checkpoint."""

    def on_checkpoint(self, event: CheckpointEvent) -> None:
        """Once a checkpoint is on the disk."""

    def on_end(self, event: EndEvent) -> None:
        """After the last checkpoint, also of a run that was stopped."""
