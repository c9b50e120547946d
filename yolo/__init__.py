"""yolotf: from labelled pictures to a deployed YOLO detector."""

from __future__ import annotations

from typing import TYPE_CHECKING

from yolo.errors import YoloError

if TYPE_CHECKING:
    from os import PathLike

    from yolo.inference.detector import Detector

__all__ = ["YoloError", "load"]
__version__ = "0.2.0"


def load(
    model: str | PathLike[str],
    weights: str | PathLike[str] | None = None,
    labels: str | PathLike[str] | None = None,
    image_size: tuple[int, int] | None = None,
    checkpoint: str | int = "best",
) -> Detector:
    """Loads a detector.

    Args:
        model: A run folder, a checkpoint, a .cfg (a path or a shipped name), an export folder or its model.pb.
        weights: The .weights file for a .cfg. By default, the one of the same name beside it.
        labels: Class names, one per line. By default, those stored with the model, or else numbers.
        image_size: The input's (width, height), in place of the model's own.
        checkpoint: Which model of a run folder: "best", "last" or a step.

    Raises:
        YoloError: A file is missing or does not fit the others.
    """
    from yolo.inference.loading import load_detector
    from yolo.runs.locate import locate_model

    return load_detector(locate_model(model, weights, labels, image_size, checkpoint))
