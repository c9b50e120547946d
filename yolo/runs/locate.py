"""Finding the model that a user's path means: a run folder, a checkpoint, a cfg with weights, or an export."""

import logging
from pathlib import Path
from typing import NamedTuple

from yolo.config.settings import ModelSettings
from yolo.darknet.network import Network, read_network
from yolo.darknet.weights import Arrays, read_weights
from yolo.importers.pretrained import CHECKSUMS, is_pretrained, read_pretrained
from yolo.runs import foreign
from yolo.runs.class_names import read_stored_names, renamed, stored_names
from yolo.runs.damage import checkpoint_arrays, checkpoint_in_place_of
from yolo.runs.export_info import INFO_FILE, ModelInfo, read_embedded_info, read_export_info
from yolo.runs.folder import CHECKPOINT_NAME, RunFolder
from yolo.runs.foreign import ForeignModel
from yolo.support.errors import YoloError
from yolo.support.files import PathArg, find_cfg, find_config, require_file
from yolo.support.ownership import Ledger
from yolo.support.storage import Location, RemotePath, as_location

logger = logging.getLogger(__name__)

EXPORT_SUFFIXES = (".onnx", ".tflite", ".pb")  # With the usually faster first.


class DarknetModel(NamedTuple):
    network: Network
    arrays: Arrays
    names: list[str]
    path: Location  # Of the weights.
    run: RunFolder | None = None

    @property
    def info(self) -> ModelInfo:
        return ModelInfo.of(self.network, self.names)


class DarknetFiles(NamedTuple):
    cfg: Path
    weights: Path
    names: Path | None


class ExportedModel(NamedTuple):
    info: ModelInfo
    path: Location


Model = DarknetModel | ExportedModel | ForeignModel


def locate_from_settings(settings: ModelSettings) -> Model:
    model = locate_model(settings.model, settings.weights, settings.labels, settings.image_size, settings.checkpoint)
    logger.info(f"Model: {model.path}")
    return model


def locate_model(
    model: PathArg | RemotePath,
    weights: PathArg | None = None,
    labels: PathArg | None = None,
    image_size: tuple[int, int] | None = None,
    checkpoint: str | int = "best",
) -> Model:
    """Reads and checks a model's files. The arguments are those of `yolo.load`."""
    path = _main_file(as_location(model))
    weights_file, labels_file = (Path(given) if given else None for given in (weights, labels))
    is_export = path.suffix.lower() in EXPORT_SUFFIXES or (path / "saved_model.pb").is_file()
    if checkpoint != "best" and (is_export or not path.is_dir()):
        raise YoloError(f"{path}: --checkpoint picks a model from a run folder, and this is not one. Leave it out.")
    if path.suffix.lower() in foreign.SUFFIXES and not _is_our_graph(path):
        return foreign.locate_foreign(path, weights_file, labels_file, image_size)

    is_saved = path.is_dir() or path.suffix.lower() == ".weights" or CHECKPOINT_NAME.fullmatch(path.name)
    if weights and (is_export or is_saved):
        raise YoloError(f"{path}: --weights goes with a .cfg. Give the cfg as --model, or leave --weights out.")
    if is_export:
        return _from_export(path, labels_file, image_size)
    if is_pretrained(path):
        if weights:
            raise YoloError(
                f"{path}: this model has its own weights. Leave --weights out, or give their cfg as --model."
            )
        located = DarknetModel(*read_pretrained(str(path)))
    else:
        located = _from_saved(path, str(checkpoint)) if is_saved else _from_cfg(_find_cfg(path), weights_file)
    if labels_file:
        located = located._replace(names=renamed(labels_file, located.names, located.path))
    network = located.network.with_size(image_size) if image_size else located.network
    if network.array_shapes() != located.network.array_shapes():
        raise YoloError(f"{network.path}: its weights fit only its own size of input. Leave --image_size out.")
    return located._replace(network=network)


def locate_network(model: Location) -> Network:
    """The layers alone: of a cfg, a run or export folder, or a pretrained model."""
    return read_pretrained(str(model)).network if is_pretrained(model) else read_network(find_cfg(model))


def darknet_files(path: Path) -> DarknetFiles | None:
    """Those of a run folder, a checkpoint, an export folder or a .weights file. For a cfg, None."""
    if named := CHECKPOINT_NAME.fullmatch(path.name):
        path = Path(str(RunFolder(path.absolute().parent.parent).weights(int(named[1]))))
    if not (path.is_dir() or path.suffix.lower() in (".weights", *EXPORT_SUFFIXES)):
        return None
    model = locate_model(path)
    if isinstance(model, DarknetModel) and (named := CHECKPOINT_NAME.fullmatch(model.path.name)):
        model = model._replace(path=RunFolder(model.path.parent.parent).weights(int(named[1])))
    if not isinstance(model, DarknetModel) or not model.path.is_file():
        raise YoloError(
            f"{path}: training starts from Darknet files, and this has none. Give the run folder or its cfg."
        )
    names = stored_names(model.network.path, model.path)
    return DarknetFiles(Path(str(model.network.path)), Path(str(model.path)), Path(str(names)) if names else None)


