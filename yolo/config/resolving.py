"""From settings as they are written to checked ones, with every fault and its place; and building components."""

import typing
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, BeforeValidator, PlainSerializer, TypeAdapter, ValidationError

from yolo.config.registry import (
    TYPE_KEY,
    Component,
    Option,
    Slot,
    Spec,
    components,
    find_component,
    options_of,
    same_name,
)
from yolo.config.tree import Text, like, merged, place_in
from yolo.config.yaml_files import read_inline, typed
from yolo.support.errors import MAX_LISTED, YoloError, did_you_mean, raise_all

DEFINITIONS_KEY = "components"  # Under it, a file names components of its own for use elsewhere in it.
MAX_COMPONENTS = 1000
MAX_NESTING = 16
_FAILED: Any = object()


class Resolver:
    """Walks one configuration. What it cannot accept, it adds to `faults`."""

    def __init__(self, definitions: Any = None, root: type[BaseModel] | None = None) -> None:
        self.faults: list[str] = []
        self.faulty: list[str] = []  # The dotted names of the settings that those are about.
        self.missing: list[str] = []  # Those faults that only say that a top-level setting is not there.
        self.accepted: dict[str, tuple[Any, Any]] = {}  # Each valid value and its default, by its dotted name.
        self._definitions = definitions if isinstance(definitions, Mapping) else {}
        self._names = [name for name, _ in flat_options(root)] if root else []
        self._count = 0
        self._used: set[str] = set()  # Of the definitions.
        self._open: list[str] = []  # The components that are being read, outermost first.
        if definitions is not None and not isinstance(definitions, Mapping):
            self._fault(definitions, DEFINITIONS_KEY, ": this should hold `name: component` lines.")

    def _fault(self, place: object, path: str, words: str, lead: str = "") -> Any:
        origin, is_flag = (place.origin, place.is_flag) if isinstance(place, Text) else ("", False)
        if (fault := f"{origin}{lead}{'--' if is_flag else ''}{path}{words}") not in self.faults:
            self.faults.append(fault)
            self.faulty += filter(None, [str(path)])
        return _FAILED

    def check_definitions(self) -> None:
        """Those that nothing uses are checked too."""
        for name in self._definitions:
            if name not in self._used:
                self._component(name, Slot(None), f"{DEFINITIONS_KEY}.{name}", name)

    def settings[M: BaseModel](
        self, model: type[M], written: Mapping[str, Any], prefix: str = "", place: object = None
    ) -> M:
        """`place` is where the mapping as a whole stands."""
        options, values, before = options_of(model), {}, len(self.faults)
        for key, value in written.items():
            if key not in options:
                self._unknown(key, prefix, options)
            elif value is not None or not (options[key].field.is_required() or options[key].group):
                values[str(key)] = self._value(value, options[key], prefix + key, key, model)
        for name, option in options.items():
            if option.field.is_required() and name not in values:
                where = next((key for key in written if key == name), place)
                self._fault(where, prefix + name, f" is required. {option.field.description}".rstrip())
                self.missing += self.faults[-1:] * (not prefix)
                values[name] = _FAILED
        if any(value is _FAILED for value in values.values()):
            return _FAILED
        try:
            result = model.model_validate(values)
        except ValidationError as error:  # The settings do not fit together.
            return self._fault(None, "", f"{_reason(error)}.")
        return _FAILED if len(self.faults) > before else result

    def _unknown(self, key: str, prefix: str, options: Mapping[str, Option]) -> None:
        is_flag = getattr(key, "is_flag", False)
        advice = ""
        if len(self.faults) < MAX_LISTED:
            dashes = "--" if is_flag else ""
            elsewhere = [name for name in self._names if name.rpartition(".")[2] == key]
            near = did_you_mean(key, options).replace("mean ", f"mean {dashes}{prefix}")
            advice = f" Did you mean {dashes}{elsewhere[0]}?" if elsewhere else near
            advice = advice or (f" It takes: {', '.join(options) or 'nothing'}." if prefix else " See --help.")
        self._fault(key, prefix + key, f".{advice}", "unknown flag " if is_flag else "unknown setting ")

    def _value(self, value: Any, option: Option, path: str, key: object, model: type[BaseModel]) -> Any:
        if isinstance(value, Text) and value.is_flag and value == "null" and option.field.default is None:
            return None
        if option.group and isinstance(value, option.group):
            return value
        if option.group:
            if not isinstance(value, Mapping) or TYPE_KEY in value:
                example = next(iter(options_of(option.group)))
                return self._fault(key, path, f": this is a group. Set its parts, such as {path}.{example}.")
            return self.settings(option.group, value, f"{path}.", key)
        if option.slot and value is not None:
            return self.slot(value, option.slot, path, key)
        field, rules = option.field, model.model_config
        try:
            leaf = _read_leaf(value, option)
            self.accepted[path] = (
                TypeAdapter(field.rebuild_annotation(), config=rules).validate_python(leaf),
                field.default,
            )
        except YoloError as error:
            return self._fault(key, path, f": {error}")
        except ValidationError as error:
            return self._fault(key, path, f"={_shown(value)}: {_reason(error)}.")
        return leaf

    def slot(self, value: Any, slot: Slot, path: str, key: object = None) -> Any:
        """A Spec, or a tuple of them."""
        if isinstance(value, Text) and value.is_flag and value.startswith(("[", "{", "!")):
            try:
                value = read_inline(value)
            except YoloError as error:
                return self._fault(key, path, f": {error}")
        if not slot.is_list:
            return self._component(value, slot, path, key)
        changes = dict(value) if isinstance(value, Mapping) else {TYPE_KEY: value}
        names = changes.pop(TYPE_KEY, slot.usual or [])
        if isinstance(names, str):
            names = [like(names, name.strip()) for name in names.split(",") if name.strip()]
        items = list(names) if isinstance(names, list | tuple) else [names]
        if not items and changes:
            return self._fault(next(iter(changes)), path, f": name the {slot.category} that these options belong to.")
        is_valid = True
        for name, change in changes.items():
            if (place := place_in(items, name)) is not None:
                items[place] = merged(items[place], change)
            elif len(items) == 1:
                items[0] = merged(items[0], {name: change})
            else:
                is_valid = False
                self._fault(name, f"{path}.{name}", f": say which it is for, by number or name, as in {path}.0.{name}.")
        specs = tuple(self._component(item, slot, f"{path}.{number}", key) for number, item in enumerate(items))
        return specs if is_valid and not any(spec is _FAILED for spec in specs) else _FAILED

    def _component(self, value: Any, slot: Slot, path: str, key: object) -> Any:
        if isinstance(value, Spec):
            return value
        self._count += 1
        if self._count > MAX_COMPONENTS or len(self._open) > MAX_NESTING:
            raise YoloError(
                f"{path[:60]}: over {MAX_COMPONENTS:,} components, or {MAX_NESTING} deep. Does one contain itself?"
            )
        options = dict(value) if isinstance(value, Mapping) else {TYPE_KEY: value}
        name = options.pop(TYPE_KEY, slot.usual)
        place = name if isinstance(name, Text) else key
        if not isinstance(name, str):
            able = ", ".join(each.name for each in components(slot.category))
            return self._fault(place, path, f": name one {slot.category or 'component'} here, from: {able}.")
        if name in self._definitions and name not in self._open:
            self._open.append(name)
            self._used.add(name)
            spec = self._component(
                merged(self._definitions[name], options) if options else self._definitions[name], slot, path, key
            )
            self._open.pop()
            return spec
        component = find_component(name)
        if component is None or slot.category not in (None, component.category):
            return self._fault(place, path, f": {self._why_not(name, component, slot)}")
        self.accepted[path] = component.name, None
        self._open.append("")
        checked = self.settings(component.schema, options, f"{path}.", place)
        self._open.pop()
        if checked is _FAILED:
            return _FAILED
        given = zip(component.parameters, checked, strict=True)
        spec = Spec(
            component.name, {name: value for name, (field, value) in given if field in checked.model_fields_set}
        )
        try:
            build(spec)
        except (ValueError, TypeError, YoloError) as error:  # Its constructor has rules of its own.
            return self._fault(place, path, f": {component.name}: {str(error).rstrip('.')}.")
        return spec

    def _why_not(self, name: str, component: Component | None, slot: Slot) -> str:
        if name in self._open:
            return f"{name} contains itself. Break the circle."
        able = [each.name for each in components(slot.category)]
        if component:
            return f"{component.name} is of the category {component.category}. Choose from: {', '.join(able)}."
        by_plain = {same_name(each): each for each in [*able, *self._definitions]}
        near = did_you_mean(same_name(name), by_plain).removeprefix(" Did you mean ").removesuffix("?")
        advice = f"Did you mean {by_plain[near]}?" if near else f"Choose from: {', '.join(able)}."
        return f"there is no {slot.category or 'component'} {name[:60]!r}. {advice} Your own need --plugins."


