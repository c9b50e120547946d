"""The optional dependencies, and what to say when one is missing."""

from importlib.util import find_spec
from typing import Literal

from yolo.errors import YoloError

Extra = Literal["onnx", "tflite", "opencv", "coreml"]
_MODULES_AND_PACKAGES: dict[Extra, tuple[list[str], str]] = {
    "onnx": (["onnx", "onnxruntime"], "onnx onnxruntime"),
    "tflite": (["ai_edge_litert"], "ai-edge-litert"),
    "opencv": (["cv2"], '"opencv-python-headless<5"'),
    "coreml": (["coremltools"], "coremltools"),
}


def has_extra(extra: Extra) -> bool:
    return all(map(find_spec, _MODULES_AND_PACKAGES[extra][0]))


def install_command(extra: Extra) -> str:
    return f"pip install {_MODULES_AND_PACKAGES[extra][1]}"


def require_extra(extra: Extra, subject: object) -> None:
    if not has_extra(extra):
        raise YoloError(f"{subject}: this needs yolotf[{extra}]. Install it with: {install_command(extra)}")


def has_opencv_readers() -> bool:
    """OpenCV 5 reads ONNX, but no longer Darknet, Caffe or TensorFlow files."""
    if not has_extra("opencv"):
        return False
    import cv2

    return hasattr(cv2.dnn, "readNetFromDarknet")
