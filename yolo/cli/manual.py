"""Help, templates and the reference page, all read from the classes."""

import inspect
import re
import textwrap
import typing
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from pydantic import BaseModel

from yolo.config.flags import format_value
from yolo.config.registry import Component, Option, components, find_component, options_of
from yolo.config.resolving import DEFINITIONS_KEY, flat_options
from yolo.config.settings import COMMANDS, TrainSettings
from yolo.config.yaml_files import dump_config
from yolo.support.errors import YoloError, did_you_mean

WIDTH = 120
_KINDS = {bool: "true or false", int: "whole number", float: "number", str: "text", Any: "any value", dict: "mapping"}
_LIMITS = {"ge": "from", "gt": "above", "le": "to", "lt": "below"}


def _kind(kind: Any) -> str:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is Literal:
        return " or ".join(map(str, arguments)).replace(" or ", ", ", len(arguments) - 2)
    if origin is typing.Annotated:
        return _kind(arguments[0])
    if arguments and origin is not dict:
        return f"list of {_kind(arguments[0])}" + ("s" if typing.get_origin(arguments[0]) is not Literal else "")
    name = getattr(kind, "__name__", str(kind))
    return _KINDS.get(origin or kind) or {"ImageSize": "WxH", "Path": "path", "RemotePath": "address"}.get(name, name)


def describe_type(option: Option) -> str:
    if slot := option.slot:
        return f"list of {slot.category} components" if slot.is_list else f"{slot.category} component"
    kinds = [kind for kind in option.kinds if kind is not type(None)]
    words = " or ".join(dict.fromkeys(_kind(kind) for kind in kinds if not (kind is int and float in kinds)))
    # A constraint sits on the field, or inside a union with None.
    inner = [mark for part in typing.get_args(option.field.annotation) for mark in getattr(part, "__metadata__", ())]
    marks = [each for mark in (*option.field.metadata, *inner) for each in getattr(mark, "metadata", [mark])]
    limits = [f"{word} {getattr(mark, key):,}" for key, word in _LIMITS.items() for mark in marks if hasattr(mark, key)]
    return re.sub(r"(\d) below", r"\1, below", " ".join([words, *limits]))


def _default(option: Option) -> str | None:
    field = option.field
    return None if field.is_required() or field.default is None else format_value(field.default)


def _option_lines(model: type[BaseModel], prefix: str, with_types: bool) -> Iterator[str]:
    options = dict(flat_options(model, prefix))
    width = max(map(len, options), default=0) + 2
    for name, option in options.items():
        text = option.field.description or ""
        if with_types:
            text += f" ({describe_type(option)}{'; required' if option.field.is_required() else ''})"
        elif typing.get_origin(option.field.annotation) is Literal:
            text += f" One of: {', '.join(typing.get_args(option.field.annotation))}."
        text += f" Default: {default}." if (default := _default(option)) else ""
        yield textwrap.fill(f"  {name:<{width}}{text.strip()}", WIDTH, subsequent_indent=" " * (width + 2))


def format_help(model: type[BaseModel], command: str) -> str:
    required = "".join(f" --{name}=..." for name, option in flat_options(model) if option.field.is_required())
    usage = f"usage: {command}{required} [--flagfile=FILE] [--config=FILE.yaml] [flags]"
    return "\n".join([usage, "", inspect.cleandoc(model.__doc__ or ""), "", *_option_lines(model, "--", False)])


def list_components(category: str | None) -> str:
    groups: dict[str, dict[str, str]] = {}
    for each in components():
        groups.setdefault(each.category, {})[each.name] = each.summary
    groups["command"] = {name: model.__doc__ or "" for name, model in COMMANDS.items()}
    if category and category not in groups:
        advice = did_you_mean(category, groups) or f" Choose from: {', '.join(groups)}."
        raise YoloError(f"--category={category}: there is no such category.{advice}")
    width = max(len(name) for group in groups.values() for name in group) + 2
    return "\n\n".join(
        "\n".join([title, *(f"  {name:<{width}}{summary}".rstrip() for name, summary in group.items())])
        for title, group in groups.items()
        if category in (None, title)
    )


def _find(name: str) -> Component:
    if component := find_component(name):
        return component
    advice = did_you_mean(name, [*COMMANDS, *(each.name for each in components())]) or " See yolotf configure list."
    raise YoloError(f"there is no component or command {name!r}.{advice} Your own need --plugins.")