def flat_options(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, Option]]:
    """By their dotted names, with each group's in its place."""
    for name, option in options_of(model).items():
        yield from flat_options(option.group, f"{prefix}{name}.") if option.group else [(prefix + name, option)]


def _reason(error: ValidationError) -> str:
    return (
        error.errors()[-1]["msg"]
        .removeprefix("Value error, ")
        .replace("Input should", "it should")
        .partition(", unable")[0]
    )


def _shown(value: Any) -> str:
    return (",".join(map(str, value)) if isinstance(value, list) else str(value))[:80]


def _read_leaf(value: Any, option: Option) -> Any:
    """Plain values, and from a flag's text the list or mapping that the option wants."""
    kinds = [typing.get_origin(kind) or kind for kind in option.kinds]
    is_of_component = option.field.alias is not None  # A command's settings read their own text.
    if isinstance(value, Mapping) and not (is_of_component and any(kind in (Any, dict, Mapping) for kind in kinds)):
        raise YoloError("this takes a value, and has no parts.")
    if is_of_component and isinstance(value, Text) and str not in kinds:
        if value.is_flag and value.startswith(("[", "{", "'", '"')):
            value = read_inline(value)
        elif all(kind in (list, tuple, set, frozenset, Sequence, type(None)) for kind in kinds) and value != "null":
            value = [like(value, part.strip()) for part in value.split(",") if part.strip()]
    return _plain(value, is_typed=is_of_component and not _holds_text(option.field.annotation))


