"""yolotf: from labelled images to a deployed YOLO detector."""

from __future__ import annotations

from typing import TYPE_CHECKING

from yolo.support.errors import YoloError

if TYPE_CHECKING:
    from collections.abc import Mapping
    from os import PathLike

    from yolo.config.settings import EngineName
    from yolo.inference.detector import Detector

__all__ = ["YoloError", "load"]
__version__ = "0.4.0"


def load(
    model: str | PathLike[str],
    weights: str | PathLike[str] | None = None,
    labels: str | PathLike[str] | None = None,
    image_size: int | tuple[int, int] | None = None,
    checkpoint: str | int = "best",
    engine: EngineName = "auto",
    blob: Mapping[str, object] | None = None,
) -> Detector:
    """Loads a detector.

    Args:
        model: A run folder, a checkpoint, a .cfg (a path or a shipped name), an export folder or a file in it,
            a foreign .prototxt, .pbtxt or .pb, or "yolox-nano", "yolox-tiny" or "yolox-s" for COCO's classes.
        weights: The .weights, .caffemodel or .pb that goes with it. By default, the one of the same name beside it.
        labels: Class names, one per line. By default, those stored with the model, or else numbers.
        image_size: The input's (width, height), or one number for both, in place of the model's own.
        checkpoint: Which model of a run folder: "best", "last" or a step.
        engine: "onnxruntime", "tensorflow", "litert" or "opencv". By default, the fastest that is installed.
        blob: For a foreign model, blobFromImage's `scale`, `mean`, `swap_rb` and `crop`.

    Raises:
        YoloError: A file is missing or does not fit the others.
    """
    from yolo.config.flags import validate
    from yolo.config.settings import BlobSettings
    from yolo.inference.loading import load_detector
    from yolo.runs.locate import locate_model

    settings = validate(BlobSettings, blob or {}, "blob")
    size_wh = (image_size, image_size) if isinstance(image_size, int) else image_size
    return load_detector(locate_model(model, weights, labels, size_wh, checkpoint), engine, settings)
