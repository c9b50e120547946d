"""Flags, flagfiles and help, derived from a settings class. A nested setting is a dotted flag."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, TypeVar, get_args, get_origin

from absl import flags
from pydantic import ValidationError
from pydantic.fields import FieldInfo

from yolo.config.settings import Settings
from yolo.errors import YoloError, did_you_mean
from yolo.files import find_config, read_text
from yolo.storage import Location

S = TypeVar("S", bound=Settings)
MAX_FLAGFILE_DEPTH = 16


def _fields(cls: type[Settings], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    for name, field in cls.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Settings):
            yield from _fields(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name, field


def _is_switch(field: FieldInfo) -> bool:
    return bool in (field.annotation, *get_args(field.annotation))


def _is_repeatable(field: FieldInfo) -> bool:
    return "repeatable" in field.metadata


def _latest_repeats(name: str, values: list[str], arguments: Sequence[tuple[str, str]]) -> list[str]:
    """Repeats add up within the command line or one flagfile, and replace those that came before."""
    sources = [origin.rsplit(":", 2)[0] for argument, origin in arguments if _flag_name(argument) == name]
    return [value for value, source in zip(values, sources, strict=False) if source == sources[-1]]


def _flag_name(argument: str) -> str | None:
    return argument.lstrip("-").partition("=")[0] if argument.startswith("-") else None


def _expand_flagfiles(arguments: Sequence[tuple[str, str]], depth: int = 0) -> Iterator[tuple[str, str]]:
    """Replaces each --flagfile by its lines. Every argument travels with its "file:line: " for messages."""
    remaining = iter(arguments)
    for argument, origin in remaining:
        flag, has_value, name = argument.partition("=")
        if flag not in ("--flagfile", "-flagfile"):
            yield argument, origin
            continue
        path = find_config(name if has_value else next(remaining, ("", ""))[0], ".flags")
        if depth == MAX_FLAGFILE_DEPTH:
            raise YoloError(f"{path}: flagfiles nest more than {depth} deep. Does one include itself?")
        yield from _expand_flagfiles(list(_read_flagfile(path)), depth + 1)


def _read_flagfile(path: Location) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(read_text(path, "a flagfile", 1 << 20).split("\n"), 1):
        line, origin = line.strip(), f"{path}:{number}: "
        if not line or line.startswith(("#", "//")):
            continue
        flag, equals, value = line.partition("=")
        flag, value = flag.strip(), value.strip()
        if not flag.startswith("-") or len(flag.split()) > 1:
            raise YoloError(f"{origin}cannot read {line[:60]!r}. Write one --name=value on each line.")
        # People paste quotes along with a shell command; they are never meant as part of the path.
        if len(value) > 1 and value[0] == value[-1] and value[0] in "\"'":
            value = value[1:-1]
        if flag == "--run_dir" and path.name == "settings.flags" and path.with_name("run.json").exists():
            value = str(path.parent)  # A run's own settings mean that run, wherever it has been moved.
        yield flag + equals + value, origin


def parse_flags(cls: type[S], arguments: Sequence[str]) -> S:
    """Settings from command-line arguments. A later flag wins, also over an earlier flagfile."""
    fields = dict(_fields(cls))
    parser = flags.FlagValues()
    for name, field in fields.items():
        define: Any = flags.DEFINE_boolean if _is_switch(field) else flags.DEFINE_string
        define = flags.DEFINE_multi_string if _is_repeatable(field) else define
        define(name, None, field.description or "", flag_values=parser)

    expanded = list(_expand_flagfiles([(argument, "") for argument in arguments]))
    origins = {_flag_name(argument): origin for argument, origin in expanded}
    try:
        extra = parser(["", *(argument for argument, _ in expanded)])[1:]
    except flags.UnrecognizedFlagError as error:
        name = error.flagname
        advice = did_you_mean(f"--{name}", (f"--{known}" for known in fields)) or " See --help."
        raise YoloError(f"{origins.get(name, '')}unknown flag --{name}.{advice}") from None
    except flags.Error as error:
        raise YoloError(f"{error}. See --help.") from None
    if extra:
        raise YoloError(f"unexpected argument {extra[0]!r}. Write each setting as --name=value; see --help.")

    values: dict[str, Any] = {}
    for name in fields:
        if parser[name].present:
            *groups, leaf = name.split(".")
            level = values
            for group in groups:
                level = level.setdefault(group, {})
            value: Any = parser[name].value
            level[leaf] = _latest_repeats(name, value, expanded) if _is_repeatable(fields[name]) else value
    try:
        return cls.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        path = ".".join(map(str, fault["loc"])) + "."
        name = next((name for name in fields if path.startswith(name + ".")), "")
        reason = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        if fault["type"] == "missing":
            raise YoloError(f"--{name} is required. {fields[name].description}") from None
        subject = f"{origins.get(name, '')}--{name}={_format_value(parser[name].value)}: " if name else ""
        raise YoloError(f"{subject}{reason}.") from None


def validate(cls: type[S], values: Mapping[str, object], name: str) -> S:
    """Settings from a Python caller's argument of that name."""
    try:
        return cls.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        raise YoloError(f"{name}.{fault['loc'][0]}: {fault['msg']}. It takes: {', '.join(cls.model_fields)}.") from None


def _format_value(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return ",".join(map(str, value)) if type(value) in (tuple, list) else str(value)


def flag_values(settings: Settings, prefix: str = "") -> dict[str, str]:
    """Each setting that has a value, as the text of its flag."""
    values: dict[str, str] = {}
    for name, value in settings:
        if isinstance(value, Settings):
            values |= flag_values(value, f"{prefix}{name}.")
        elif value is not None:
            values[prefix + name] = _format_value(value)
    return values


def format_flagfile(settings: Settings) -> str:
    return "".join(f"--{name}={value}\n" for name, value in flag_values(settings).items())


def format_help(cls: type[Settings], command: str) -> str:
    fields = dict(_fields(cls))
    required = "".join(f" --{name}=..." for name, field in fields.items() if field.is_required())
    lines = [f"usage: {command}{required} [--flagfile=FILE] [flags]", "", cls.__doc__ or "", ""]
    width = max(map(len, fields)) + 4
    for name, field in fields.items():
        text = field.description or ""
        if get_origin(field.annotation) is Literal:
            text += f" One of: {', '.join(get_args(field.annotation))}."
        if not field.is_required() and field.default is not None:
            text += f" Default: {_format_value(field.default)}."
        lines.append(textwrap.fill(f"  --{name:<{width - 2}}{text}", 120, subsequent_indent=" " * (width + 2)))
    return "\n".join(lines)
