"""`yolotf detect`: images in, drawn copies and JSON out."""

from collections.abc import Sequence

from yolo.cli.command import run_command
from yolo.config.settings import DetectSettings
from yolo.inference.results import detect_files


def main(arguments: Sequence[str] | None = None) -> None:
    run_command("yolotf detect", DetectSettings, detect_files, arguments)


if __name__ == "__main__":
    main()
