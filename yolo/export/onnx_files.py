"""model.onnx, and model_nms.onnx."""

from pathlib import Path

import numpy as np
import onnx

from yolo.config.settings import EngineName
from yolo.export.job import File, Job
from yolo.export.onnx_nms import describe, end_in_nms
from yolo.model.onnx_graph import BATCH, OnnxGraph
from yolo.model.onnx_ops import build_onnx
from yolo.runs.export_info import ModelInfo
from yolo.support.files import write_bytes


def files(job: Job) -> list[File]:
    settings, batch_size = job.settings, job.settings.batch_size
    precision = "float16" if settings.precision == "float16" else "float32"

    def write(path: Path, info: ModelInfo) -> None:
        model = build_onnx(job.model.network, job.folded, settings.opset, batch_size, np.dtype(precision))
        if info.suppression:
            graph = OnnxGraph(model.graph)
            boxes = graph.node("Mul", "boxes", graph.constant(info.size_wh * 2, np.float32))
            scores = graph.node("Transpose", "scores", perm=[0, 2, 1])
            end_in_nms(graph, boxes, scores, batch_size or BATCH, info.suppression)
        describe(model, info)
        write_bytes(path, data := model.SerializeToString(deterministic=True))
        onnx.checker.check_model(data, full_check=True)

    found = []
    for name, suppression in job.variants(".onnx", precision):
        engines: tuple[EngineName, ...] = ("onnxruntime",) if suppression else ("onnxruntime", "opencv")
        tensors = job.input_tensor(batch_size, "NCHW") | job.output_tensors(batch_size, suppression)
        found.append(File(name, write, engines, tensors, suppression, precision))
    return found
