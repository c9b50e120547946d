"""What every command shares: flags in, help, and one clear message for bad input."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

from yolo.cli.console import console_output
from yolo.cli.manual import format_help
from yolo.config.flags import parse_flags
from yolo.config.values import Settings
from yolo.support.errors import YoloError
from yolo.support.tables import printable

HELP_FLAGS = {"-h", "-help", "--help", "--helpshort", "--helpfull"}


def run_command[S: Settings](
    name: str, cls: type[S], action: Callable[[S], object], arguments: Sequence[str] | None
) -> None:
    """Parses `arguments` (by default the process's own) into `cls`, and calls `action` with the result."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if HELP_FLAGS.intersection(arguments):
        print(format_help(cls, name))
        return
    with plain_errors():
        action(parse_flags(cls, arguments))


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        with console_output():
            yield
    except YoloError as error:
        fail(str(error))
    except OSError as error:
        subject = f"{error.filename}: " if error.filename else ""
        fail(f"{subject}{error.strerror or error}. Check the path, its permissions and the free space.")
    except MemoryError:
        fail("out of memory. Close other programs, or use a smaller model or --image_size.")
    except KeyboardInterrupt:
        fail("interrupted.", status=130)


def fail(message: str, status: int = 1) -> NoReturn:
    print(f"error: {printable(message)}", file=sys.stderr)
    sys.exit(status)
