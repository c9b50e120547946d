"""The optional dependencies, and what to say when one is missing."""

import functools
import threading
from importlib.util import find_spec
from typing import Literal

from yolo.support.errors import YoloError

Extra = Literal["onnx", "tflite", "opencv", "coreml", "heic"]
MIN_OPENCV = 4, 10
_OPENCV_IMPORT = threading.Lock()  # It swaps its own module as it loads, which another thread must not see.
_MODULES_AND_PACKAGES: dict[Extra, tuple[list[str], str]] = {
    "onnx": (["onnx", "onnxruntime"], "onnx onnxruntime"),
    "tflite": (["ai_edge_litert"], "ai-edge-litert"),
    "opencv": (["cv2"], '"opencv-python-headless>=4.10,<5"'),
    "heic": (["pi_heif"], "pi-heif"),
    "coreml": (["coremltools"], '"coremltools>=9.1.dev1"'),
}


def has_extra(extra: Extra) -> bool:
    return (
        _opencv_version() >= MIN_OPENCV if extra == "opencv" else all(map(find_spec, _MODULES_AND_PACKAGES[extra][0]))
    )


@functools.cache
def _opencv_version() -> tuple[int, ...]:
    """Other packages bring OpenCV along, so it may be old, or a desktop build that a server cannot load."""
    with _OPENCV_IMPORT:
        try:
            import cv2
        except ImportError:
            return ()
    return tuple(map(int, cv2.__version__.split(".")[:2]))


def install_command(extra: Extra) -> str:
    return f"pip install {_MODULES_AND_PACKAGES[extra][1]}"


def require_extra(extra: Extra, subject: object) -> None:
    if not has_extra(extra):
        raise YoloError(f"{subject}: this needs yolotf[{extra}]. Install it with: {install_command(extra)}")


def opencv_reads(suffix: str) -> bool:
    """OpenCV 5 reads ONNX, but no longer Darknet, Caffe or TensorFlow."""
    return has_extra("opencv") and (suffix.lower() == ".onnx" or _opencv_version() < (5,))
