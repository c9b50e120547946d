"""What makes two commands the same run, and the files by which a run folder remembers it."""

import hashlib
import logging
from collections.abc import Mapping

from yolo.config.flags import flag_values, format_flagfile, parse_flags, read_arguments
from yolo.config.registry import Spec
from yolo.config.settings import TrainSettings
from yolo.config.values import Seconds
from yolo.darknet.network import read_network
from yolo.datasets.names import format_names
from yolo.datasets.records import KEY_TYPE
from yolo.runs.folder import RunFolder, RunInfo
from yolo.support.errors import YoloError
from yolo.training.callbacks.error_analysis import read_analysis
from yolo.training.planning.plan import Plan
from yolo.training.planning.recipes import DARKNET_LOSS
from yolo.training.planning.start import DEFAULT_STARTS, Start

logger = logging.getLogger(__name__)

_PATHS = {"data", "run_dir", "model", "weights", "weights_labels", "plugins"}  # These may move.
# These would not suit another host or start, so settings.flags leaves them out.
_UNRECORDED = {"profile": False, "gpus": None, "gpu_memory_fraction": None}
_HOST_SETTINGS = {"cache", "cpu_devices", "keep", *_UNRECORDED}  # These may differ between hosts.
# How a run is carried out and recorded, which may change when it resumes.
_FREE_SETTINGS = _HOST_SETTINGS | {"xla", "precision", "sync_batch_norm", "subdivisions", "patience"}
_FREE_SETTINGS |= {"keep_every_hours", "meta_once", "save_variables", "save_every_steps", "validate_every_steps"}
_CHOSEN_BY_RULE = (
    "image_size",
    "letterbox",
    "batch_size",
    "learning_rate",
    "loss",
    "freeze_layers",
    "freeze_batch_norm",
)


def with_recorded_choices(settings: TrainSettings, run: RunFolder) -> TrainSettings:
    """A run goes on as it began, also if a download now fails, or a newer release would choose otherwise."""
    if not (run.info_file.exists() and (run.saved_steps() or run.metrics())):
        return settings
    recorded, time_seconds = _recorded(run), run.info().time_seconds
    if settings.time and settings.time != time_seconds:
        before = Seconds(time_seconds) if time_seconds else "not set"
        raise _another_run(run, [f"--time was {before} and is now {settings.time}"])
    # Leaving --keep out of a later command must not remove saves that the run was told to keep.
    choices: dict[str, object] = {} if "keep" in settings.model_fields_set else {"keep": recorded.keep}
    if not (settings.weights_labels or recorded.weights_labels):
        choices["weights_labels"] = None  # As a choice, this keeps the names beside the weights from being read.
    if not (settings.model or settings.weights) and (recorded.model, recorded.weights) in DEFAULT_STARTS:
        choices |= {"model": recorded.model, "weights": recorded.weights}
    if settings.time or (not (settings.steps or settings.epochs) and settings.recipe == "modern"):
        choices |= {"steps": recorded.steps, "time": None}
    if settings.recipe == recorded.recipe:
        choices |= {name: getattr(recorded, name) for name in _CHOSEN_BY_RULE if getattr(settings, name) is None}
        if settings.augment.mosaic is None and settings.recipe == "modern":
            choices["augment"] = settings.augment.model_copy(update={"mosaic": recorded.augment.mosaic})
    return settings.model_copy(update=choices)


def _recorded(run: RunFolder) -> TrainSettings:
    """A run of 0.3.0 or before records no --letterbox, and leaves out the loss if that was the default."""
    recorded = parse_flags(TrainSettings, [f"--flagfile={run.settings}"], runs_plugins=False)
    if recorded.letterbox is not None:
        return recorded
    network = read_network(run.cfg)
    implied: dict[str, object] = {"letterbox": network.letterbox}
    if recorded.recipe == "modern" and not recorded.loss:
        implied["loss"] = Spec("ModernLoss") if network.anchor_heads else DARKNET_LOSS
    return recorded.model_copy(update=implied)


def start_or_resume(plan: Plan, run: RunFolder) -> None:
    """Writes the run's description, unless the folder holds another run, or a file of the user's is in the way."""
    info, ledger = _describe(plan), run.ledger
    is_begun = run.info_file.exists() and bool(run.saved_steps() or run.metrics() or ledger.lists(run.pointer))
    if is_begun:
        _require_same_run(plan, run, info)
        stored = run.info()
        info.pinned_steps, info.time_seconds = stored.pinned_steps, stored.time_seconds
    if not run.info_file.exists():
        for path in (run.metrics_file, *run.backup.glob("*"), *run.binaries.glob("*")):
            if path.exists():
                raise YoloError(f"{path}: a new run would overwrite this. Choose another --run_dir.")
    elif not ledger.file.exists():
        _adopt(run, is_begun)
    if is_begun:
        ledger.adopt([run.metrics_file])  # Its lines are read back and kept, also where the user has mended one.
    described = {run.cfg: plan.network.to_cfg(), run.labels: format_names(plan.start.classes)}
    # A run that goes on leaves these as they are: the user may have renamed a class, or added a comment.
    described = {path: text for path, text in described.items() if not (is_begun and path.exists())}
    ledger.require_free(run.info_file, run.report, run.findings, run.pointer, run.training_images, *described)
    ledger.require_free(*([run.settings, run.metrics_file] if not is_begun else []))
    if not is_begun:
        ledger.tidy()
    run.write_info(info)
    for path, text in described.items():
        ledger.write(path, text)
    ledger.write(run.training_images, plan.splits.trained_keys.astype(KEY_TYPE).tobytes())
    write_settings(plan, run)
    for folder in (run.backup, run.binaries):
        folder.mkdir(parents=True, exist_ok=True)


