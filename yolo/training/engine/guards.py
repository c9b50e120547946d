"""Signs that a run cannot work or has stopped gaining, and what to tell its user."""

import math
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from yolo.config.settings import SCORE_THRESHOLD
from yolo.darknet.layers import Convolution
from yolo.metrics.boxes import ImageBoxes
from yolo.runs.folder import RunFolder, ranking_scores
from yolo.support.errors import YoloError
from yolo.support.runtime import available_memory
from yolo.training.planning.plan import Plan

NO_AP50 = 0.01


def _again(plan: Plan, run: RunFolder) -> str:
    """A run's flagfile loads no plugins, so those that this command named are named again."""
    plugins = (f"--plugins={name}" for name in plan.settings.plugins or ())
    return shlex.join(["yolotf", "train", f"--flagfile={run.settings}", *plugins])


def diverged(plan: Plan, run: RunFolder, step: int, is_float16: bool) -> YoloError:
    assert plan.settings.learning_rate
    flags = f"--run_dir=NEW --learning_rate={plan.settings.learning_rate / 3:.2g}" + (
        " --precision=float32" if is_float16 else ""
    )
    steps = run.checkpoint_steps()
    if steps:
        flags += f" --restore={shlex.quote(str(run.checkpoint(steps[-1])))}"
    saved = f"The checkpoint of step {steps[-1]:,} is intact." if steps else "Nothing has been saved."
    return YoloError(
        f"{run.path}: training diverged by step {step:,}: the loss or a weight is not finite. {saved} "
        f"Go on at a lower learning rate in a new folder: {_again(plan, run)} {flags}"
    )


def out_of_memory(plan: Plan, run: RunFolder, fault: str = "out of memory", excess: float = 1) -> YoloError:
    least = math.ceil(2 * excess * (plan.settings.subdivisions or 1))
    more = next((count for count in range(least, plan.batch_size + 1) if plan.batch_size % count == 0), None)
    flags = (f" --subdivisions={more}" if more else "") + (" --nocache" if plan.cache_train else "")
    resume = f"Go on with less at a time ({_again(plan, run)}{flags}), or lower" if flags else "Lower"
    return YoloError(f"{run.path}: {fault}. {resume} --batch_size or --image_size in a new --run_dir.")


def require_memory(plan: Plan, run: RunFolder, images: int, item_bytes: int) -> None:
    """On a CPU, the system ends a process that takes too much with no word. This counts the least that a step holds."""
    layers = plan.network.layers[plan.frozen_layers(plan.steps) :]
    floats = sum(
        math.prod(layer.shape) * (1 + ("scale" in layer.array_shapes()))
        for layer in layers
        if isinstance(layer, Convolution)
    )
    needed = images * floats * item_bytes
    if needed > (free := available_memory()):
        fault = f"a step needs over {needed / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB are free"
        raise out_of_memory(plan, run, fault, needed / free)


def nothing_detected(curve: np.ndarray, images: Sequence[ImageBoxes], ap50: float | None, split: str) -> str | None:
    """A warning, if the model finds nothing whatever its loss suggests. `curve` has rows of step and loss."""
    tenth = math.ceil(len(curve) / 10)
    start, end = curve[:tenth, 1].mean(), curve[-tenth:, 1].mean()
    best = max(float(image.scores.max(initial=0)) for image in images)
    if ap50 is None or (best > SCORE_THRESHOLD and ap50 >= NO_AP50):
        return None
    if best > SCORE_THRESHOLD:
        fault = f"the detections in {split} miss their objects: AP50 is {ap50:.3f}"
    else:
        shown = math.floor(best * 1000) / 1000
        fault = f"nothing is detected in {split}: AP50 is {ap50:.3f}, and the best score is {shown:.3f}"
        fault += f" where detect asks for {SCORE_THRESHOLD}"
    return (
        f"the loss has gone from {start:.3g} to {end:.3g}, but {fault}. Train for more --steps, "
        "raise --image_size if the objects are small, and check with --preview=4 that the boxes lie on them."
    )


def has_stalled(rows: Sequence[Mapping[str, Any]], patience: int | None) -> bool:
    """Whether that many validations have not beaten the best. A run that scores nothing yet is still starting."""
    scores = [score or 0 for score in ranking_scores(rows)]
    return bool(patience and any(scores) and len(scores) - 1 - scores.index(max(scores)) >= patience)
