"""Adding NMS to a YOLOv5, YOLOv8 or YOLO11 file that someone else exported."""

import ast
import logging
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from yolo.config.settings import AddNmsSettings
from yolo.export.comparison import nms_difference, probe_images, trial_suppression
from yolo.export.onnx_nms import MIN_OPSET, describe, end_in_nms
from yolo.inference.engine import Outputs, as_rows, fractions
from yolo.inference.onnx_engine import Session
from yolo.model.onnx_graph import BATCH, OnnxGraph
from yolo.runs.export_info import END_TO_END, ModelInfo, Suppression, why_not_detectable
from yolo.support.errors import YoloError, one_line
from yolo.support.files import require_file
from yolo.support.ownership import Ledger
from yolo.support.storage import Location

logger = logging.getLogger(__name__)

GREY = 114  # These models are trained on images letterboxed with it.
PROBE_SIDE = 640  # Where the file leaves its size open and names none.
TOLERANCE = 1e-3
_MARK = " NMS added by yolotf."
LEAST_PIXELS = 10  # Boxes in pixels reach at least this somewhere. Raw offsets and fractions do not.


class Layout(NamedTuple):
    entry_axis: int
    first_class: int

    def rows(self, output: np.ndarray) -> np.ndarray:
        """[B, A, entries]"""
        return np.moveaxis(output, self.entry_axis, 2).astype(np.float32)


LAYOUTS = {"yolov8": Layout(1, 4), "yolov5": Layout(2, 5)}


def add_nms(settings: AddNmsSettings) -> None:
    source, target = require_file(settings.input, "an ONNX file"), settings.output
    ledger = Ledger(target.parent, "add_nms", _has_our_nms)
    if target.exists() and target.samefile(source):
        raise YoloError(f"{target}: would be overwritten, and it is the input. Choose another --output.")
    ledger.require_free(target)
    model = _load(settings)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    try:
        session = Session(model.SerializeToString())
        probe = _probe(session.input.shape, metadata)
        outputs = session(probe)
    except Exception as error:  # ONNX Runtime's errors have no narrower base.
        reason = one_line(error)[:300]
        raise YoloError(f"{source}: this does not run on one input of images ({reason}). Export it again.") from None
    candidates = [value for value in model.graph.output if np.ndim(outputs[value.name]) == 3]
    if len(candidates) != 1:
        found = ", ".join(f"{name} {list(np.shape(output))}" for name, output in outputs.items())
        raise YoloError(f"{source}: its outputs are {found}. Give a file with one of [B, 4+C, A] or [B, A, 5+C].")
    names, output = _names(metadata), outputs[candidates[0].name]
    if settings.layout == "auto" and _is_list_of_boxes(output, names):
        raise YoloError(f"{source}: this needs no NMS. {END_TO_END}")
    kind = _choose_layout(settings, output, names)
    layout, suppression = LAYOUTS[kind], Suppression.of(settings)

    if probe.ndim == 4 and 0 < np.abs(layout.rows(output)[..., :4]).max() < LEAST_PIXELS:
        raise YoloError(
            f"{source}: its boxes are not decoded to pixels: no position or size reaches {LEAST_PIXELS}. "
            "Export it with the decoding inside, which for YOLOX is --decode_in_inference."
        )
    expected = _decode(layout.rows(output), layout)
    side = max(1, round(float(np.median(np.abs(expected["boxes"])))))  # Differences count as fractions of this.
    expected["boxes"] /= side
    batch = session.input.shape[0] or BATCH
    # ONNX Runtime skips the rounding to float16 where float32 is wanted next.
    difference, tolerance = 0.0, TOLERANCE * (10 if output.dtype == np.float16 else 1)
    for each in filter(None, [trial_suppression(expected["scores"], suppression), suppression]):
        result = _with_nms(model, candidates[0].name, layout, batch, each)
        found_rows = as_rows(Session(result.SerializeToString())(probe))
        difference = max(difference, nms_difference(found_rows, expected, (side, side), each, tolerance))
    if not difference <= tolerance:
        raise YoloError(f"{source}: with NMS added, it does not give its own boxes. Nothing was written.")

    classes = expected["scores"].shape[2]
    if not (obstacle := why_not_detectable(model)):
        height, width = probe.shape[2:]
        names = names or list(map(str, range(classes)))
        info = ModelInfo(
            classes=names, width=width, height=height, resize="letterbox", grey=GREY, suppression=suppression
        )
        describe(result, info)
    ledger.write(target, result.SerializeToString(deterministic=True))
    logger.info(
        f"Wrote {target}: {kind}'s layout with {classes} classes, ending in "
        f"{' and '.join(value.name for value in result.graph.output)}. Reloaded, it differs by {difference:.1e}."
        + (f" {obstacle}" if obstacle else "")
    )


