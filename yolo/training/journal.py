"""All that a run records beside its saves: lines of metrics, TensorBoard events and the report."""

from collections.abc import Sequence
from typing import Any

from tqdm import tqdm

from yolo.datasets.records import Split
from yolo.inference.evaluation import format_score
from yolo.metrics.boxes import ImageBoxes
from yolo.metrics.voc import mean_score
from yolo.runs.folder import RunFolder
from yolo.training.description import METRICS, Scores
from yolo.training.events import Events
from yolo.training.findings import examine, read_findings
from yolo.training.plan import Plan
from yolo.training.progress import Progress
from yolo.training.report import run_report

SHOWN_CLASSES = 8
Row = dict[str, Any]  # A line of metrics.jsonl.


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
        line += (
            f"  AP50 {format_score(row['ap50'])}  mAP50-95 {format_score(row['ap'])} ({'lowest: ' * is_long}{classes})"
        )
    return line


class Journal:
    """Only the chief has one."""

    def __init__(self, plan: Plan, run: RunFolder, step: int, rows: Sequence[Row]) -> None:
        self._plan, self._run, self._events = plan, run, Events(run.path, step + 1)
        findings = read_findings(run.findings)
        self._findings = findings if findings and findings.step <= step else None
        run.write_metrics(rows)

    def add_loss(self, step: int, loss: float) -> None:
        self._events.add(step, {"train/loss": loss, "train/learning_rate": self._plan.recipe.pace(step).rate})

    def add_findings(self, step: int, split: Split, images: Sequence[ImageBoxes], is_best: bool) -> None:
        if is_best or not self._findings:
            self._findings = examine(step, split, images)
            self._run.ledger.write(self._run.findings, self._findings.model_dump_json())

    def add_row(self, rows: Sequence[Row], progress: Progress) -> None:
        """Takes all rows, of which the last is new."""
        row = rows[-1]
        self._run.write_metrics(rows)
        scalars = {f"speed/{key}": row[key] for key in ("images_per_second", "input_wait")}
        for metric in METRICS:
            scalars[f"validation/{metric}"] = row[metric]
            scalars |= {f"{metric}_per_class/{name}": score for name, score in row[f"{metric}_per_class"].items()}
        self._events.add(row["step"], scalars)
        self.flush()
        self._run.ledger.write(self._run.report, run_report(self._plan, rows, progress.curve(), self._findings))

    def flush(self) -> None:
        self._events.flush()
