"""The text of `yolo/api/__init__.pyi`, so that editors see each verb's arguments without a second declaration."""

import inspect
import textwrap
import typing
from pathlib import Path
from typing import Any, Literal

from yolo import api
from yolo.config.registry import Option, options_of
from yolo.config.values import ImageSize, Seconds
from yolo.support.storage import RemotePath

_HEADING = """\
# Made by `yolotf configure stub`. Change the settings in yolo/config/settings.py, and run it again.
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal

"""
_PATH = "str | PathLike[str]"
_TYPES = {Path: _PATH, RemotePath: _PATH, ImageSize: "int | tuple[int, int] | str", Seconds: "str"}


def _spelt(kind: Any) -> list[str]:
    """The alternatives that a value of this type may be written as."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is Literal:
        return [f"Literal[{', '.join(f'"{choice}"' for choice in arguments)}]"]
    if origin is typing.Annotated:
        return _spelt(arguments[0])
    if origin is tuple:
        item = _spelt(arguments[0])
        return [f"Sequence[{' | '.join(item)}]", *item]
    if origin is typing.Union:
        return [name for each in arguments for name in _spelt(each)]
    return [] if kind is type(None) else _TYPES.get(kind, kind.__name__).split(" | ")


def _annotation(option: Option) -> str:
    if option.group or option.slot:
        component = "str | Mapping[str, Any]"
        return f"{component} | Sequence[{component}]" if option.slot else "Mapping[str, Any]"
    return " | ".join(dict.fromkeys(name for kind in option.kinds for name in _spelt(kind)))


def api_stub() -> str:
    imports, functions = [], []
    for name in api.__all__:
        if inspect.isclass(item := getattr(api, name)):
            imports.append(f"from {item.__module__} import {name} as {name}\n")
            continue
        types = {key: f"{_annotation(option)} | None" for key, option in options_of(item.settings).items()}
        types |= {"config": f"{_PATH} | None", "flagfile": f"{_PATH} | None", "callbacks": "Sequence[Callback]"}
        signature = inspect.signature(item)
        lines = "".join(f"    {key}: {types[key]} = {each.default!r},\n" for key, each in signature.parameters.items())
        docstring = textwrap.indent(f'"""{item.__doc__}\n"""', "    ")
        functions.append(f"def {name}(\n    *,\n{lines}) -> {signature.return_annotation.__name__}:\n{docstring}\n")
    return "\n".join([_HEADING + "".join(sorted(imports)), f"__all__ = {api.__all__!r}\n", *functions]).rstrip()
