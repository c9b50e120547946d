"""A run from start to end: plan it, lock its folder, train, and say what came of it."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from yolo.config.settings import TrainSettings
from yolo.runs.folder import RunFolder
from yolo.runs.lock import hold_lock
from yolo.support.errors import YoloError
from yolo.support.files import require_file
from yolo.support.runtime import start_tensorflow
from yolo.training.callbacks.base import Callback
from yolo.training.distributed.cluster import Cluster, read_cluster
from yolo.training.planning.description import Scores, describe_plan, describe_result
from yolo.training.planning.identity import differences, shared_facts, start_or_resume, with_recorded_choices
from yolo.training.planning.plan import Plan, plan_run

if TYPE_CHECKING:
    from yolo.training.distributed.devices import Devices

logger = logging.getLogger(__name__)


class StoppedError(YoloError):
    """A callback has stopped the run, which has saved the step that it reached."""


def train(settings: TrainSettings, callbacks: Sequence[Callback] = ()) -> RunFolder:
    started, cluster, run = time.monotonic(), read_cluster(), RunFolder(settings.run_dir)
    if cluster.is_chief and run.info_file.exists():
        run.info()  # Another program's run.json is refused before any work.
    plan = plan_run(with_recorded_choices(settings, run) if cluster.is_chief else settings)
    if settings.preview:
        start_tensorflow()
        from yolo.training.preview import save_previews

        # Decoding the whole set for the cache would take longer than a few batches do.
        save_previews(replace(plan, cache_train=False), run.path / "preview", settings.preview)
        return run
    if cluster.is_chief and settings.restore and not run.checkpoint_steps():
        index = settings.restore.with_name(f"{settings.restore.name}.index")
        require_file(index, "a checkpoint with no suffix to --restore, as in runs/old/backup/model.ckpt-500")
    with hold_lock(run.path) if cluster.is_chief else nullcontext() as require_held:
        if cluster.is_chief:
            start_or_resume(plan, run)
            logger.info(f"Training in {run.path}:\n{describe_plan(plan)}")
            if plan.fallback:
                logger.warning(plan.fallback)
        share = max(1, plan.batch_size // (cluster.size * (settings.cpu_devices or 1)))
        start_tensorflow(onednn=share > plan.parts(share))  # See uses_onednn.
        from yolo.training.distributed.hosts import naming_lost_hosts

        with naming_lost_hosts(cluster):
            old_scores = _train_on_devices(plan, run, cluster, require_held, callbacks, started)
    if cluster.is_chief:
        logger.info(describe_result(plan, run, old_scores))
        if plan.fallback:
            logger.warning(plan.fallback)
    return run


def _train_on_devices(
    plan: Plan,
    run: RunFolder,
    cluster: Cluster,
    require_held: Callable[[], None] | None,
    callbacks: Sequence[Callback],
    started: float,
) -> Scores | None:
    """Returns the scores of the model that the run upgrades."""
    from yolo.training.distributed import hosts
    from yolo.training.distributed.devices import open_devices
    from yolo.training.engine.checkpoints import Checkpointer
    from yolo.training.engine.loop import Loop

    devices = open_devices(plan, cluster)
    logger.info(f"  {'devices':<14}{devices}")
    # Only the chief knows whether the steps have been fitted to --time already.
    fixed_steps = hosts.gather(cluster, None if plan.request.time else plan.steps)[0]
    if plan.request.time and fixed_steps:
        plan = plan.with_steps(fixed_steps)
    facts = hosts.gather(cluster, shared_facts(plan) | {"the set of devices": str(devices)})
    for rank, theirs in enumerate(facts):
        for name, (chiefs, other) in differences(facts[0], theirs).items():
            raise YoloError(f"{name} is {chiefs} on host 0, but {other} on host {rank}. Make it the same on all hosts.")

    loop = Loop(plan, run, devices, Checkpointer(plan, run, require_held) if require_held else None)
    if not loop.is_finished:
        with ExitStack() as stack:
            for callback in callbacks:
                stack.enter_context(callback.running())
                stack.callback(setattr, callback, "should_stop", False)  # So that it can serve another run.
            loop.run(
                lambda fixed: [*_own_callbacks(fixed, run), *callbacks] if cluster.is_chief else [],
                lambda: any(callback.should_stop for callback in callbacks),
                started,
            )
        plan = loop.plan
    elif loop.step == plan.steps:
        logger.info(f"{run.path} has already taken all its {plan.steps:,} steps. A new run needs a new --run_dir.")
    if loop.is_finished and cluster.is_chief:
        run.rotate(plan.settings.keep)
    old_scores = _score_old_model(plan, devices) if loop.is_finished else None
    hosts.anyone(cluster, False)  # No host leaves before the chief has saved.
    if not loop.is_finished:
        raise StoppedError(f"{run.path}: stopped and saved at step {loop.step:,}. The same command resumes.")
    if loop.step < plan.steps:
        logger.info(
            f"Stopped early, at step {loop.step:,}: no better score within --patience={plan.settings.patience}."
        )
    return old_scores


def _own_callbacks(plan: Plan, run: RunFolder) -> list[Callback]:
    """Those that every run has. The findings come before the metrics that name a step as the best."""
    from yolo.training.callbacks.metrics_log import MetricsLog
    from yolo.training.callbacks.report import Report
    from yolo.training.callbacks.tensorboard import TensorBoard

    return [Report(plan, run), MetricsLog(plan, run), TensorBoard()]


def _score_old_model(plan: Plan, devices: Devices) -> Scores | None:
    """The model that the run upgrades, at its own size and anchors, on the run's validation images."""
    source, names = plan.start.source, plan.start.scored_names
    if not (source and names and plan.val):
        return None
    from yolo.training.engine.validation import Validator

    validator = Validator(source.network, source.arrays, names, plan.val, plan.val.images, devices, cache=False)
    return validator.score(validator.detect() or [])
