"""`yolotf make_weights`: weights for a new network, from those of another."""

from collections.abc import Sequence

from yolo.cli.command import run_command
from yolo.config.settings import WeightsSettings
from yolo.training.seeding import make_weights


def main(arguments: Sequence[str] | None = None) -> None:
    run_command("yolotf make_weights", WeightsSettings, make_weights, arguments)


if __name__ == "__main__":
    main()
