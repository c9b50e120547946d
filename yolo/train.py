"""`yolotf train`: records in, checkpoints and Darknet weights out."""

from collections.abc import Sequence

from yolo.config.command import run_command
from yolo.config.settings import TrainSettings
from yolo.training.trainer import train


def main(arguments: Sequence[str] | None = None) -> None:
    run_command("yolotf train", TrainSettings, train, arguments)


if __name__ == "__main__":
    main()
