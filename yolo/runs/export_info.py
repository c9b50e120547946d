"""model.json: what a program needs to know to use the files of an export folder."""

from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from yolo.errors import YoloError
from yolo.files import read_json
from yolo.storage import Location

INFO_FILE = "model.json"


class ExportInfo(BaseModel):
    format_version: int = 1
    classes: list[str]
    width: int
    height: int
    resize: Literal["stretch", "letterbox"]
    preprocessing: dict[str, Any]
    model_sha256: str  # Of the cfg, the weights and the names together.
    files: dict[str, dict[str, Any]]  # By name: its tensors, and what its check found.


def read_export_info(folder: Location) -> ExportInfo:
    path = folder / INFO_FILE
    try:
        return ExportInfo.model_validate(read_json(path, "the model.json that freeze writes beside a model"))
    except ValidationError:
        raise YoloError(f"{path}: this was not written by yolotf freeze. Use another folder.") from None
