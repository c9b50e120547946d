"""`yolotf add_nms`: someone else's ONNX detector in, and the same with NMS inside out."""

from collections.abc import Sequence

from yolo.cli.command import run_command
from yolo.config.settings import AddNmsSettings
from yolo.support.extras import require_extra


def _add_nms(settings: AddNmsSettings) -> None:
    require_extra("onnx", settings.input)
    from yolo.export.foreign_nms import add_nms

    add_nms(settings)


def main(arguments: Sequence[str] | None = None) -> None:
    run_command("yolotf add_nms", AddNmsSettings, _add_nms, arguments)


if __name__ == "__main__":
    main()