def _home(component: Component) -> tuple[str, bool]:
    """The setting that takes such a component, and whether it takes a list."""
    homes = ((path, option.slot) for path, option in flat_options(TrainSettings))
    found = ((path, slot.is_list) for path, slot in homes if slot and slot.category == component.category)
    return next(found, (f"{DEFINITIONS_KEY}.{component.name.lower()}", False))


def describe(name: str) -> str:
    if name in COMMANDS:
        return f"{format_help(COMMANDS[name], f'yolotf {name}')}\n\nAs YAML:\n{_indented(template([name], True))}"
    component = _find(name)
    path, is_list = _home(component)
    prefix = f"--{path}.{component.name}." if is_list else f"--{path}."
    flags = [f"--{path}={component.name}"] + [
        f"{prefix}{key}={_default(option) or '...'}"
        for key, option in options_of(component.schema).items()
        if option.field.is_required() or _default(option)
    ]
    options = "\n".join(_option_lines(component.schema, "", True)) or "  none"
    parts = [f"{component.name} ({component.category})", component.description, f"Options:\n{options}"]
    parts += [f"As YAML:\n{_indented(template([name], False))}", f"As flags:\n  {' '.join(flags)}"]
    return "\n\n".join(filter(None, parts))


def _indented(text: str) -> str:
    return textwrap.indent(text, "  ")


def _template_lines(model: type[BaseModel], minimal: bool, shows_defaults: bool, skip: Sequence[str] = ()) -> list[str]:
    """A command's defaults are commented out, since a value that is given wins over the recipe's."""
    lines = []
    for name, option in options_of(model).items():
        field = option.field
        if name in skip or name == "plugins" or (minimal and not field.is_required()):
            continue
        if option.group:
            lines += [f"{name}:", *map(_indented, _template_lines(option.group, minimal, shows_defaults))]
            continue
        note = f"{field.description or ''} ({describe_type(option)})".strip()
        lines += textwrap.wrap(note, WIDTH - 8, initial_indent="# ", subsequent_indent="# ")
        is_plain = isinstance(field.default, bool | int | float | str | list | tuple | dict | None)
        value = "  # required" if field.is_required() else f" {dump_config(field.default, inline=True)}"
        lines.append(f"{'' if field.is_required() or (shows_defaults and is_plain) else '# '}{name}:{value}")
    return lines


def template(names: Sequence[str], minimal: bool) -> str:
    commands, chosen = [name for name in names if name in COMMANDS], [_find(x) for x in names if x not in COMMANDS]
    if len(commands) > 1 or (chosen and commands not in ([], ["train"])):
        raise YoloError("a file is for one command, and components go with train. Generate them one at a time.")
    blocks: dict[str, list[str]] = {}
    for component in chosen:
        path, is_list = _home(component)
        if path in blocks and not is_list:
            raise YoloError(f"a run has one {component.category}. Name only one.")
        options = list(map(_indented, _template_lines(component.schema, minimal, True)))
        tag = f"!{component.name}" + (f"  # {component.summary}" if component.summary else "")
        if is_list:
            blocks.setdefault(path, [f"{path}:"]).extend(map(_indented, [f"- {tag}", *options]))
        else:
            blocks[path] = [f"{path}: {tag}", *options]
    lines = [line for name in commands for line in _template_lines(COMMANDS[name], minimal, False, list(blocks))]
    return "\n".join([*lines, *(line for block in blocks.values() for line in block)]) or "{}"


def reference() -> str:
    def table(model: type[BaseModel], prefix: str) -> list[str]:
        rows = [
            [
                f"`{name}`",
                describe_type(x),
                "required" if x.field.is_required() else _default(x) or "",
                x.field.description,
            ]
            for name, x in flat_options(model, prefix)
        ]
        cells = [[re.sub(r"(?<!\w)([<*|])|([*|])", r"\\\g<0>", cell or "") for cell in row] for row in rows]
        header = [["Name", "Takes", "Default", "Meaning"], ["---"] * 4]
        return ["", *(f"| {' | '.join(row)} |" for row in header + cells)] if rows else []

    lines = ["# Settings reference", "", "`yolotf configure reference > docs/reference.md` writes this page."]
    lines[-1] += " [settings.md](settings.md) says how to give them."
    for name, model in COMMANDS.items():
        lines += ["", f"## yolotf {name}", "", model.__doc__ or "", *table(model, "--")]
    for category in dict.fromkeys(each.category for each in components()):
        lines += ["", f"## Components: {category}"]
        for each in components(category):
            lines += ["", f"### {each.name}", "", each.description, *table(each.schema, "")]
    return "\n".join(lines)
