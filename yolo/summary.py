"""`yolotf summary`: a cfg in, a table of its layers out."""

from collections.abc import Sequence

from yolo.config.command import run_command
from yolo.config.settings import SummarySettings
from yolo.darknet.summary import print_summary


def main(arguments: Sequence[str] | None = None) -> None:
    run_command("yolotf summary", SummarySettings, print_summary, arguments)


if __name__ == "__main__":
    main()
