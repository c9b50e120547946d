"""Writing an export folder. No file is left there until it has been reloaded and compared with the model.

A format is a module with `write(model, folder)`, which describes the files that it wrote, the main one first, and
`reload(folder)`, which gives an engine.
"""

import hashlib
import logging
from pathlib import Path
from typing import Any

import numpy as np

from yolo.config.settings import FreezeSettings
from yolo.console import table
from yolo.errors import YoloError
from yolo.files import staged_output, write_json
from yolo.runs.export_info import INFO_FILE, ExportInfo, read_export_info
from yolo.runs.locate import DarknetModel, locate_from_settings
from yolo.runtime import start_tensorflow

logger = logging.getLogger(__name__)

TOLERANCE = 1e-3


def export_model(settings: FreezeSettings) -> Path:
    """Writes the export folder and returns its path."""
    model = locate_from_settings(settings)
    if not isinstance(model, DarknetModel):
        raise YoloError(f"{model.path}: this is already frozen. Give the run folder, or the cfg and weights.")
    home = model.run.path if model.run and isinstance(model.run.path, Path) else Path()
    folder = settings.output_dir or home / "export"
    if model.path.resolve().parent == folder.resolve():
        raise YoloError(f"{folder}: the model's own weights are in this folder. Choose another --output_dir.")
    info = _describe(model)
    earlier = read_export_info(folder) if (folder / INFO_FILE).exists() else None
    replaceable = {INFO_FILE, *earlier.files} if earlier else set()

    with staged_output(folder, INFO_FILE, replaceable) as scratch:
        written = _write_and_check(model, settings.formats, scratch)
        # Other formats of the same model stay. Those of another model would no longer match model.json.
        if earlier and earlier.model_sha256 == info.model_sha256:
            info.files |= {name: facts for name, facts in earlier.files.items() if (folder / name).exists()}
            replaceable -= info.files.keys() - written.keys()
        info.files |= written
        write_json(scratch / INFO_FILE, info.model_dump())

    rows = [
        [name, f"{(folder / name).stat().st_size:,}", f"{facts['max_difference']:.1e}" if facts else ""]
        for name, facts in written.items()
    ]
    replaced = ", in place of an earlier model" if earlier and earlier.model_sha256 != info.model_sha256 else ""
    logger.info(f"Wrote to {folder}{replaced}:\n{table([['', 'bytes', 'difference when reloaded'], *rows])}")
    return folder


def _describe(model: DarknetModel) -> ExportInfo:
    network, (width, height) = model.network, model.network.size_wh
    digest = hashlib.sha256(repr((network.to_cfg(), model.names)).encode())
    for array in model.arrays.values():
        digest.update(array.tobytes())
    preprocessing: dict[str, Any] = {
        "channels": "RGB",
        "range": [0, 1],
        "interpolation": "bilinear, half-pixel centres",
    }
    if network.letterbox:
        preprocessing["before_blobFromImage"] = "fit the picture inside the input, centred on grey 128"
    blob = {"scalefactor": 1 / 255, "size": [width, height], "mean": [0, 0, 0], "swapRB": True, "crop": False}
    return ExportInfo(
        classes=model.names,
        width=width,
        height=height,
        resize="letterbox" if network.letterbox else "stretch",
        preprocessing=preprocessing | {"blobFromImage": blob},
        model_sha256=digest.hexdigest(),
        files={},
    )


def _write_and_check(model: DarknetModel, formats: tuple[str, ...], folder: Path) -> dict[str, dict[str, Any]]:
    start_tensorflow()
    from yolo.export import darknet_files, frozen_graph
    from yolo.inference.engines import NetworkEngine

    probe = np.random.default_rng(0).random((2, *model.network.image), np.float32)
    expected = NetworkEngine(model.network, model.arrays)(probe)
    written: dict[str, dict[str, Any]] = {}
    for name in dict.fromkeys(formats):
        module = {"pb": frozen_graph, "darknet": darknet_files}[name]
        files = module.write(model, folder)
        outputs = module.reload(folder)(probe)
        # Relative above 1, since a box that is far too large is never exact.
        errors = [np.abs(outputs[key] - value) / np.maximum(np.abs(value), 1) for key, value in expected.items()]
        difference, main_file = float(np.max([error.max() for error in errors])), next(iter(files))
        if not difference <= TOLERANCE:
            raise YoloError(
                f"{model.path}: as {main_file} its outputs differ by {difference:.1e}. Nothing was exported."
            )
        files[main_file]["max_difference"] = difference
        written |= files
    return written
