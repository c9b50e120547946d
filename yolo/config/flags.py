"""Flags and flagfiles to settings, and back. A nested setting is a dotted flag."""

import logging
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from absl import flags

from yolo.config.plugins import load_plugins
from yolo.config.registry import Option, Spec, find_component, options_of
from yolo.config.resolving import DEFINITIONS_KEY, Resolver, flat_options
from yolo.config.settings import SHORT_NAMES
from yolo.config.tree import Text, like, merge_config
from yolo.config.values import Settings, split_names
from yolo.config.yaml_files import dump_config, read_yaml
from yolo.support.errors import YoloError, listed, raise_all
from yolo.support.files import find_config, read_text
from yolo.support.storage import Location

logger = logging.getLogger(__name__)

MAX_FLAGFILE_DEPTH = 16
MAX_FLAGS = 10_000


class Written(NamedTuple):
    """All that the arguments say, before any check."""

    tree: dict[str, Any]
    words: list[str]  # The arguments that are no flags.
    faults: list[str]
    withheld: list[str]  # The plugins that a run's flagfile names. It may be a stranger's, so they are not loaded.


def _is_of_a_run(flagfile: Location) -> bool:
    return any(
        path.name == "settings.flags" or path.with_name("run.json").exists() for path in (flagfile, flagfile.resolve())
    )


def _source_of(text: str) -> str:
    """The flagfile that a flag is in. It is empty for the command line."""
    return getattr(text, "origin", "").rsplit(":", 2)[0]


def _expand_flagfiles(
    arguments: Sequence[Text], faults: list[str], of_runs: set[str], depth: int = 0
) -> Iterator[Text]:
    """`of_runs` gets the flagfiles that belong to a run, and those that they include."""
    remaining = iter(arguments)
    for argument in remaining:
        flag, has_value, name = argument.partition("=")
        if flag not in ("--flagfile", "-flagfile"):
            yield argument
            continue
        path = find_config(name if has_value else next(remaining, ""), ".flags")
        if depth == MAX_FLAGFILE_DEPTH:
            raise YoloError(f"{path}: flagfiles nest more than {depth} deep. Does one include itself?")
        if _is_of_a_run(path) or _source_of(argument) in of_runs:
            of_runs.add(str(path))
        yield from _expand_flagfiles(list(_read_flagfile(path, faults)), faults, of_runs, depth + 1)


def _read_flagfile(path: Location, faults: list[str]) -> Iterator[Text]:
    for number, line in enumerate(read_text(path, "a flagfile", 1 << 20).split("\n"), 1):
        line, origin = line.strip(), f"{path}:{number}: "
        if not line or line.startswith(("#", "//")):
            continue
        flag, equals, value = line.partition("=")
        flag, value = flag.strip(), value.strip()
        if not flag.startswith("-") or len(flag.split()) > 1:
            faults.append(f"{origin}cannot read {line[:60]!r}. Write one --name=value on each line.")
            continue
        # People paste quotes along with a shell command; they are never meant as part of the path.
        if len(value) > 1 and value[0] == value[-1] and value[0] in "\"'":
            value = value[1:-1]
        if flag == "--run_dir" and path.name == "settings.flags" and path.with_name("run.json").exists():
            value = str(path.parent)  # A run's own settings mean that run, wherever it has been moved.
        yield Text.at(flag + equals + value, origin, is_flag=True)


class _NotedFlag(flags.Flag):
    """It adds each mention to a list, since their order counts and their types are checked later."""

    def __init__(self, name: str, is_switch: bool, mentions: list[tuple[str, str]]) -> None:
        super().__init__(flags.ArgumentParser(), None, name, None, "", boolean=is_switch)
        self._mentions = mentions

    def parse(self, argument: Any) -> None:
        self._mentions.append((self.name, argument))


