"""Fitting a run's steps to --time, from trial steps whose updates are then discarded."""

import math
import statistics
import time
from collections.abc import Callable

from yolo.training.distributed import hosts
from yolo.training.distributed.devices import Devices
from yolo.training.planning.plan import Plan

UNTIMED_STEPS = 2  # These trace and compile.
LEAST_TIMED_STEPS = 5
TRIAL_FRACTION, TRIAL_SECONDS = 0.02, (1.5, 60.0)  # Of the budget, within this range.
OUTLIER_FACTOR = 3  # A step this much slower than the median has compiled another shape.
CHECKPOINT_SECONDS = 0.3  # For the report and the checkpoint that follow a validation.
PIPELINE_SECONDS = 0.7  # For building the pipeline again, with the new length.
FEW_STEPS = 20
EXIT_SECONDS = 1.0


def measure_step(take_step: Callable[[], object], budget_seconds: float, devices: Devices) -> float:
    """The seconds that a step takes. All hosts take the same number."""
    for _ in range(UNTIMED_STEPS):
        take_step()
    trial_seconds = min(max(TRIAL_FRACTION * budget_seconds, TRIAL_SECONDS[0]), TRIAL_SECONDS[1])
    times: list[float] = []
    while hosts.anyone(devices.cluster, len(times) < LEAST_TIMED_STEPS or sum(times) < trial_seconds):
        started = time.perf_counter()
        take_step()
        times.append(time.perf_counter() - started)
    limit = OUTLIER_FACTOR * statistics.median(times)
    return statistics.fmean(seconds for seconds in times if seconds <= limit)


def steps_that_fit(plan: Plan, seconds: float, step_seconds: float, validation_seconds: float) -> int:
    """The most steps that fit in these seconds with their validations and checkpoints, and at least one."""

    def cost(steps: int) -> float:
        validate_every, save_every = plan.intervals(steps)
        pauses = math.ceil(steps / validate_every) * validation_seconds
        return steps * step_seconds + pauses + math.ceil(steps / save_every) * CHECKPOINT_SECONDS + EXIT_SECONDS

    steps = max(1, int(seconds / step_seconds))
    while steps > 1 and cost(steps) > seconds:
        steps -= math.ceil(steps / 1000)
    return steps


def in_words(seconds: float) -> str:
    for unit, length in (("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{max(seconds, 2):.0f} seconds"
