"""Showing the library's messages and progress on the terminal."""

import io
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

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


@contextmanager
def console_output() -> Iterator[None]:
    """Only for the block, so that a program that calls a verb's `main` finds the library silent again afterwards."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A log file's encoding may lack a class name's letters.
    logger = logging.getLogger("yolo")
    handlers, level, propagate = logger.handlers, logger.level, logger.propagate
    logger.handlers, logger.propagate = [_ConsoleHandler()], False
    logger.setLevel(logging.INFO)
    try:
        with progress.SHOWS_BARS.set(True):
            yield
    finally:
        logger.handlers, logger.propagate = handlers, propagate
        logger.setLevel(level)
