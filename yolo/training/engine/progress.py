"""A run's clock and losses. They travel in its checkpoints, so that a resumed run reports as an unbroken one."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass, field
from typing import Self

import numpy as np

CURVE_POINTS = 200
_NAMES = "training/seconds", "training/interval", "training/loss_curve"


@dataclass
class Interval:
    """Sums over the steps since the last line of metrics."""

    steps: float = 0
    loss: float = 0.0
    seconds: float = 0.0
    input_seconds: float = 0.0


@dataclass
class Progress:
    seconds: float = 0.0
    interval: Interval = field(default_factory=Interval)
    # For each stretch of the run: how many steps it has had, the sum of their numbers, and that of their losses.
    curve_sums: np.ndarray = field(default_factory=lambda: np.zeros((CURVE_POINTS, 3)))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        seconds, interval, curve_sums = (arrays.get(name, default) for name, default in cls().arrays().items())
        return cls(float(seconds), Interval(*interval.tolist()), curve_sums.copy())

    def arrays(self) -> dict[str, np.ndarray]:
        return dict(zip(_NAMES, map(np.array, (self.seconds, astuple(self.interval), self.curve_sums)), strict=True))

    def add_time(self, seconds: float, input_seconds: float) -> None:
        self.seconds += seconds
        self.interval.seconds += seconds
        self.interval.input_seconds += input_seconds

    def add_loss(self, step: int, steps: int, loss: float) -> None:
        self.interval.steps += 1
        self.interval.loss += loss
        self.curve_sums[(step - 1) * CURVE_POINTS // steps] += 1, step, loss

    def curve(self) -> np.ndarray:
        """[points, 2]: steps and mean losses."""
        seen = self.curve_sums[self.curve_sums[:, 0] > 0]
        return seen[:, 1:] / seen[:, :1]
