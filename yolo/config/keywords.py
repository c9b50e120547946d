"""Settings as Python's keyword arguments: reading them, describing them, and naming them in messages."""

import inspect
import os
import re
from collections.abc import Mapping
from typing import Any

from yolo.config.flags import checked, read_arguments
from yolo.config.registry import options_of
from yolo.config.resolving import flat_options
from yolo.config.values import Settings

FILE_KEYWORDS = {"config": "A YAML file of settings.", "flagfile": "A file of flags. Keyword arguments win over both."}
_FLAG = re.compile(r"(?<![\w/.-])--([a-z]\w*(?:\.\w+)*)(=?)")


def parse_keywords[S: Settings](cls: type[S], values: Mapping[str, Any]) -> S:
    """The settings, or one error with every fault. None leaves a setting at its default."""
    plain = {name: _plain(value) for name, value in values.items() if value is not None}
    files = [f"--{name}={plain.pop(name)}" for name in FILE_KEYWORDS if name in plain]
    if isinstance(plain.get("plugins"), str):
        plain["plugins"] = [plain["plugins"]]
    return checked(cls, read_arguments(cls, files, plain))


def _plain(value: Any) -> Any:
    """A path, or a result that stands for its folder, becomes text."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return list(map(_plain, value)) if type(value) in (list, tuple) else value


def parameters(cls: type[Settings]) -> list[inspect.Parameter]:
    """All are optional here, since a flagfile may give those that are required."""
    defaults = {
        name: None if option.group or option.field.is_required() else option.field.default
        for name, option in options_of(cls).items()
    }
    defaults = {name: value if isinstance(value, str | int | float) else None for name, value in defaults.items()}
    defaults |= dict.fromkeys(FILE_KEYWORDS)
    return [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=value) for name, value in defaults.items()]


def descriptions(cls: type[Settings]) -> dict[str, str]:
    words = {
        name: f"A dict with any of: {', '.join(options_of(option.group))}."
        if option.group
        else option.field.description
        for name, option in options_of(cls).items()
    }
    return {name: as_keywords(text or "", cls)[0] for name, text in words.items()} | FILE_KEYWORDS


def as_keywords(message: str, cls: type[Settings]) -> tuple[str, tuple[str, ...]]:
    """The message with each of these settings' flags spelt as a keyword, and the settings that it names, in order."""
    known, named = {*options_of(cls), *dict(flat_options(cls)), *FILE_KEYWORDS}, []

    def spell(flag: re.Match[str]) -> str:
        name = flag[1]
        if name in known or name.partition(".")[0] in known:
            named.append(name)
            return f"{name}="
        if name.removeprefix("no") in known:
            named.append(name.removeprefix("no"))
            return f"{named[-1]}=False"
        return flag[0]

    return _FLAG.sub(spell, message).replace("See --help.", "See help()."), tuple(dict.fromkeys(named))
