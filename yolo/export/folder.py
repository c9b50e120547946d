"""What becomes of an earlier export in the folder. One folder never mixes two models, and no format is lost."""

import hashlib
from collections.abc import Collection
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from yolo.datasets.names import format_names
from yolo.runs.export_info import INFO_FILE, ExportInfo, read_export_info
from yolo.runs.locate import DarknetModel, locate_model
from yolo.support.errors import YoloError
from yolo.support.ownership import Ledger
from yolo.support.storage import Location, relative_name


class Handover(NamedTuple):
    ledger: Ledger
    staying: dict[str, dict[str, Any]]  # The entries of model.json for the same model's other files.
    leaving: set[str]
    keep_in: Path | None  # Where another model's files go, if the new export lacks some of their formats.
    replaces_a_model: bool


def model_digest(model: DarknetModel) -> str:
    digest = hashlib.sha256(repr((model.network.to_cfg(), model.names)).encode())
    for array in model.arrays.values():
        digest.update(array.tobytes())
    return digest.hexdigest()


def plan_handover(folder: Path, names: Collection[str], digest: str) -> Handover:
    """For writing the files with these names. It raises if a file of the user's is in the way."""
    earlier = read_export_info(folder) if (folder / INFO_FILE).exists() else None
    ledger = Ledger(folder, "freeze", (lambda path: _is_as_listed(path, folder, earlier)) if earlier else None)
    files = earlier.files if earlier else {}
    # Only plain names count, so that no model.json can reach outside its folder.
    present = {
        name: facts for name, facts in files.items() if Path(name).name == name != ".." and (folder / name).exists()
    }
    is_other = bool(earlier and earlier.model_sha256 != digest)
    staying = {} if is_other else {name: facts for name, facts in present.items() if name not in names}
    leaving = {INFO_FILE, *(present.keys() - staying.keys())}
    ledger.require_free(*(folder / name for name in sorted({*leaving, *names})))
    keep_in = None
    if is_other and present.keys() - set(names):
        keep_in = next(path for number in count(1) if not (path := folder / f"earlier-{number}").exists())
    return Handover(ledger, staying, leaving, keep_in, is_other)


def _is_as_listed(path: Location, folder: Path, info: ExportInfo) -> bool:
    """For an export with no ledger. The text files, which people edit, are compared with what model.json says."""
    name, _, inner = relative_name(path, folder).partition("/")
    if name not in info.files:
        return name == INFO_FILE
    if name == "model.names":
        return path.read_bytes() == format_names(info.classes).encode()
    if name in ("model.cfg", "model.weights"):
        try:
            model = locate_model(folder / "model.cfg")
        except YoloError:
            return False
        assert isinstance(model, DarknetModel)
        is_plain = name != "model.cfg" or path.read_bytes() == model.network.to_cfg().encode()
        return is_plain and model_digest(model._replace(names=info.classes)) == info.model_sha256
    return not inner or inner in info.files[name].get("contents", ())
