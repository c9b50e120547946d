"""Checking a YAML file or a flagfile as a command would, without running anything."""

import logging
import re
from pathlib import Path
from typing import Any

from pydantic_core import PydanticUndefined

from yolo.config.flags import check, format_value, read_arguments
from yolo.config.resolving import DEFINITIONS_KEY, flat_options
from yolo.config.settings import COMMANDS
from yolo.support.errors import YoloError, did_you_mean, raise_all
from yolo.support.files import read_text
from yolo.support.tables import table

logger = logging.getLogger(__name__)


def analyze_settings(path: Path, command: str) -> None:
    """Prints what differs from the defaults, and raises every fault."""
    if command not in COMMANDS:
        raise YoloError(f"--command={command}: there is no such command.{did_you_mean(command, COMMANDS)}")
    cls = COMMANDS[command]
    is_flagfile = path.suffix == ".flags" or re.search(r"^\s*--\w", read_text(path, "a file of settings"), re.MULTILINE)
    written = read_arguments(cls, [f"--{'flagfile' if is_flagfile else 'config'}={path}"])
    _, resolver = check(cls, written)
    slots = {name.partition(".")[0] for name, option in flat_options(cls) if option.slot}
    # A file of nothing but components is meant to be used beside other settings.
    is_part = bool(written.tree) and written.tree.keys() <= {*slots, DEFINITIONS_KEY}
    faults = [fault for fault in resolver.faults if not (is_part and fault in resolver.missing)]

    rows = [[name, *map(_shown, pair)] for name, pair in resolver.accepted.items() if pair[0] != pair[1]]
    if rows:
        logger.info(f"These differ from the defaults:\n{table([['', 'value', 'default'], *rows])}")
    raise_all([fault if _line(fault) else f"{path}: {fault}" for fault in sorted(faults, key=_line)])
    required = [f"--{name}" for name, option in flat_options(cls) if option.field.is_required()]
    logger.info(f"{path}: no faults." + (f" {command} will also need {' and '.join(required)}." if is_part else ""))


def _line(fault: str) -> int:
    return int(match[1]) if (match := re.search(r":(\d+): ", fault)) else 0


def _shown(value: Any) -> str:
    return "-" if value is None or value is PydanticUndefined else format_value(value)
