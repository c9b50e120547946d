"""YAML to plain values and back. A tag only ever names a component, so loading runs no code."""

import re
from collections.abc import Mapping
from typing import Any

import yaml
from pydantic import BaseModel

from yolo.config.registry import TYPE_KEY, Spec
from yolo.config.tree import Tagged, Text
from yolo.support.errors import YoloError, raise_all
from yolo.support.files import PathArg, read_text
from yolo.support.storage import Location, as_location

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 10_000  # With every alias written out.
_STANDARD = "tag:yaml.org,2002:"
_PLAIN_TAGS = {_STANDARD + name for name in ("str", "int", "float", "bool", "null", "seq", "map", "timestamp", "value")}
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def typed(text: str) -> Any:
    """What unquoted text means in YAML 1.2, where 1e-3 is a number and `no` is a word."""
    if _NUMBER.fullmatch(text) and len(text) < 100:
        return int(text) if text.lstrip("+-").isdecimal() else float(text)
    return {"true": True, "false": False, "null": None}.get(text.lower(), str(text))


class _Reader:
    def __init__(self, name: str, keeps_text: bool) -> None:
        self._name, self._keeps_text, self._values = name, keeps_text, 0
        self.faults: list[str] = []

    def read(self, text: str) -> Any:
        try:
            node = yaml.compose(text, yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:
            mark, advice = (
                error.problem_mark,
                "Indent with spaces, and quote text that has a colon or a backslash in '.",
            )
            where = f"{self._name}:{mark.line + 1}" if mark else self._name
            raise YoloError(f"{where}: this is not YAML ({error.problem}). {advice}") from None
        except yaml.YAMLError, RecursionError:
            raise YoloError(
                f"{self._name}: this has control characters, or nests too deeply. Save it as plain YAML."
            ) from None
        return node and self._value(node, 0)

    def _origin(self, node: yaml.Node) -> str:
        return f"{self._name}:{node.start_mark.line + 1}: "

    def _text(self, text: str, node: yaml.Node) -> str:
        return Text.at(text, self._origin(node)) if self._keeps_text else text

    def _value(self, node: yaml.Node, depth: int) -> Any:
        self._values += 1
        if depth > MAX_DEPTH or self._values > MAX_VALUES:
            limits = f"{MAX_DEPTH} levels or {MAX_VALUES:,} values"
            raise YoloError(f"{self._origin(node)}this passes the limit of {limits}. Does an alias contain itself?")
        is_tagged = node.tag not in _PLAIN_TAGS
        if is_tagged and not (
            re.fullmatch(r"!\w+", node.tag) and (isinstance(node, yaml.MappingNode) or not node.value)
        ):
            tag = node.tag.replace(_STANDARD, "!!")[:60]
            raise YoloError(f"{self._origin(node)}cannot read {tag}. A tag names a component, and its options follow.")
        if isinstance(node, yaml.MappingNode) or is_tagged:
            own = {self._text(TYPE_KEY, node): self._text(node.tag[1:], node)} if is_tagged else {}
            return (Tagged if is_tagged else dict)(self._mapping(node, own, depth))
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, depth + 1) for item in node.value]
        assert isinstance(node, yaml.ScalarNode)
        if node.tag == _STANDARD + "null":
            return None
        return self._text(node.value, node) if self._keeps_text or node.style else typed(node.value)

    def _mapping(self, node: yaml.Node, own: dict[str, Any], depth: int) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        lines = dict.fromkeys(own, node.start_mark.line + 1)
        for key, entry in node.value:
            value = self._value(entry, depth + 1)
            parts = value if isinstance(value, list) else [value]
            if not isinstance(key, yaml.ScalarNode):
                raise YoloError(f"{self._origin(key)}a key should be a name. Mend this one.")
            if key.tag == _STANDARD + "merge" and all(isinstance(part, dict) for part in parts):
                inherited = {name: item for part in [*parts[::-1], inherited] for name, item in part.items()}
            elif key.value in lines:
                self.faults.append(
                    f"{self._origin(key)}{key.value} is already set on line {lines[key.value]}. Remove one."
                )
            else:
                own[self._text(key.value, key)], lines[key.value] = value, key.start_mark.line + 1
        return {name: item for name, item in inherited.items() if name not in own} | own


def read_yaml(path: Location, keeps_text: bool = True) -> tuple[dict[str, Any], list[str]]:
    """The settings, and the faults that did not stop the reading.

    With `keeps_text`, each value stays as it was written, for the setting's own type to read: 007 may be a name.
    """
    reader = _Reader(str(path), keeps_text)
    tree = reader.read(read_text(path, "a YAML file of settings", MAX_BYTES))
    if not isinstance(tree, dict | None):
        raise YoloError(f"{path}: this should hold lines of `name: value`. A file of --flags goes with --flagfile.")
    return tree or {}, reader.faults


def read_inline(text: str) -> Any:
    """A flag's value that is written as in YAML, such as [1, 2]."""
    return _Reader("its value", keeps_text=False).read(text)


def load_config(path: PathArg) -> dict[str, Any]:
    """Reads a YAML file into plain values. `!Name {...}` becomes a mapping with the key `type`, for `create` to build.

    Raises:
        YoloError: It is not YAML, repeats a key, or has a tag that is not a plain name.
    """
    tree, faults = read_yaml(as_location(path), keeps_text=False)
    raise_all(faults)
    return tree


class _Dumper(yaml.SafeDumper):
    def represent_data(self, data: Any) -> yaml.Node:
        if isinstance(data, Spec):
            return self.represent_mapping(f"!{data.name}", dict(data.options))
        if isinstance(data, Tagged):
            return self.represent_mapping(f"!{data[TYPE_KEY]}", {k: v for k, v in data.items() if k != TYPE_KEY})
        if isinstance(data, BaseModel):
            data = {name: value for name, value in data if name in data.model_fields_set}
        if isinstance(data, Mapping):
            return self.represent_mapping(_STANDARD + "map", dict(data))
        if type(data) in (list, tuple, set, frozenset):
            is_flat = all(isinstance(item, int | float | str) for item in data)
            return self.represent_sequence(_STANDARD + "seq", list(data), flow_style=is_flat or self.default_flow_style)
        if data is None or type(data) in (bool, int, float):
            return super().represent_data(data)
        text = str(getattr(data, "value", data))  # A path, a size or an enum.
        return self.represent_scalar(_STANDARD + "str", text, None if typed(text) == text else "'")


def dump_config(config: Any, inline: bool = False) -> str:
    """The YAML that `load_config` reads back as this."""
    text = yaml.dump(
        config, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=inline, width=1 << 30
    )
    return text.removesuffix("...\n").strip() if inline else text
