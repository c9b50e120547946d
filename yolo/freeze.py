"""`yolotf freeze`: a model in, checked files for deployment out."""

from collections.abc import Sequence

from yolo.cli.command import run_command
from yolo.config.settings import FreezeSettings
from yolo.export.exporter import export_model


def main(arguments: Sequence[str] | None = None) -> None:
    run_command("yolotf freeze", FreezeSettings, export_model, arguments)


if __name__ == "__main__":
    main()
