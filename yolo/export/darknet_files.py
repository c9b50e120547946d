"""model.cfg, model.weights and model.names, for Darknet and OpenCV."""

from pathlib import Path

from yolo.darknet.weights import write_weights
from yolo.datasets.names import write_names
from yolo.export.job import File, Job
from yolo.runs.export_info import ModelInfo
from yolo.support.files import write_text


def files(job: Job) -> list[File]:
    def write(path: Path, info: ModelInfo) -> None:
        write_weights(path, job.model.network, job.model.arrays)
        write_text(path.with_suffix(".cfg"), job.model.network.to_cfg())
        write_names(path.with_suffix(".names"), info.classes)

    return [File("model.weights", write, ("tensorflow",), {}, companions=("model.cfg", "model.names"))]
