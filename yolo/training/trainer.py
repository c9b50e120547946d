"""A run from start to end: plan it, claim its folder, train, and say what came of it."""

import logging
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from yolo.config.settings import TrainSettings
from yolo.errors import YoloError
from yolo.files import require_file
from yolo.runs.claim import claim
from yolo.runs.folder import RunFolder
from yolo.runtime import start_tensorflow
from yolo.training.cluster import Cluster, read_cluster
from yolo.training.description import Scores, describe_plan, describe_result
from yolo.training.identity import differences, shared_facts, start_or_resume, with_recorded_choices
from yolo.training.plan import Plan, plan_run

if TYPE_CHECKING:
    from yolo.training.devices import Devices

logger = logging.getLogger(__name__)


def train(settings: TrainSettings) -> RunFolder:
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
    with claim(run.path) if cluster.is_chief else nullcontext() as require_held:
        if cluster.is_chief:
            start_or_resume(plan, run)
            logger.info(f"Training in {run.path}:\n{describe_plan(plan)}")
            if plan.fallback:
                logger.warning(plan.fallback)
        share = max(1, plan.batch_size // (cluster.size * (settings.cpu_devices or 1)))
        start_tensorflow(onednn=share > plan.parts(share))  # See uses_onednn.
        from yolo.training.hosts import naming_lost_hosts

        with naming_lost_hosts(cluster):
            old_scores = _train_on_devices(plan, run, cluster, require_held, started)
    if cluster.is_chief:
        logger.info(describe_result(plan, run, old_scores))
        if plan.fallback:
            logger.warning(plan.fallback)
    return run


def _train_on_devices(
    plan: Plan, run: RunFolder, cluster: Cluster, require_held: Callable[[], None] | None, started: float
) -> Scores | None:
    """Returns the scores of the model that the run upgrades."""
    from yolo.training import hosts
    from yolo.training.devices import open_devices
    from yolo.training.loop import Loop
    from yolo.training.saves import Saves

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

    loop = Loop(plan, run, devices, Saves(plan, run, require_held) if require_held else None)
    if not loop.is_finished:
        with _stop_signals() as should_stop:
            loop.run(should_stop, started)
        plan = loop.plan
    elif loop.step == plan.steps:
        logger.info(f"{run.path} has already taken all its {plan.steps:,} steps. A new run needs a new --run_dir.")
    if loop.is_finished and cluster.is_chief:
        run.rotate(plan.settings.keep)
    old_scores = _score_old_model(plan, devices) if loop.is_finished else None
    hosts.anyone(cluster, False)  # No host leaves before the chief has saved.
    if not loop.is_finished:
        raise YoloError(f"{run.path}: stopped and saved at step {loop.step:,}. The same command resumes.")
    if loop.step < plan.steps:
        logger.info(
            f"Stopped early, at step {loop.step:,}: no better score within --patience={plan.settings.patience}."
        )
    return old_scores


@contextmanager
def _stop_signals() -> Iterator[Callable[[], bool]]:
    """Turns the first Ctrl-C or SIGTERM into a request to save and stop. A second one acts at once."""
    received = []

    def note(number: int, _: object) -> None:
        received.append(number)
        signal.signal(number, previous[signal.Signals(number)])

    previous = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield lambda: bool(received)
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _score_old_model(plan: Plan, devices: Devices) -> Scores | None:
    """The model that the run upgrades, at its own size and anchors, on the run's validation pictures."""
    source, names = plan.start.source, plan.start.scored_names
    if not (source and names and plan.val):
        return None
    from yolo.training.validation import Validator

    validator = Validator(source.network, source.arrays, names, plan.val, plan.val.images, devices, cache=False)
    return validator.score(validator.detect() or [])
