"""The lines of metrics.jsonl, and the message for each."""

import logging

from tqdm import tqdm

from yolo.inference.evaluation import format_score
from yolo.metrics.voc import mean_score
from yolo.runs.folder import RunFolder
from yolo.training.callbacks.base import Callback, Row, StartEvent, ValidationEvent
from yolo.training.engine.progress import Progress
from yolo.training.planning.description import METRICS, Scores
from yolo.training.planning.plan import Plan

logger = logging.getLogger(__name__)

SHOWN_CLASSES = 8


def metrics_row(plan: Plan, step: int, progress: Progress, scores: Scores) -> Row:
    interval, per_class = progress.interval, {name: scores.get(name, {}) for name in METRICS}
    return {
        "step": step,
        "epoch": round(step * plan.batch_size / plan.train.images, 3),
        "seconds": round(progress.seconds, 2),
        "loss": round(interval.loss / interval.steps, 5),
        **{name: mean_score(list(values.values())) for name, values in per_class.items()},
        "images_per_second": round(interval.steps * plan.batch_size / interval.seconds, 1),
        "input_wait": round(interval.input_seconds / interval.seconds, 4),
        **{f"{name}_per_class": values for name, values in per_class.items()},
    }


def describe_row(plan: Plan, row: Row) -> str:
    speed = row["images_per_second"]
    left = tqdm.format_interval((plan.steps - row["step"]) * plan.batch_size / max(speed, 0.1))
    line = f"step {row['step']:>{len(str(plan.steps))}}/{plan.steps}  loss {row['loss']:.3f}"
    line += f"  {speed:.0f} images/s  input wait {row['input_wait']:.0%}  {left} left"
    if row["ap50"] is not None:
        scored = [(name, score) for name, score in row["ap_per_class"].items() if score is not None]
        is_long = len(scored) > SHOWN_CLASSES
        shown = sorted(scored, key=lambda item: item[1])[:SHOWN_CLASSES] if is_long else scored
        classes = ", ".join(f"{name} {format_score(score)}" for name, score in shown)
        classes = f"lowest: {classes}" if is_long else classes
        line += f"  AP50 {format_score(row['ap50'])}  mAP50-95 {format_score(row['ap'])} ({classes})"
    return line


class MetricsLog(Callback):
    def __init__(self, plan: Plan, run: RunFolder) -> None:
        self._plan, self._run = plan, run

    def on_start(self, event: StartEvent) -> None:
        self._run.write_metrics(event.rows)  # This drops the lines that a killed run wrote after its last checkpoint.

    def on_validation(self, event: ValidationEvent) -> None:
        self._run.write_metrics(event.rows)
        logger.info(describe_row(self._plan, event.rows[-1]))
