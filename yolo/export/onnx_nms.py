"""Per-class NMS as ONNX nodes, for our models and for others'. It uses ops that have not changed since opset 11."""

import json

import numpy as np
import onnx

from yolo.model.onnx_graph import OnnxGraph
from yolo.runs.export_info import EMBEDDED_KEY, ModelInfo, Suppression

MIN_OPSET = 11


def end_in_nms(graph: OnnxGraph, boxes: str, scores: str, batch: int | str, suppression: Suppression) -> None:
    """Replaces the graph's outputs. The boxes are x1, y1, x2, y2 in pixels, [N, A, 4], and the scores [N, C, A]."""
    with graph.scope("nms"):
        limit = graph.constant([suppression.max_per_class])
        thresholds = (graph.constant([x], np.float32) for x in (suppression.iou_threshold, suppression.score_threshold))
        chosen = graph.node("NonMaxSuppression", boxes, scores, limit, *thresholds)  # [K, 3]: image, class, slot.
        chosen_scores = graph.node("GatherND", scores, chosen)
        del graph.proto.output[:]
        if rows := suppression.max_detections:
            kept = graph.node(
                "ScatterND", graph.node("Mul", scores, graph.constant(0, np.float32)), chosen, chosen_scores
            )
            detections, counts = _best_rows(graph, boxes, kept, rows)
            graph.add_output(detections, "detections", [batch, rows, 6])
            graph.add_output(counts, "counts", [batch], np.int32)
            return

        def columns(which: int | list[int]) -> str:
            return graph.node("Gather", chosen, graph.constant(which), axis=1)

        parts = graph.node("GatherND", boxes, columns([0, 2])), graph.reshape(chosen_scores, [-1, 1])
        detections = graph.node("Concat", *parts, graph.cast(columns([1]), np.float32), axis=1)
        graph.add_output(detections, "detections", ["rows", 6])
        graph.add_output(columns(0), "batch_index", ["rows"], np.int64)


def _best_rows(graph: OnnxGraph, boxes: str, kept: str, rows: int) -> tuple[str, str]:
    """[N, rows, 6] and their counts [N], from scores [N, C, A] that are 0 where NMS has dropped them."""
    flat = graph.node("Pad", graph.reshape(kept, [0, -1]), graph.constant([0, 0, 0, rows]))  # There may be fewer.
    scores, places = graph.node_with_outputs("TopK", 2, flat, graph.constant([rows]))
    scores, places = (graph.reshape(each, [0, rows, 1]) for each in (scores, places))
    is_used = graph.node("Greater", scores, graph.constant(0, np.float32))
    used, places = graph.cast(is_used, np.float32), graph.node("Mul", places, graph.cast(is_used, np.int64))
    slot_count = graph.slice(graph.node("Shape", kept), 0, 2, 3)
    labels = graph.node("Div", places, slot_count)
    slots = graph.node("Sub", places, graph.node("Mul", labels, slot_count))
    picked = graph.node("GatherElements", boxes, graph.node("Concat", *[slots] * 4, axis=2), axis=1)
    detections = graph.node("Concat", picked, scores, graph.cast(labels, np.float32), axis=2)
    counts = graph.node("MatMul", graph.reshape(used, [0, rows]), graph.constant(np.ones((rows, 1)), np.float32))
    return graph.node("Mul", detections, used), graph.cast(graph.reshape(counts, [-1]), np.int32)


def describe(model: onnx.ModelProto, info: ModelInfo) -> None:
    """Adds to the metadata. A list of names that is already there stays."""
    properties = {"names": json.dumps(info.classes, ensure_ascii=False)}
    properties |= {entry.key: entry.value for entry in model.metadata_props}
    onnx.helper.set_model_props(model, properties | {EMBEDDED_KEY: info.model_dump_json()})
