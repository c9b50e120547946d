"""What a program needs to know to use an exported file. It is in model.json, and in each file that can hold it."""

import io
import zipfile
from typing import Any, Literal, Self

from google.protobuf.message import DecodeError
from pydantic import BaseModel, PositiveInt, ValidationError

from yolo.config.settings import SuppressionSettings
from yolo.darknet.network import LETTERBOX_GREY, Network
from yolo.support.errors import YoloError
from yolo.support.extras import require_extra
from yolo.support.files import read_json
from yolo.support.storage import Location

FORMAT_VERSION = 1
INFO_FILE = "model.json"
EMBEDDED_KEY = "yolotf.json"  # In an ONNX file's metadata, a TFLite file's zip part and a SavedModel's extra assets.
SAVED_MODEL_ASSETS = "assets.extra"
END_TO_END = (
    "It is an end-to-end model, whose output is a finished list of boxes, and yolotf's commands do not take those. "
    "Run it in ONNX Runtime itself, or export it again with end2end=False and nms=False."
)


class Suppression(BaseModel):
    """The NMS inside a file."""

    score_threshold: float
    iou_threshold: float
    max_per_class: int | None = None
    max_detections: int | None = None  # For one image.

    @classmethod
    def of(cls, settings: SuppressionSettings) -> Self:
        values = settings.model_dump(include=set(cls.model_fields))
        return cls(**values | ({} if settings.padded else {"max_detections": None}))


class ModelInfo(BaseModel):
    """Of one file."""

    classes: list[str]
    width: PositiveInt
    height: PositiveInt
    resize: Literal["stretch", "letterbox", "crop"]
    grey: int = LETTERBOX_GREY  # Around a letterboxed image.
    suppression: Suppression | None = None

    @classmethod
    def of(cls, network: Network, names: list[str]) -> Self:
        width, height = network.size_wh
        return cls(classes=names, width=width, height=height, resize="letterbox" if network.letterbox else "stretch")

    @property
    def size_wh(self) -> tuple[int, int]:
        return self.width, self.height


class ExportInfo(BaseModel):
    """model.json"""

    format_version: int = FORMAT_VERSION
    classes: list[str]
    width: PositiveInt
    height: PositiveInt
    resize: Literal["stretch", "letterbox"]
    preprocessing: dict[str, Any]
    model_sha256: str  # Of the cfg, the weights and the names together.
    files: dict[str, dict[str, Any]]  # By name: its tensors, its NMS, and what its check found.
    resized: dict[str, Any] | None = None  # The scores at the model's own input and at this one, if that is another.

    def of_file(self, name: str) -> ModelInfo:
        shared = self.model_dump(include=set(ModelInfo.model_fields))
        return ModelInfo(**shared, suppression=self.files.get(name, {}).get("suppression"))


def read_export_info(folder: Location) -> ExportInfo:
    path = folder / INFO_FILE
    written = read_json(path, "the model.json that freeze writes beside a model")
    if (
        isinstance(written, dict)
        and isinstance(version := written.get("format_version"), int)
        and version > FORMAT_VERSION
    ):
        raise YoloError(f"{path}: this export has format {version}. Upgrade yolotf to open it.")
    try:
        return ExportInfo.model_validate(written)
    except ValidationError:
        raise YoloError(f"{path}: this was not written by yolotf freeze. Use another folder.") from None


def why_not_detectable(model: Any) -> str | None:
    """Why `detect` could not take a third party's ONNX model even after `add_nms`, and what to do."""
    metadata, ops = {entry.key: entry.value for entry in model.metadata_props}, {x.op_type for x in model.graph.node}
    shape = [side.dim_value for value in model.graph.input[:1] for side in value.type.tensor_type.shape.dim]
    if metadata.get("end2end") == "True":
        return END_TO_END
    if metadata.get("task", "detect") != "detect":
        return f"Its task is {metadata['task'][:40]!r}. Give a model that only detects."
    if len(shape) != 4 or shape[1] not in (0, 3):
        channels = f"a {shape[1]}-channel input" if len(shape) == 4 and shape[3] != 3 else f"the input {shape}"
        return f"It has {channels}, and detect and evaluate feed RGB as [N, 3, H, W]. Run it in ONNX Runtime itself."
    if not (all(shape[2:]) or "imgsz" in metadata):
        return "It does not give its input size, which detect and evaluate need. Export it with a fixed size."
    if any("NMS" in op or op == "NonMaxSuppression" for op in ops):
        return "It has another tool's NMS inside. Export it with nms=False, and pass that through `yolotf add_nms`."
    return None


def read_embedded_info(path: Location) -> ModelInfo:
    """From an ONNX file, a TFLite file or a SavedModel."""
    try:
        if path.is_dir():
            text: str | bytes = (path / SAVED_MODEL_ASSETS / EMBEDDED_KEY).read_bytes()
        elif path.suffix.lower() == ".tflite":
            text = zipfile.ZipFile(io.BytesIO(path.read_bytes())).read(EMBEDDED_KEY)
        else:
            require_extra("onnx", path)
            import onnx

            model = onnx.ModelProto.FromString(path.read_bytes())
            metadata = {entry.key: entry.value for entry in model.metadata_props}
            if EMBEDDED_KEY not in metadata and model.graph.node:
                advice = why_not_detectable(model) or "Pass it through `yolotf add_nms` first."
                raise YoloError(f"{path}: yolotf cannot detect with this file as it is. {advice}")
            text = metadata[EMBEDDED_KEY]
        return ModelInfo.model_validate_json(text)
    except FileNotFoundError, KeyError, DecodeError, zipfile.BadZipFile, ValidationError:
        raise YoloError(f"{path}: this is damaged, or was not made by yolotf. Freeze the model again.") from None
