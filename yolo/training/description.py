"""What a run says of itself, before and after it trains."""

import shlex
from collections.abc import Mapping

from yolo.config.flags import format_value
from yolo.console import table
from yolo.inference.evaluation import format_score
from yolo.metrics.voc import mean_score
from yolo.runs.folder import RunFolder
from yolo.training.plan import Plan

Scores = Mapping[str, float | None]  # AP50 by class name.


def describe_plan(plan: Plan) -> str:
    network, settings, classes = plan.network, plan.settings, plan.start.classes
    scoring = (
        f"{plan.val.name}, {plan.val.images:,} images, every {min(plan.validate_every_steps, plan.steps):,} steps"
        if plan.val
        else "none"
    )
    anchors = " ".join(f"{width:.4g}x{height:.4g}" for width, height in sorted(set(network.anchors_wh), key=sum))
    frozen = [
        f"layers 0-{layers - 1}" + (f" before step {until:,.0f}" if until <= plan.steps else "")
        for layers, until in plan.stops
    ]
    parts = f" in {settings.subdivisions} parts" if (settings.subdivisions or 1) > 1 else ""
    origin = settings.restore or settings.weights or "scratch"
    rows = {
        "data": f"{plan.train.name}, {plan.train.images:,} images, {'cached' if plan.cache_train else 'streamed'}",
        "classes": f"{network.classes}: {', '.join(classes[:10])}{', ...' * (network.classes > 10)}",
        "validation": scoring + ("" if plan.picks_best else "; the last model counts as the best"),
        "network": f"{network.path.name}, {network.floats:,} weights, from {origin}",
        "weights": settings.weights and plan.initial.describe(),
        "frozen": "; ".join(frozen),
        "input": f"{settings.image_size}, {'letterboxed' if network.letterbox else 'stretched'}",
        "anchors": anchors and f"{anchors} ({'fitted to the data' if plan.has_fitted_anchors else 'from the cfg'})",
        "length": f"{plan.steps:,} steps of {plan.batch_size} images{parts}, "
        f"{plan.steps * plan.batch_size / plan.train.images:.1f} epochs",
        "recipe": f"{settings.recipe}: {plan.recipe.schedule}",
        "loss": settings.loss,
        "optimiser": f"{settings.optimizer}, rate {settings.learning_rate:g}, weight decay {settings.weight_decay:g}",
        "augmentation": ", ".join(
            f"{name} {format_value(value)}" for name, value in settings.augment if value is not None
        ),
    }
    lines = [f"  {name:<14}{text}" for name, text in rows.items() if text]
    if plan.start.old_classes:
        lines.append(_describe_mapping(plan.start.old_classes, classes))
    return "\n".join(lines)


def _describe_mapping(old_classes: list[str], classes: list[str]) -> str:
    old_ids = {name: label for label, name in enumerate(old_classes)}
    rows = [
        [name, old_ids.get(name, "-"), label, "kept" if name in old_ids else "fresh"]
        for label, name in enumerate(classes)
    ]
    text = f"Classes:\n{table([['', 'old id', 'new id', 'head rows'], *rows])}"
    if dropped := sorted(old_ids.keys() - set(classes), key=old_ids.__getitem__):
        text += f"\nNot in the data, so the new model will not detect them: {', '.join(dropped)}."
    return text


def describe_result(run: RunFolder, old_scores: Scores | None) -> str:
    """AP50 per class for the best and the last model, and for the one that the run upgrades."""
    steps = run.checkpoint_steps()
    best, last = run.best_step(steps), steps[-1]
    scores = {row["step"]: row["ap50_per_class"] for row in run.metrics() if row["ap50"] is not None}
    titles = {best: f"best (step {best})", last: f"last (step {last})"}
    columns: dict[str, Scores] = {title: scores[step] for step, title in titles.items() if step in scores}
    lines = []
    if columns:
        names = list(next(iter(columns.values())))
        if old_scores is not None:
            columns = {"old model": old_scores} | {f"new, {title}": column for title, column in columns.items()}
        rows = [[name, *(format_score(column.get(name)) for column in columns.values())] for name in names]
        means = [format_score(mean_score(list(column.values()))) for column in columns.values()]
        lines.append(table([["AP50", *columns], *rows, ["mean", *means]]))
    model = shlex.quote(str(run.path))
    lines += [f"The report is {run.report}."] * run.report.exists()
    return "\n".join([*lines, f"The best model is {run.weights(best)}. Export it with: yolotf freeze --model={model}"])
