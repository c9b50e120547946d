"""`yolotf summary`: a cfg in, a table of its layers out."""

import logging
from collections.abc import Sequence

from yolo.cli.command import run_command
from yolo.config.settings import SummarySettings
from yolo.darknet.summary import describe_network
from yolo.runs.locate import locate_network

logger = logging.getLogger("yolo.summary")


def print_summary(settings: SummarySettings) -> None:
    network = locate_network(settings.model)
    logger.info(describe_network(network.with_size(settings.image_size) if settings.image_size else network))


def main(arguments: Sequence[str] | None = None) -> None:
    run_command("yolotf summary", SummarySettings, print_summary, arguments)


if __name__ == "__main__":
    main()
