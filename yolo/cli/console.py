"""Showing the library's messages and progress on the terminal."""

import io
import logging
import sys

from tqdm import tqdm

from yolo.support import progress
from yolo.support.runtime import STDERR_LOCK
from yolo.support.tables import printable


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        is_warning = record.levelno >= logging.WARNING
        stream = sys.stderr if is_warning else sys.stdout
        with STDERR_LOCK:
            tqdm.write(("warning: " if is_warning else "") + printable(record.getMessage()), file=stream)
            stream.flush()


def log_to_console() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A log file's encoding may lack a class name's letters.
    logger = logging.getLogger("yolo")
    logger.handlers = [_ConsoleHandler()]
    logger.setLevel(logging.INFO)
    logger.propagate = False
    progress.SHOWS_BARS.set(True)
