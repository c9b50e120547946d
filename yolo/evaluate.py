"""`yolotf evaluate`: a model and records in, average precision out."""

from collections.abc import Sequence

from yolo.cli.command import run_command
from yolo.config.settings import EvaluateSettings
from yolo.inference.evaluation import evaluate_model


def main(arguments: Sequence[str] | None = None) -> None:
    run_command("yolotf evaluate", EvaluateSettings, evaluate_model, arguments)


if __name__ == "__main__":
    main()