def _holds_text(annotation: Any) -> bool:
    if typing.get_origin(annotation) is typing.Literal:
        return all(isinstance(choice, str) for choice in typing.get_args(annotation))
    return annotation in (str, Path) or any(map(_holds_text, typing.get_args(annotation)))


def _plain(value: Any, is_typed: bool) -> Any:
    if isinstance(value, Text):
        if any(letter < " " and letter != "\t" for letter in value):
            raise YoloError("a value has to fit on one line, with no control characters.")
        return typed(value) if is_typed else str(value)
    if isinstance(value, Mapping):
        return {str(key): _plain(item, is_typed) for key, item in value.items()}
    return [_plain(item, is_typed) for item in value] if isinstance(value, list) else value


def takes(slot: Slot) -> tuple[Any, ...]:
    """What to annotate a setting with, so that it takes components in any of their written forms."""

    def check(value: Any) -> Any:
        resolver = Resolver()
        found = value if value is None else resolver.slot(value, slot, slot.category or "")
        if resolver.faults:
            raise ValueError(resolver.faults[0].rstrip("."))
        return found

    return slot, BeforeValidator(check), PlainSerializer(_as_written, Any)


def _as_written(value: Any) -> Any:
    if isinstance(value, Spec):
        return {TYPE_KEY: value.name} | {name: _as_written(item) for name, item in value.options.items()}
    return tuple(map(_as_written, value)) if type(value) is tuple else value


def build(spec: Spec, defaults: Mapping[str, Mapping[str, Any]] | None = None) -> Any:
    """The component, with those in its options built and injected. `defaults` has options by a component's name."""
    component = find_component(spec.name)
    assert component
    values = {**(defaults or {}).get(component.name, {}), **spec.options}
    for name, option in options_of(component.schema).items():
        if (slot := option.slot) is None:
            continue
        value = values.get(name, option.field.default)
        if name not in values and isinstance(value, str | list | tuple | Mapping):
            resolver = Resolver()
            value = resolver.slot(value, slot, name)
            raise_all(resolver.faults)
        if isinstance(value, Spec | tuple):
            values[name] = build(value, defaults) if isinstance(value, Spec) else [build(x, defaults) for x in value]
    return component.make(values)


def create(value: Any, config: Mapping[str, Any] | None = None, /, **options: Any) -> Any:
    """Builds a component, or a list of them.

    Args:
        value: A name, a mapping with the key `type` such as `load_config` makes of a tag, or a list of those.
        config: What `load_config` gave, if `value` refers to something under its `components`.
        **options: They win over those in `value`.

    Raises:
        YoloError: With every unknown name and every missing, unknown or mistyped option.
    """
    resolver, is_list = Resolver((config or {}).get(DEFINITIONS_KEY)), isinstance(value, list | tuple)
    value = _as_written(value)
    label = value.get(TYPE_KEY) if isinstance(value, Mapping) else value
    path = label if isinstance(label, str) else "component"
    found = resolver.slot(merged(value, options) if options else value, Slot(None, is_list), path)
    raise_all(resolver.faults)
    return list(map(build, found)) if is_list else build(found)
