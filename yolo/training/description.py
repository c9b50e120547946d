"""What a run says of itself, before and after it trains."""

import shlex
from collections.abc import Mapping

from yolo.config.flags import format_value
from yolo.console import table
from yolo.darknet.centres import is_anchor_free
from yolo.inference.evaluation import format_score
from yolo.metrics.voc import mean_score
from yolo.runs.folder import RunFolder
from yolo.training.plan import Plan

METRICS = {"ap": "mAP50-95", "ap50": "AP50"}  # Their keys in metrics.jsonl, and their titles.
Scores = Mapping[str, Mapping[str, float | None]]  # By metric, and then by class name.


def describe_plan(plan: Plan) -> str:
    network, settings, classes = plan.network, plan.settings, plan.start.classes
    scoring = (
        f"{plan.val.name}, {plan.val.images:,} images, every {min(plan.validate_every_steps, plan.steps):,} steps"
        if plan.val
        else "none"
    )
    anchors_wh = [] if is_anchor_free(network) else sorted(set(network.anchors_wh), key=sum)
    anchors = " ".join(f"{width:.4g}x{height:.4g}" for width, height in anchors_wh)
    frozen = [
        f"layers 0-{layers - 1}" + (f" before step {until:,.0f}" if until <= plan.steps else "")
        for layers, until in plan.stops
    ]
    frozen += ["batch-norm statistics"] * bool(settings.freeze_batch_norm)
    origin = settings.restore or settings.weights or ("COCO" if plan.start.origin == "coco" else "scratch")
    rows = {
        "data": f"{plan.train.name}, {plan.train.images:,} images, {'cached' if plan.cache_train else 'streamed'}",
        "classes": f"{network.classes}: {', '.join(classes[:10])}{', ...' * (network.classes > 10)}",
        "validation": scoring + ("" if plan.picks_best else "; the last model counts as the best"),
        "network": f"{network.path.name}, {network.floats:,} weights, from {origin}",
        "weights": plan.start.source and plan.initial.describe(),
        "frozen": "; ".join(frozen),
        "input": f"{settings.image_size}, {'letterboxed' if network.letterbox else 'stretched'}",
        "anchors": anchors and f"{anchors} ({'fitted to the data' if plan.has_fitted_anchors else 'from the cfg'})",
        "length": f"{plan.request.time}, in as many steps as fit" if plan.request.time else describe_length(plan),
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


def describe_length(plan: Plan) -> str:
    parts = f" in {plan.settings.subdivisions} parts" if (plan.settings.subdivisions or 1) > 1 else ""
    epochs = plan.steps * plan.batch_size / plan.train.images
    return f"{plan.steps:,} steps of {plan.batch_size} images{parts}, {epochs:.1f} epochs"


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
    """The scores per class of the best and the last model, and of the one that the run upgrades."""
    steps = run.checkpoint_steps()
    best, last = run.best_step(steps), steps[-1]
    by_step = {row["step"]: row for row in run.metrics() if row["ap50"] is not None}
    titles = {best: f"best (step {best})", last: f"last (step {last})"}
    lines = []
    for metric in reversed(METRICS):
        columns: dict[str, Mapping[str, float | None]] = {
            title: scores
            for step, title in titles.items()
            if (scores := by_step.get(step, {}).get(f"{metric}_per_class"))
        }
        if not columns:
            continue
        names = list(next(iter(columns.values())))
        if old_scores is not None:
            columns = {"old model": old_scores[metric]} | {f"new, {title}": column for title, column in columns.items()}
        rows = [[name, *(format_score(column.get(name)) for column in columns.values())] for name in names]
        means = [format_score(mean_score(list(column.values()))) for column in columns.values()]
        lines.append(table([[METRICS[metric], *columns], *rows, ["mean", *means]]))
    model = shlex.quote(str(run.path))
    lines += [f"The report is {run.report}."] * run.report.exists()
    return "\n".join([*lines, f"The best model is {run.weights(best)}. Export it with: yolotf freeze --model={model}"])
