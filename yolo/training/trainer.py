"""A run from start to end: plan it, claim its folder, train, and say what came of it."""

import hashlib
import logging
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import filelock

from yolo.config.flags import flag_values, format_flagfile, parse_flags
from yolo.config.settings import TrainSettings
from yolo.darknet.network import read_network
from yolo.datasets.names import write_names
from yolo.errors import YoloError
from yolo.files import write_json, write_text
from yolo.runs.folder import RunFolder, RunInfo
from yolo.runtime import start_tensorflow
from yolo.training.description import Scores, describe_plan, describe_result
from yolo.training.plan import Plan, plan_run
from yolo.training.start import Start

logger = logging.getLogger(__name__)

# Settings that may change when a run resumes. Files are compared by content, not by path.
_FREE_SETTINGS = {"data", "run_dir", "model", "weights", "weights_labels", "keep", "cache", "xla", "cpu_devices"}
_FREE_SETTINGS |= {"save_every_steps", "validate_every_steps"}


def train(settings: TrainSettings) -> RunFolder:
    plan, run = plan_run(settings), RunFolder(settings.run_dir)
    if settings.preview:
        start_tensorflow()
        from yolo.training.preview import save_previews

        # Decoding the whole set for the cache would take longer than a few batches do.
        save_previews(replace(plan, cache_train=False), run.path / "preview", settings.preview)
        return run
    with _claim(run):
        _start_or_resume(plan, run)
        if run.checkpoint_steps()[-1:] == [plan.steps]:
            run.rotate(settings.keep)
            logger.info(f"{run.path} has already taken all its {plan.steps:,} steps. A new run needs a new --run_dir.")
        else:
            logger.info(f"Training in {run.path}:\n{describe_plan(plan)}")
            devices = settings.cpu_devices or 1
            start_tensorflow(onednn=plan.batch_size > devices * plan.parts_per_device(devices))  # See uses_onednn.
            from yolo.training.loop import Loop

            loop = Loop(plan, run)
            with _stop_signals() as should_stop:
                loop.run(should_stop)
            if loop.step < plan.steps:
                raise YoloError(f"{run.path}: stopped and saved at step {loop.step:,}. The same command resumes.")
    logger.info(describe_result(run, _score_old_model(plan)))
    return run


@contextmanager
def _claim(run: RunFolder) -> Iterator[None]:
    """The system holds the lock, so a run that dies leaves none."""
    run.path.mkdir(parents=True, exist_ok=True)
    try:
        with filelock.FileLock(run.path / ".lock", blocking=False):
            yield
    except filelock.Timeout:
        raise YoloError(
            f"{run.path}: another run is using this folder. Stop it, or choose another --run_dir."
        ) from None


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


def _start_or_resume(plan: Plan, run: RunFolder) -> None:
    content = repr((plan.train.classes, [shard.sha256 for shard in plan.train.shards]))
    info = RunInfo(
        records_sha256=hashlib.sha256(content.encode()).hexdigest(),
        weights_sha256=_digest_start(plan.start),
        picks_best=plan.picks_best,
    )
    if not run.info_file.exists():
        for path in (run.cfg, run.labels, run.settings, run.metrics_file, run.backup, run.binaries):
            if path.exists():
                raise YoloError(f"{path}: a new run would overwrite this. Choose another --run_dir.")
    elif run.saved_steps():
        _require_same_run(plan, run, info)
    write_json(run.info_file, info.model_dump())
    write_text(run.cfg, plan.network.to_cfg())
    write_names(run.labels, plan.start.classes)
    write_text(run.settings, format_flagfile(plan.settings))
    run.backup.mkdir(exist_ok=True)
    run.binaries.mkdir(exist_ok=True)
    run.sweep()


def _digest_start(start: Start) -> str | None:
    """Of the weights, and of their names if given: those decide the order of the classes."""
    if not start.source:
        return None
    with start.source.path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update("\n".join(start.old_classes or []).encode())
    return digest.hexdigest()


def _require_same_run(plan: Plan, run: RunFolder, info: RunInfo) -> None:
    before, now = flag_values(parse_flags(TrainSettings, [f"--flagfile={run.settings}"])), flag_values(plan.settings)
    changes = [
        f"--{name} was {before.get(name, 'not set')} and is now {now.get(name, 'not set')}"
        for name in sorted((before.keys() | now.keys()) - _FREE_SETTINGS)
        if before.get(name) != now.get(name)
    ]
    stored = run.info()
    if stored.records_sha256 != info.records_sha256:
        changes.insert(0, "the training records differ")
    if stored.weights_sha256 != info.weights_sha256:
        changes.append("it started from other --weights or --weights_labels")
    if not changes and read_network(run.cfg).to_cfg() != plan.network.to_cfg():
        changes.append("the network differs")
    # One .weights file alone is a first save that was cut short.
    if not run.checkpoint_steps() and len(run.saved_steps()) > 1:
        changes.append("its checkpoints are gone")
    if changes:
        raise YoloError(
            f"{run.path}: this folder holds another run ({'; '.join(changes)}). "
            f"Choose a new --run_dir, or resume it with --flagfile={run.settings}."
        )


def _score_old_model(plan: Plan) -> Scores | None:
    """The model that the run upgrades, at its own size and anchors, on the run's validation pictures."""
    source, names = plan.start.source, plan.start.old_classes
    if not (source and names and plan.val) or set(names).isdisjoint(plan.start.classes):
        return None
    start_tensorflow()
    from yolo.training.validation import Validator

    return Validator(source.network, source.arrays, names, plan.val, cache=False).score()
