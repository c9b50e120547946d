"""What a run says of itself, before and after it trains."""

import shlex
from collections.abc import Mapping

from yolo.config.flags import format_value
from yolo.darknet.centres import is_anchor_free
from yolo.inference.evaluation import format_score
from yolo.metrics.voc import mean_score
from yolo.runs.folder import RunFolder
from yolo.support.errors import listed
from yolo.support.tables import class_table
from yolo.training.planning.plan import Plan

METRICS = {"ap": "mAP50-95", "ap50": "AP50"}  # Their keys in metrics.jsonl, and their titles.
Scores = Mapping[str, Mapping[str, float | None]]  # By metric, and then by class name.


def describe_plan(plan: Plan) -> str:
    """It goes into the report, which people share, so it names files without their folders."""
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
    frozen += ["batch-norm statistics"] if settings.freeze_batch_norm else []
    given = settings.restore or settings.weights
    origin = given if isinstance(given, str) else given and given.name
    origin = origin or ("COCO" if plan.start.origin == "coco" else "scratch")
    scoring += "; these images are trained on" if plan.splits.is_val_trained_on else ""
    rows = {
        "data": f"{plan.train.name}, {plan.train.images:,} images, {'cached' if plan.cache_train else 'streamed'}",
        "classes": f"{network.classes}: {listed(classes)}",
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
    text = "Classes:\n" + class_table(["", "old id", "new id", "head rows"], rows, concern=lambda row: row[3])
    if dropped := sorted(old_ids.keys() - set(classes), key=old_ids.__getitem__):
        text += f"\nNot in the data, so the new model will not detect them: {listed(dropped)}."
    return text


def describe_result(plan: Plan, run: RunFolder, old_scores: Scores | None) -> str:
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
        lines.append(
            class_table([METRICS[metric], *columns], rows, [["mean", *means]], lambda row: (row[-1] == "-", row[-1]))
        )
    model = shlex.quote(str(run.path))
    lines += [f"The report is {run.report}."] if run.report.exists() else []
    export = f"Export it with: yolotf freeze --model={model}"
    scores = by_step.get(best, {}).get("ap_per_class") or {}
    scored = [name for name, score in scores.items() if score is not None]
    new, old = (
        mean_score([each.get(name) or 0 for name in scored]) for each in (scores, (old_scores or {}).get("ap", {}))
    )
    if old and new is not None and new < old:
        verdict = (
            f"This run is worse than the model that it started from: mAP50-95 {format_score(new)} against "
            f"{format_score(old)}. Keep that model, or train again in a new --run_dir with more data, more --steps "
            f"or a lower --learning_rate. The run's own model is {run.weights(best)}."
        )
    elif not plan.val or plan.splits.is_val_trained_on:
        verdict = f"The model is {run.weights(best)}. It has not been validated on any held-out image. {export}"
    else:
        verdict = f"The {'best' if plan.picks_best else 'last'} model is {run.weights(best)}. {export}"
    return "\n".join([*lines, verdict])