def _main_file(path: Location) -> Location:
    """An export folder means its most capable file. A run's backup and binaries folders mean the run."""
    for run in (RunFolder(path.parent), RunFolder(path.parent.parent)):
        if path in (run.backup, run.binaries, run.pointer) and run.info_file.is_file():
            return run.path
    if path.is_dir() and (path / INFO_FILE).is_file() and not RunFolder(path).info_file.exists():
        files, order = read_export_info(path).files, [".cfg", *EXPORT_SUFFIXES, "", ".mlpackage"]

        def rank(name: str) -> tuple[bool, bool, int]:
            is_reduced = files[name].get("precision", "float32") != "float32"
            return "suppression" in files[name], is_reduced, order.index(Path(name).suffix)

        usable = [name for name in files if Path(name).suffix in order and (path / name).exists()]
        if not usable:
            raise YoloError(f"{path}: the files that its {INFO_FILE} lists are gone. Freeze the model again.")
        path /= min(usable, key=rank)
    if path.suffix.lower() == ".mlpackage":
        raise YoloError(f"{path}: yolotf cannot run Core ML. Give the run folder, or another export of it.")
    return path.parent if path.name == "saved_model.pb" else path


def _is_our_graph(path: Location) -> bool:
    """A .pb cannot describe itself, so it goes by the model.json beside it."""
    try:
        return path.suffix.lower() == ".pb" and any(
            name.endswith(".pb") for name in read_export_info(path.parent).files
        )
    except YoloError:
        return False


def _from_export(path: Location, labels: Path | None, image_size: tuple[int, int] | None) -> ExportedModel:
    if not path.is_dir():
        require_file(path, "a file that freeze wrote")
    is_graph = path.suffix.lower() == ".pb"
    model = ExportedModel(
        read_export_info(path.parent).of_file(path.name) if is_graph else read_embedded_info(path), path
    )
    if Ledger(path.parent).has_changed(path):
        logger.warning(f"{path}: this has changed since yolotf wrote it. If you did not change it, export it again.")
    if image_size and tuple(image_size) != model.info.size_wh:
        raise YoloError(f"{path}: an export has a fixed input. Freeze it again with that --image_size.")
    if labels:
        model.info.classes = renamed(labels, model.info.classes, path)
    return model


def _find_cfg(path: Location) -> Location:
    try:
        return find_config(path, ".cfg")
    except YoloError:
        if path.suffix.lower() == ".cfg":
            raise
        raise YoloError(
            f"{path}: no such model. Give a run folder, a checkpoint, a .cfg, an exported file, "
            f"or one of {', '.join(CHECKSUMS)}."
        ) from None


def _from_cfg(cfg: Location, weights: Location | None) -> DarknetModel:
    network = read_network(cfg)
    if weights is None:
        weights = cfg.with_suffix(".weights")
        if not weights.is_file():
            raise YoloError(f"{cfg}: a cfg holds no weights. Name their file with --weights.")
    checkpoint = checkpoint_in_place_of(weights)
    arrays = checkpoint_arrays(checkpoint, network) if checkpoint else read_weights(weights, network)
    stored = stored_names(cfg, weights)
    names = read_stored_names(stored, network.classes) if stored else list(map(str, range(network.classes)))
    return DarknetModel(network, arrays, names, checkpoint or weights)


def _from_saved(path: Location, choice: str) -> DarknetModel:
    """A run folder, or one of its checkpoints, or a .weights file."""
    named = CHECKPOINT_NAME.fullmatch(path.name)
    run = RunFolder(path if not named and path.is_dir() else path.absolute().parent.parent)
    if path.suffix.lower() == ".weights":
        cfg = run.cfg if run.info_file.is_file() else path.with_suffix(".cfg")
        if not cfg.is_file():
            raise YoloError(f"{path}: weights need their cfg. Give that as --model, and this file as --weights.")
        return _from_cfg(cfg, path)
    if not run.info_file.is_file():
        raise YoloError(f"{path}: this is not a run folder or part of one. Give the --run_dir of a training run.")

    step = _choose_step(run, named[1] if named else choice)
    network = read_network(run.cfg)
    names = read_stored_names(run.labels, network.classes)
    is_checkpoint = step in run.checkpoint_steps() and (named or not run.weights(step).is_file())
    if checkpoint := run.checkpoint(step) if is_checkpoint else checkpoint_in_place_of(run.weights(step)):
        return DarknetModel(network, checkpoint_arrays(checkpoint, network), names, checkpoint, run)
    return DarknetModel(network, read_weights(run.weights(step), network), names, run.weights(step), run)


def _choose_step(run: RunFolder, choice: str) -> int:
    steps = run.saved_steps()
    if not steps:
        raise YoloError(f"{run.path}: this run has saved no model yet. Let it train for longer.")
    known = {"best": run.best_step(steps), "last": steps[-1]} | {str(step): step for step in steps}
    if choice not in known:
        raise YoloError(f"{run.path}: there is no checkpoint {choice!r}. Choose from: {', '.join(known)}.")
    return known[choice]