def _split_flags(options: Mapping[str, Option], arguments: Sequence[Text]) -> tuple[list[tuple[str, str]], list[str]]:
    """Each flag's name and text, which know their place; and the other arguments."""
    parser, roots = flags.FlagValues(), {name.partition(".")[0] for name in options}
    mentions: list[tuple[str, str]] = []
    places: dict[str, deque[Text]] = defaultdict(deque)
    for argument, following in zip(arguments, [*arguments[1:], "-"], strict=False):
        name, has_value, _ = argument.lstrip("-").partition("=")
        if not (argument.startswith("-") and name):
            continue
        if not has_value and name.partition(".")[0] not in roots and name.removeprefix("no").partition(".")[0] in roots:
            name = name.removeprefix("no")
        places[name].append(argument)
        if name not in parser:
            # A component's options are not known yet, so one that is given no value is taken for a switch.
            is_switch = (
                bool in options[name].kinds
                if name in options
                else name != "config" and (bool(has_value) or following.startswith("-"))
            )
            parser[name] = _NotedFlag(name, is_switch, mentions)
    try:
        words = parser(["", *arguments])[1:]
    except flags.Error as error:
        raise YoloError(f"{error}. See --help.") from None
    found = [(places[name].popleft(), name, value) for name, value in mentions]
    return [(like(place, name), like(place, value)) for place, name, value in found], words


def read_arguments(cls: type[Settings], arguments: Sequence[str], keywords: Mapping[str, Any] | None = None) -> Written:
    """YAML comes first wherever it is named. After it, a later flag wins, also over an earlier flagfile.

    A Python caller's `keywords` come last.
    """
    options = dict(flat_options(cls))
    faults: list[str] = []
    of_runs: set[str] = set()
    given = [Text.at(argument, "", is_flag=True) for argument in arguments]
    expanded = list(islice(_expand_flagfiles(given, faults, of_runs), MAX_FLAGS + 1))
    if len(expanded) > MAX_FLAGS:
        raise YoloError(f"{expanded[-1].origin}this passes the limit of {MAX_FLAGS:,} flags. Use fewer.")
    pairs, words = _split_flags(options, expanded)
    sources: list[dict[str, Any]] = []
    for path in (value for name, value in pairs if name == "config"):
        tree, repeats = read_yaml(Path(path).expanduser())
        faults += repeats + _yaml_faults(tree, options)
        sources.append({key: value for key, value in tree.items() if key != "plugins"})
    repeated: dict[tuple[str, str], list[str]] = defaultdict(list)
    withheld, typed = [], dict[str, str]()
    for name, value in pairs:
        if name in cls.ONCE and not _source_of(name) and typed.setdefault(name, value) != value:
            faults.append(f"--{name} is given twice, as {typed[name]} and {value}. Run the command once for each.")
        if name.partition(".")[0] == "plugins" and _source_of(name) in of_runs:
            withheld += [value] if value else []
        elif name in options and "repeatable" in options[name].field.metadata:
            # Repeats add up within the command line or one flagfile, and replace those that came before.
            (values := repeated[name, _source_of(name)]).append(value)
            sources.append({name: values})
        elif name != "config":
            sources.append({name: value})
    sources.append(dict(keywords or {}))
    long_names = {short: name for short, name in SHORT_NAMES.items() if name in options}
    sources = [{like(key, long_names.get(key, key)): value for key, value in source.items()} for source in sources]
    _drop_earlier_rivals(sources, cls.RIVALS)
    return Written(merge_config({}, *sources), words, faults, withheld)


def _drop_earlier_rivals(sources: Sequence[dict[str, Any]], rivals: Sequence[str]) -> None:
    winner = ""
    for source in reversed(sources):
        names = [name for name in source if name in rivals and source[name] not in (None, "null")]
        for name in names if winner else []:
            del source[name]
            if name != winner and _source_of(name) == _source_of(winner):
                logger.warning(f"--{winner} comes after --{name} and sets the same thing, so --{name} is not used.")
        winner = winner or next(iter(names), "")


