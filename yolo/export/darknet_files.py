"""model.cfg, model.weights and model.names, for Darknet and OpenCV."""

from pathlib import Path

import numpy as np

from yolo.darknet.layers import BATCH_NORM_EPSILON, Convolution
from yolo.darknet.weights import Arrays, write_weights
from yolo.datasets.names import write_names
from yolo.export.job import File, Job
from yolo.runs.export_info import ModelInfo
from yolo.runs.locate import DarknetModel
from yolo.support.files import write_text

TINY_VARIANCE, SAFE_VARIANCE = 1e-4, 1e-2


def files(job: Job) -> list[File]:
    def write(path: Path, info: ModelInfo) -> None:
        write_weights(path, job.model.network, _with_safe_variances(job.model) if job.model.run else job.model.arrays)
        write_text(path.with_suffix(".cfg"), job.model.network.to_cfg())
        write_names(path.with_suffix(".names"), info.classes)

    return [File("model.weights", write, ("tensorflow",), {}, companions=("model.cfg", "model.names"))]


def _with_safe_variances(model: DarknetModel) -> Arrays:
    """The same function, with the filters of nearly dead channels scaled up.

    OpenCV's batch norm has a tenth of our epsilon, so it would make such a channel up to three times as strong.
    """
    arrays, layers = dict(model.arrays), model.network.layers
    if any("share_index" in layer.section.values for layer in layers):
        return arrays
    for name in (
        layer.name for layer in layers if isinstance(layer, Convolution) and "variance" in layer.array_shapes()
    ):
        is_tiny = (variance := arrays[f"{name}/variance"]) < TINY_VARIANCE
        factors = np.where(is_tiny, np.sqrt((SAFE_VARIANCE + BATCH_NORM_EPSILON) / (variance + BATCH_NORM_EPSILON)), 1)
        arrays[f"{name}/variance"] = np.where(is_tiny, SAFE_VARIANCE, variance)
        arrays |= {key: arrays[key] * factors for key in (f"{name}/kernel", f"{name}/mean")}
    return arrays
