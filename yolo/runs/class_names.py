"""A model's class names: where they are stored, and which edits of them are safe."""

from contextlib import suppress
from pathlib import Path

from yolo.darknet.network import read_network
from yolo.darknet.weights import classes_that_fit, count_floats
from yolo.datasets.names import read_names
from yolo.runs.export_info import INFO_FILE, read_export_info
from yolo.runs.folder import RunFolder, step_of
from yolo.support.errors import YoloError, listed
from yolo.support.files import find_cfg
from yolo.support.storage import Location


def _read_names(path: Location, classes: int) -> list[str]:
    names = read_names(path)
    if len(names) != classes:
        raise YoloError(
            f"{path}: this lists {len(names)} names, but the model has {classes} classes. Give its own list."
        )
    return names


def require_same_order(path: Location, names: list[str], own: list[str], owner: Location) -> None:
    """A list may rename a model's classes. One that moves a name to another place would swap two of them."""
    is_numbered = own == list(map(str, range(len(own))))
    labels = {name: label for label, name in enumerate(own)}
    if not is_numbered and any(labels.get(name, label) != label for label, name in enumerate(names)):
        raise YoloError(
            f"{path}: this lists the model's class names in another order, which would swap the classes. "
            f"Put them in the order of {owner} ({listed(own)}), where each may be renamed."
        )


def renamed(path: Location, own: list[str], owner: Location) -> list[str]:
    require_same_order(path, names := _read_names(path, len(own)), own, owner)
    return names


def read_stored_names(path: Location, classes: int) -> list[str]:
    """A run's labels.txt or an export's model.names, which the user may have edited."""
    names, run = _read_names(path, classes), RunFolder(path.parent)
    if path == run.labels and len(own := run.trained_classes() or []) == classes:
        require_same_order(path, names, own, run.info_file)
    elif path.name == "model.names" and (path.parent / INFO_FILE).is_file():
        own = []
        with suppress(YoloError):
            own = read_export_info(path.parent).classes
        require_same_order(path, names, own, path.parent / INFO_FILE)
    return names


def stored_names(cfg: Location, weights: Location) -> Location | None:
    runs = [RunFolder(cfg.parent)] if cfg.name == "model.cfg" else []
    runs += [RunFolder(weights.absolute().parent.parent)] if step_of(weights) is not None else []
    stored = [run.labels for run in runs if run.info_file.is_file()]
    return next(
        (path for path in [*stored, cfg.with_suffix(".names"), weights.with_suffix(".names")] if path.is_file()), None
    )


def names_of_weights(cfg: Path, weights: Path) -> Path | None:
    """The names that lie with a cfg and its weights, unless they are for other classes than the weights have."""
    try:
        cfg_file = find_cfg(cfg)
        is_together = cfg_file.resolve().parent in weights.resolve().parents[:2]
        stored = stored_names(cfg_file if is_together else weights, weights)
        if not stored or len(read_names(stored)) != classes_that_fit(read_network(cfg_file), count_floats(weights)):
            return None
    except YoloError:  # Training reports what is wrong with the cfg or the weights.
        return None
    read_stored_names(stored, len(read_names(stored)))
    return Path(str(stored))
