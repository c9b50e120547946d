"""The `yolotf VERB` console command."""

import importlib
import sys

from yolo import __version__
from yolo.cli.command import HELP_FLAGS, fail
from yolo.support.errors import did_you_mean

VERBS = {
    "make_tfrecords": "check labels and images, and compile them into records",
    "train": "train a detector on records",
    "freeze": "export a model for TensorFlow, Darknet, OpenCV, ONNX, TFLite or Core ML",
    "detect": "find objects in images or a video",
    "evaluate": "score a model on records",
    "add_nms": "add NMS to a YOLOv5, YOLOv8 or YOLO11 ONNX file",
    "make_weights": "carry the leading layers of one network over to another",
    "summary": "print a network's layers, shapes, parameters and FLOPs",
    "configure": "list components, write a file of settings, or check one",
    "demo": "convert, train, freeze, detect and evaluate, on drawn images",
}
# What other tools call them.
OTHER_NAMES = {
    "convert": "make_tfrecords",
    "export": "freeze",
    "predict": "detect",
    "val": "evaluate",
    "map": "evaluate",
}


def main() -> None:
    verb, *arguments = sys.argv[1:] or ["--help"]
    if verb in HELP_FLAGS:
        print("usage: yolotf VERB [--help] [--flagfile=FILE] [flags]\n")
        print("\n".join(f"  {name:<16}{summary}" for name, summary in VERBS.items()))
    elif verb == "--version":
        print(f"yolotf {__version__}")
    elif verb in VERBS:
        importlib.import_module(f"yolo.{verb}").main(arguments)
    else:
        fail(f"unknown verb {verb!r}.{did_you_mean(OTHER_NAMES.get(verb, verb), VERBS) or ' See yolotf --help.'}")


if __name__ == "__main__":
    main()
