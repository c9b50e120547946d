"""report.html of a run: its curves, and what its best model gets right and wrong."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from yolo.inference.evaluation import format_score
from yolo.metrics.confusion import BACKGROUND
from yolo.runs.folder import RunFolder
from yolo.support import pages
from yolo.support.errors import counted
from yolo.support.pages import E, Line
from yolo.training.callbacks.base import Callback, StartEvent, ValidationEvent
from yolo.training.callbacks.error_analysis import RECALL_POINTS, ErrorAnalysis, Shown, examine, read_analysis
from yolo.training.planning.description import METRICS, describe_plan
from yolo.training.planning.plan import Plan

CHARTED_CLASSES = 8
CONFUSED_CLASSES = 20


class Report(Callback):
    def __init__(self, plan: Plan, run: RunFolder) -> None:
        self._plan, self._run, self._findings = plan, run, read_analysis(run.findings)

    def on_start(self, event: StartEvent) -> None:
        if self._findings and self._findings.step > event.step:
            self._findings = None

    def on_validation(self, event: ValidationEvent) -> None:
        run = self._run
        if event.split and event.images and (event.is_best or not self._findings):
            self._findings = examine(event.step, event.split, event.images)
            run.ledger.write(run.findings, self._findings.model_dump_json())
        run.ledger.write(run.report, run_report(self._plan, event.rows, event.loss_curve, self._findings))


def run_report(
    plan: Plan, rows: Sequence[Mapping[str, Any]], losses: np.ndarray, findings: ErrorAnalysis | None
) -> str:
    """`losses` is [points, 2]: steps and mean losses."""
    last = rows[-1]
    steps = np.unique(np.linspace(1, last["step"], 200).round().astype(int)).tolist()
    settled = np.argmax(losses[:, 1] <= 5 * np.median(losses[:, 1]))  # Darknet's losses begin a thousand times higher.
    curves = {
        "Loss": losses[settled:].tolist(),
        **{
            f"{title} on {plan.val and plan.val.name}": [
                (row["step"], row[metric]) for row in rows if row.get(metric) is not None
            ]
            for metric, title in METRICS.items()
        },
        "Learning rate": [(step, plan.recipe.schedule_values(step).rate) for step in steps],
    }
    charts = [pages.line_chart(title, "step", [Line(points)], plan.steps) for title, points in curves.items() if points]
    return pages.page(
        f"Run: {plan.settings.run_dir.name}",
        E.p(
            f"Step {last['step']:,} of {plan.steps:,}, after {last['seconds'] / 60:,.1f} minutes of training. Lately "
            f"{last['images_per_second']:,.0f} images/s, with {last['input_wait']:.0%} of the time waiting for input."
        ),
        E.div(*charts, CLASS="row"),
        *(_findings(findings) if findings else []),
        E.h2("Settings"),
        E.pre(describe_plan(plan)),
    )


def _findings(findings: ErrorAnalysis) -> list[Any]:
    names, point = findings.names, findings.best_f1
    weakest = sorted(findings.classes, key=lambda item: item.ap50)[:CHARTED_CLASSES]
    recalls = np.linspace(0, 1, RECALL_POINTS)
    lines = [
        Line(list(zip(recalls, item.precisions, strict=True)), names[item.label], colour)
        for colour, item in enumerate(sorted(weakest, key=lambda item: item.label))
    ]
    title = "Precision" + (
        f", of the {CHARTED_CLASSES} weakest classes" if len(findings.classes) > CHARTED_CLASSES else ""
    )
    rows = [
        [names[item.label], item.truths, *map(format_score, (item.ap50, *(item.best_f1 or [None] * 4)))]
        for item in findings.classes
    ]
    verdict = (
        f"F1 is best above a score of {point.threshold:.3g}: {point.f1:.3f}, with precision {point.precision:.3f} "
        f"and recall {point.recall:.3f}."
        if point
        else "It finds no object."
    )
    return [
        E.h2(f"The model of step {findings.step:,}"),
        E.p(f"On {findings.images:,} images of {findings.split}, at IoU 0.5. {verdict}"),
        E.div(
            pages.line_chart(title, "recall", lines, 1),
            E.div(pages.table(["class", "boxes", "AP50", "threshold", "precision", "recall", "F1"], rows)),
            CLASS="row",
        ),
        E.h2("Confusion"),
        E.p(f"Above a score of {findings.threshold:.3g}. A row is what was there, and a column what it was taken for."),
        _confusion(findings),
        E.h2("The worst images"),
        E.p("Ground truth on the left, prediction on the right." if findings.worst else "No image has a mistake."),
        E.div(*map(_side_by_side, findings.worst), CLASS="row"),
    ]


def _confusion(findings: ErrorAnalysis) -> Any:
    mistakes: Counter[int] = Counter()
    for true, predicted, count in findings.confusions:
        mistakes.update(dict.fromkeys({true, predicted} - {BACKGROUND}, count * (true != predicted)))
    shown = sorted(label for label, _ in mistakes.most_common(CONFUSED_CLASSES))
    headings = [
        *(findings.names[label] for label in shown),
        *(["(other classes)"] if len(mistakes) > len(shown) else []),
        "(nothing)",
    ]
    places = {label: place for place, label in enumerate(shown)} | {BACKGROUND: len(headings) - 1}
    counts = np.zeros((len(headings), len(headings)), int)
    for true, predicted, count in findings.confusions:
        counts[places.get(true, len(shown)), places.get(predicted, len(shown))] += count
    return pages.shaded_table(headings, counts)


def _side_by_side(shown: Shown) -> Any:
    halves = (pages.boxed_image(shown.address, shown.size_wh, boxes) for boxes in (shown.truths, shown.predictions))
    caption = f"{shown.filename}: {counted(shown.mistakes, 'mistake')}"
    return E.figure(E.div(*halves, CLASS="pair"), E.figcaption(caption))
