"""Writing one file, reloading it in each of its runtimes, and comparing it with the model."""

import logging
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from yolo.config.settings import EngineName
from yolo.export.comparison import nms_difference, raw_difference, trial_suppression
from yolo.export.job import File
from yolo.inference.detector import Detector
from yolo.inference.engine import Outputs
from yolo.inference.loading import load_detector
from yolo.runs.export_info import ModelInfo
from yolo.runs.locate import DarknetModel, ExportedModel, locate_model
from yolo.support.errors import YoloError, one_line
from yolo.support.extras import opencv_reads

logger = logging.getLogger(__name__)

TOLERANCES = {"float32": 1e-3, "float16": 0.1, "int8": np.inf}  # int8 is judged by its AP50.


class _LoadError(Exception):
    """A runtime has refused a file."""


def _blame(model: DarknetModel, subject: str, error: Exception) -> str:
    """Every op is named after its layer, so a converter's or a runtime's complaint can be traced to the cfg."""
    reason = one_line(error)
    if match := re.search(r"\blayer_(\d+)[/_]", reason):
        section = model.network.layers[int(match[1])].section
        return str(section.error(f"{subject} cannot express layer {match[1]} ({reason[:300]})."))
    return f"{model.path}: {subject} failed ({reason[:300]})."


@contextmanager
def naming_layers(model: DarknetModel, subject: str) -> Iterator[None]:
    try:
        yield
    except OSError, MemoryError, YoloError:
        raise
    except Exception as error:  # The converters' errors have no narrower base.
        raise YoloError(f"{_blame(model, subject, error)} Nothing was exported. Use other --formats.") from None


class ExportVerifier:
    def __init__(self, model: DarknetModel, probes: np.ndarray) -> None:
        self._model, self._probes = model, probes
        self.reference = load_detector(model, "tensorflow")
        self._expected = self.reference.engine(probes)
        if not all(np.isfinite(output).all() for output in self._expected.values()):
            raise YoloError(f"{model.path}: this model's outputs are not finite. Export an earlier one.")
        self._before_nms: dict[tuple[str, str], Outputs] = {}  # Of each plain file, by suffix and precision.

    def write(self, file: File, folder: Path) -> dict[str, Any]:
        """Returns what model.json says of it."""
        path, info = folder / file.name, self._model.info.model_copy(update={"suppression": file.suppression})
        file.write(path, info)
        checked = {engine: self._check(file, path, info, engine) for engine in file.engines[:1]}
        for engine in file.engines[1:] if opencv_reads(path.suffix) else ():
            try:
                checked[engine] = self._check(file, path, info, engine)
            except _LoadError as error:  # The file is still right wherever it loads.
                logger.warning(f"{_blame(self._model, f'{file.name} in {engine}', error)} Use it in {file.engines[0]}.")
        if file.suppression and (trial := trial_suppression(self._raw(file)["scores"], file.suppression)):
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                twin, info = Path(scratch, file.name), info.model_copy(update={"suppression": trial})
                file.write(twin, info)
                checked = {name: max(found, self._check(file, twin, info, name)) for name, found in checked.items()}
        facts = {
            "tensors": file.tensors,
            "precision": file.precision,
            "suppression": file.suppression and file.suppression.model_dump(),
        }
        checks = {"max_difference": max(checked.values(), default=None), "checked_in": checked}
        return {key: value for key, value in facts.items() if value} | checks

    def reload(self, path: Path, info: ModelInfo, engine: EngineName) -> Detector:
        return load_detector(locate_model(path) if path.suffix == ".weights" else ExportedModel(info, path), engine)

    def _raw(self, file: File) -> Outputs:
        """What goes into a file's NMS: the outputs of its plain sibling, which has been checked, or the model's."""
        return self._before_nms.get((Path(file.name).suffix, file.precision), self._expected)

    def _check(self, file: File, path: Path, info: ModelInfo, engine: EngineName) -> float:
        try:
            found, tolerance = self.reload(path, info, engine).engine(self._probes), TOLERANCES[file.precision]
        except YoloError as error:  # Its advice is for those who load a file, and its path is about to go.
            raise _LoadError(re.sub(r"(?<=\))\. [^()]*$", "", str(error).removeprefix(f"{path}: "))) from None
        if info.suppression:
            tolerance = TOLERANCES["float32"]
            difference = nms_difference(found, self._raw(file), info.size_wh, info.suppression, tolerance)
        else:
            difference = raw_difference(found, self._expected)
            self._before_nms.setdefault((path.suffix, file.precision), found)
        if not (np.isfinite(difference) and difference <= tolerance):
            fault = f"its outputs differ by {difference:.1e}" if np.isfinite(difference) else "its detections differ"
            advice = "Use --precision=float32." if file.precision != "float32" else "Leave it out of --formats."
            raise YoloError(f"{self._model.path}: as {file.name} {fault} in {engine}. Nothing was exported. {advice}")
        return difference
