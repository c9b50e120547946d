"""`yolotf train`: records in, checkpoints and Darknet weights out."""

from collections.abc import Sequence

from yolo.cli.callbacks import ProgressBar, StopOnSignal
from yolo.cli.command import run_command
from yolo.config.settings import TrainSettings
from yolo.training.trainer import train


def main(arguments: Sequence[str] | None = None) -> None:
    run_command(
        "yolotf train", TrainSettings, lambda settings: train(settings, [ProgressBar(), StopOnSignal()]), arguments
    )


if __name__ == "__main__":
    main()