def _describe(plan: Plan) -> RunInfo:
    return RunInfo(
        records_sha256=plan.train.digest,
        weights_sha256=_digest_start(plan.start),
        picks_best=plan.picks_best,
        time_seconds=plan.request.time,
        classes=plan.start.classes,
        val_split=plan.val.name if plan.val else None,
        most_boxes=plan.survey.most_boxes,
    )


def _adopt(run: RunFolder, is_begun: bool) -> None:
    """Starts the ledger of a run that has none, with the files that a run would have written."""
    files = [run.info_file, run.metrics_file, run.pointer, run.training_images]
    files += [file for step in run.saved_steps() for file in run.files_of(step) if file.suffix != ".weights"]
    files += [
        weights for weights in map(run.weights, run.saved_steps()) if weights.is_file() and not run.is_damaged(weights)
    ]
    files += ([run.cfg, run.labels] if not is_begun else []) + ([run.findings] if read_analysis(run.findings) else [])
    if run.report.is_file() and b"<title>Run: " in run.report.read_bytes():
        files.append(run.report)
    if run.settings.is_file() and all(line.startswith(b"--") for line in run.settings.read_bytes().splitlines()):
        files.append(run.settings)
    run.ledger.adopt(files)


def write_settings(plan: Plan, run: RunFolder) -> None:
    """A file that the user has edited stays. It has been found to describe the same run."""
    changes: dict[str, object] = dict(_UNRECORDED)
    if run.settings.exists():
        if not run.ledger.owns(run.settings):
            return
        if not plan.settings.plugins:
            changes["plugins"] = tuple(read_arguments(TrainSettings, [f"--flagfile={run.settings}"]).withheld) or None
    run.ledger.write(run.settings, format_flagfile(plan.settings.model_copy(update=changes)))


def shared_facts(plan: Plan) -> dict[str, str]:
    """What all hosts of a run must agree on."""
    own = _PATHS | _HOST_SETTINGS | {"restore"}
    return {f"--{name}": value for name, value in flag_values(plan.settings).items() if name not in own} | {
        "the digest of the records": plan.train.digest[:12],
        "the digest of the network": hashlib.sha256(plan.network.to_cfg().encode()).hexdigest()[:12],
        "the order of the classes": ", ".join(plan.start.classes),
        "the count of validation images": str(plan.val and plan.val.images),
    }


def differences(first: Mapping[str, str], second: Mapping[str, str]) -> dict[str, tuple[str, str]]:
    names = sorted(name for name in first.keys() | second.keys() if first.get(name) != second.get(name))
    return {name: (first.get(name, "not set"), second.get(name, "not set")) for name in names}


def _digest_start(start: Start) -> str | None:
    """Of the weights, and of their names if given: those decide the order of the classes."""
    if not start.source:
        return None
    with start.source.path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update("\n".join(start.old_classes or []).encode())
    return digest.hexdigest()


def _another_run(run: RunFolder, changes: list[str], way_back: str | None = None) -> YoloError:
    """`way_back` says how to resume it, where its own settings are not enough."""
    way_back = way_back or f"give --flagfile={run.settings} with no flag that changes it"
    return YoloError(
        f"{run.path}: this folder holds another run ({'; '.join(changes)}). Choose a new --run_dir"
        + (f", with --model={run.path} to start from what this one has learnt" if run.saved_steps() else "")
        + f". To resume it instead, {way_back}."
    )


def _require_same_run(plan: Plan, run: RunFolder, info: RunInfo) -> None:
    before, now = flag_values(_recorded(run)), flag_values(plan.settings)
    changed = {
        name: f"--{name} was {old} and is now {new}"
        for name, (old, new) in differences(before, now).items()
        if name not in _PATHS and name not in _UNRECORDED
    }
    changes = [words for name, words in changed.items() if name not in _FREE_SETTINGS]
    stored, ways_back = run.info(), []
    if stored.records_sha256 != info.records_sha256:
        changes.insert(0, "the training records differ")
        ways_back.append("give the records as they were when it began")
    if stored.weights_sha256 != info.weights_sha256:
        changes.append("it started from other --weights or --weights_labels")
        ways_back.append("give the weights and names that it began with")
    if not changes and read_network(run.cfg).to_cfg() != plan.network.to_cfg():
        changes.append("the network differs")
        ways_back.append("give the cfg as it was when it began")
    # One .weights file or one line of metrics alone is a first checkpoint that was cut short.
    had_checkpoints = run.ledger.lists(run.pointer) if run.ledger.file.exists() else len(run.metrics()) > 1
    if not run.checkpoint_steps() and (had_checkpoints or len(run.saved_steps()) > 1):
        changes.append("its checkpoints are gone")
        ways_back.append("put its backup folder back")
    if changes:
        raise _another_run(run, changes, " and ".join(ways_back))
    if changed:
        logger.info(f"Changed since the last start: {'; '.join(changed.values())}.")
