"""How the learning rate moves through a run."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from pydantic import PositiveFloat, PositiveInt

from yolo.config.registry import register
from yolo.config.values import Share


class Schedule:
    """Gives the fraction of the peak learning rate at a `step`, counted from 1. It may also ask for `total_steps`."""

    category: ClassVar = "schedule"
    __call__: Callable[..., float]


@register
@dataclass(frozen=True)
class RiseAndFall(Schedule):
    """A linear rise, then a linear fall: the modern recipe's.

    Args:
        rise: Its fraction of the run, but from 20 to 1,000 steps.
        final: The fraction of the peak learning rate at the end.
    """

    rise: Share = 0.05
    final: Share = 0.02

    def __call__(self, step: int, total_steps: int) -> float:
        top = min(max(total_steps * self.rise, 20), 1000, total_steps / 2)
        return min(step / top, 1 - (1 - self.final) * (step - top) / (total_steps - top))


@register
@dataclass(frozen=True)
class LinearWarmup(Schedule):
    """A linear rise to the peak learning rate, which then stays.

    Args:
        steps: How long the rise takes.
        start: The fraction of the peak learning rate that it begins from.
    """

    steps: PositiveInt = 100
    start: Share = 0.0

    def __call__(self, step: int) -> float:
        return self.start + (1 - self.start) * min(step / self.steps, 1)


@register
@dataclass(frozen=True)
class PiecewiseDecay(Schedule):
    """The rate drops at given steps.

    Args:
        milestones: The first step after each drop.
        gamma: What each drop multiplies the rate by.
    """

    milestones: list[PositiveInt]
    gamma: PositiveFloat = 0.1

    def __call__(self, step: int) -> float:
        return self.gamma ** sum(milestone <= step for milestone in self.milestones)


@register
@dataclass(frozen=True)
class CosineDecay(Schedule):
    """Half a cosine over the whole run.

    Args:
        final: The fraction of the peak learning rate at the end.
    """

    final: Share = 0.02

    def __call__(self, step: int, total_steps: int) -> float:
        return self.final + (1 - self.final) * (1 + math.cos(math.pi * step / total_steps)) / 2
