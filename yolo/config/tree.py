"""Settings as they are written, before any check: nested mappings and lists, where text remembers its place."""

from collections.abc import Mapping
from typing import Any, Self

from yolo.config.registry import TYPE_KEY, find_component, same_name


class Text(str):
    origin: str  # Such as "run.yaml:3: ". It is empty on the command line.
    is_flag: bool

    @classmethod
    def at(cls, text: str, origin: str, is_flag: bool = False) -> Self:
        made = cls(text)
        made.origin, made.is_flag = origin, is_flag
        return made


def like(other: object, text: str) -> str:
    """The text, as if it stood where the other does."""
    return Text.at(text, other.origin, other.is_flag) if isinstance(other, Text) else text


class Tagged(dict[str, Any]):
    """A mapping whose `type` is written as a YAML tag."""


def type_of(value: Any) -> str | None:
    """The name of the component that a value stands for, in its plain spelling."""
    name = value.get(TYPE_KEY) if isinstance(value, Mapping) else value
    return same_name(name) if isinstance(name, str) else None


def merge_config(base: Mapping[str, Any], *overrides: Mapping[str, Any]) -> dict[str, Any]:
    """A new configuration, in which later values win. None of the arguments is changed.

    Mappings merge, and so do two mentions of one component. Lists, and different components, replace each other.
    A key may be a path, such as "optimizer.momentum", "schedule.0.steps" or "schedule.LinearWarmup.steps".
    """
    tree: dict[str, Any] = {}
    for source in (base, *overrides):
        for path, value in source.items():
            first, *rest = (like(path, part) for part in str(path).split("."))
            for key in reversed(rest):
                value = {key: value}
            tree = merged(tree, {first: value})
    return tree


def merged(old: Any, new: Any) -> Any:
    if isinstance(new, str) and isinstance(old, Mapping) and _takes_over(old, new):
        new = {like(new, TYPE_KEY): new}
    if isinstance(new, str) and isinstance(old, list) and any(isinstance(item, Mapping) for item in old):
        return old if list(map(type_of, old)) == list(map(type_of, new.split(","))) else new
    if not isinstance(new, Mapping):
        return [merged(None, item) for item in new] if isinstance(new, list) else new
    if TYPE_KEY in new and type_of(old) not in (None, type_of(new)):
        old = None
    if isinstance(old, list) and TYPE_KEY not in new:
        places = [place_in(old, key) for key in new]
        if None not in places:
            changes = dict(zip(places, new.values(), strict=True))
            return [merged(item, changes[place]) if place in changes else item for place, item in enumerate(old)]
    if isinstance(old, str | list) and TYPE_KEY not in new:
        old = {like(old, TYPE_KEY): old}
    old = old if isinstance(old, Mapping) else {}
    result = Tagged(old) if Tagged in (type(old), type(new)) else dict(old)
    for key, value in new.items():
        result[key] = merged(result.pop(key, None), value)  # The new key knows the new place.
    return result


def _takes_over(options: Mapping[str, Any], names: str) -> bool:
    """Whether these names keep the options that came before them."""
    if TYPE_KEY in options:
        return type_of(options) == type_of(names)
    return all(map(find_component, names.split(",")))


def place_in(items: list[Any], key: str) -> int | None:
    """A list's item goes by its number, or by its name if it alone has it."""
    places = [place for place, item in enumerate(items) if same_name(str(key)) in (str(place), type_of(item))]
    return places[0] if len(places) == 1 else None