def _yaml_faults(tree: Mapping[Any, Any], options: Mapping[str, Option]) -> list[str]:
    faults = [
        f"{key.origin}{key} is short for {SHORT_NAMES[key]}, which is set too. Remove one."
        for key in tree
        if SHORT_NAMES.get(key) in tree.keys() & options.keys()
    ]
    advice = "a YAML file never runs code. Name the module on the command line, with --plugins."
    return faults + [f"{key.origin}plugins: {advice}" for key in tree if key == "plugins" and tree[key]]


def check[S: Settings](cls: type[S], written: Written) -> tuple[S, Resolver]:
    """The settings, which mean nothing if the resolver has faults."""
    tree, has_slots = dict(written.tree), any(option.slot for _, option in flat_options(cls))
    resolver = Resolver(tree.pop(DEFINITIONS_KEY, None) if has_slots else None, cls)
    resolver.faults += written.faults
    settings = resolver.settings(cls, cls.completed(tree), place=Text.at("", "", is_flag=True))
    resolver.check_definitions()
    return settings, resolver


def parse_flags[S: Settings](cls: type[S], arguments: Sequence[str], runs_plugins: bool = True) -> S:
    """Settings from command-line arguments, or one error with every fault."""
    written = read_arguments(cls, arguments)
    if written.words:
        raise YoloError(f"unexpected argument {written.words[0]!r}. Write each setting as --name=value; see --help.")
    return checked(cls, written, runs_plugins)


def checked[S: Settings](cls: type[S], written: Written, runs_plugins: bool = True) -> S:
    if runs_plugins and "plugins" in cls.model_fields and isinstance(names := written.tree.get("plugins"), list):
        with suppress(ValueError):  # A name that is no path is reported below, with the other faults.
            load_plugins(split_names(names))
    if runs_plugins and written.withheld and "plugins" not in written.tree:
        logger.warning(
            f"the run's flagfile names the plugins {listed(written.withheld)}, but a run folder never runs code. "
            "If the run needs them and you trust them, name them yourself with --plugins."
        )
    settings, resolver = check(cls, written)
    raise_all(resolver.faults, resolver.faulty)
    return settings


def validate[S: Settings](cls: type[S], values: Mapping[str, object], name: str) -> S:
    """Settings from a Python caller's argument of that name."""
    resolver = Resolver()
    settings = resolver.settings(cls, values, f"{name}.")
    raise_all(resolver.faults)
    return settings


def format_value(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return ",".join(map(str, value)) if type(value) in (tuple, list) else str(value)


def flag_values(settings: Settings, prefix: str = "") -> dict[str, str]:
    """Each setting that has a value, as the text of its flag."""
    values: dict[str, str] = {}
    for (name, value), option in zip(settings, options_of(type(settings)).values(), strict=True):
        if isinstance(value, Settings):
            values |= flag_values(value, f"{prefix}{name}.")
        elif value is not None:
            values |= _component_flags(prefix + name, value) if option.slot else {prefix + name: format_value(value)}
    return values


def _component_flags(path: str, value: Spec | tuple[Spec, ...]) -> dict[str, str]:
    specs = {path: value} if isinstance(value, Spec) else {f"{path}.{number}": x for number, x in enumerate(value)}
    values = {path: ",".join(spec.name for spec in specs.values())}
    for prefix, spec in specs.items():
        component = find_component(spec.name)
        assert component
        for name, item in spec.options.items():
            option, flag = options_of(component.schema)[name], f"{prefix}.{name}"
            if option.slot and item is not None:
                values |= _component_flags(flag, item)
            else:
                values[flag] = item if isinstance(item, str) and str in option.kinds else dump_config(item, inline=True)
    return values


def format_flagfile(settings: Settings) -> str:
    def quoted(value: str) -> str:
        return f'"{value}"' if value != value.strip() or value.startswith(("'", '"')) else value

    return "".join(f"--{name}={quoted(value)}\n" for name, value in flag_values(settings).items())