def _load(settings: AddNmsSettings) -> onnx.ModelProto:
    path = settings.input
    try:
        model = onnx.load(path, "protobuf")
        opset = max(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
        if opset < MIN_OPSET:
            model = onnx.version_converter.convert_version(model, MIN_OPSET)
    except (DecodeError, ValueError, RuntimeError, onnx.checker.ValidationError) as error:
        reason = one_line(error)[:200]
        raise YoloError(
            f"{path}: this is not a whole ONNX file ({reason}). Export it again, at opset 12 or later."
        ) from None
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    if any("NMS" in node.op_type or node.op_type == "NonMaxSuppression" for node in model.graph.node):
        raise YoloError(f"{path}: this already has NMS inside. Give the file without it.")
    if metadata.get("end2end") == "True":
        raise YoloError(f"{path}: this needs no NMS. {END_TO_END}")
    if metadata.get("task", "detect") != "detect":
        raise YoloError(f"{path}: its task is {metadata['task'][:40]!r}. Give a model that only detects.")
    return model


def _is_list_of_boxes(output: np.ndarray, names: list[str]) -> bool:
    """Whether the rows are x1, y1, x2, y2, score and class. YOLOv5 with one class has six columns too."""
    if output.shape[2] != 6 or not output.size:
        return False
    labels, has_corners = output[..., 5], (output[..., 2:4] >= output[..., :2]).mean() > 0.9
    return bool((labels == np.round(labels)).all() and (len(names) > 1 or labels.max() > 1 or has_corners))


def _has_our_nms(path: Location) -> bool:
    with suppress(DecodeError):
        return onnx.ModelProto.FromString(path.read_bytes()).graph.doc_string.endswith(_MARK)
    return False


def _literal(text: str) -> Any:
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(text)
    return None


def _names(metadata: dict[str, str]) -> list[str]:
    names = _literal(metadata.get("names", ""))
    if isinstance(names, dict):
        names = [names.get(label, names.get(str(label), label)) for label in range(len(names))]
    return list(map(str, names)) if isinstance(names, list) else []


def _probe(shape: list[Any], metadata: dict[str, str]) -> np.ndarray:
    size_hw = _literal(metadata.get("imgsz", "")) or [PROBE_SIDE] * 2
    usual = [2, 3, *size_hw] if len(shape) == 4 else [2, *[PROBE_SIDE] * (len(shape) - 1)]
    sides = [side if isinstance(side, int) else other for side, other in zip(shape, usual, strict=True)]
    images = probe_images((sides[-1], sides[-2]))
    return np.resize(fractions(images.transpose(0, 3, 1, 2)), sides)


def _choose_layout(settings: AddNmsSettings, output: np.ndarray, names: list[str]) -> str:
    def classes(kind: str) -> int:
        return output.shape[LAYOUTS[kind].entry_axis] - LAYOUTS[kind].first_class

    def has_scores(kind: str) -> bool:
        scores = LAYOUTS[kind].rows(output)[:, :, 4:]
        return bool(scores.min() >= 0 and scores.max() <= 1.001)

    kinds = [kind for kind in LAYOUTS if settings.layout in ("auto", kind)]
    kinds = [kind for kind in kinds if classes(kind) > 0 and len(names) in (0, classes(kind))]
    if not kinds:
        count = f" with C = {len(names)}" if names else ""
        raise YoloError(
            f"{settings.input}: its output is {list(output.shape)}. Give one of [B, 4+C, A] or [B, A, 5+C]{count}, "
            "and the --layout that goes with it."
        )
    kinds = list(filter(has_scores, kinds)) or kinds
    if len(kinds) > 1 and output.shape[1] == output.shape[2]:
        raise YoloError(f"{settings.input}: an output of {list(output.shape)} fits both layouts. Give --layout.")
    kind = min(kinds, key=classes)
    if not has_scores(kind):
        message = f"{settings.input}: read as {kind}, some scores lie outside 0..1."
        if settings.layout == "auto":
            raise YoloError(f"{message} Export it with its sigmoid inside, or give --layout if they are meant to.")
        logger.warning(f"{message} Is --layout right?")
    return kind


def _decode(rows: np.ndarray, layout: Layout) -> Outputs:
    """In NumPy, to check the graph by."""
    centres, halves = rows[..., :2], rows[..., 2:4] / 2
    scores = rows[..., layout.first_class :] * rows[..., 4 : layout.first_class].prod(axis=2, keepdims=True)
    return {"boxes": np.concatenate([centres - halves, centres + halves], axis=2), "scores": scores}


def _with_nms(
    source: onnx.ModelProto, output: str, layout: Layout, batch: int | str, suppression: Suppression
) -> onnx.ModelProto:
    model = onnx.ModelProto()
    model.CopyFrom(source)
    model.graph.doc_string += _MARK
    graph = OnnxGraph(model.graph)
    with graph.scope("nms"):
        columns = graph.cast(output, np.float32)
        if layout.entry_axis == 2:
            columns = graph.node("Transpose", columns, perm=[0, 2, 1])
        centres, scores = graph.slice(columns, 1, 0, 2), graph.slice(columns, 1, layout.first_class, 2**31 - 1)
        halves = graph.node("Mul", graph.slice(columns, 1, 2, 4), graph.constant(0.5, np.float32))
        corners = graph.node("Concat", graph.node("Sub", centres, halves), graph.node("Add", centres, halves), axis=1)
        boxes = graph.node("Transpose", corners, perm=[0, 2, 1])
        if layout.first_class == 5:
            scores = graph.node("Mul", scores, graph.slice(columns, 1, 4, 5))
    end_in_nms(graph, boxes, scores, batch, suppression)
    return model
