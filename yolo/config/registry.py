"""Components: classes and functions that settings can name. Their options are read from their signatures."""

import annotationlib
import functools
import importlib
import inspect
import types
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple, overload

from pydantic import BaseModel, ConfigDict, Field, create_model
from pydantic.fields import FieldInfo

from yolo.support.errors import YoloError

TYPE_KEY = "type"  # In a mapping, it names the component.
# What training can hand to a component when it calls it. The first goes to its first parameter, the rest by name.
INPUTS = {
    "optimizer": ("variable", "gradient", "rate", "step", "slots"),
    "schedule": ("step", "total_steps"),
    "augmentation": ("images", "boxes", "random", "seed", "is_closing"),
    "loss": ("logits", "targets", "network", "images_seen", "seed"),
}
_BUILT_IN = "yolo.components"
_components: dict[str, Component] = {}  # What exists, never how it is set.


@dataclass(frozen=True)
class Spec:
    """A component that has been checked but not built: its name, and those options that were given."""

    name: str
    options: Mapping[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        options = ", ".join(f"{name}={value}" for name, value in self.options.items())
        return f"{self.name}({options})" if options else self.name


class Slot(NamedTuple):
    """Marks an option that takes components."""

    category: str | None
    is_list: bool = False
    usual: str | None = None  # What options with no name belong to.


class Option(NamedTuple):
    field: FieldInfo

    @property
    def slot(self) -> Slot | None:
        return next((mark for mark in self.field.metadata if isinstance(mark, Slot)), None)

    @property
    def group(self) -> type[BaseModel] | None:
        kind = self.field.annotation
        return kind if isinstance(kind, type) and issubclass(kind, BaseModel) else None

    @property
    def kinds(self) -> list[Any]:
        """The types that it takes, with no constraints."""
        return _alternatives(self.field.annotation)


def options_of(model: type[BaseModel]) -> dict[str, Option]:
    return {info.alias or name: Option(info) for name, info in model.model_fields.items()}


def _alternatives(annotation: Any) -> list[Any]:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is types.UnionType:
        return [kind for argument in arguments for kind in _alternatives(argument)]
    return _alternatives(arguments[0]) if origin is Annotated else [annotation]


@dataclass(frozen=True)
class Component:
    name: str
    category: str
    target: Callable[..., Any]

    @functools.cached_property
    def _docs(self) -> list[Any]:
        import docstring_parser

        constructor = vars(self.target).get("__init__") if isinstance(self.target, type) else None
        texts = (self.target.__doc__, constructor and constructor.__doc__)
        return [docstring_parser.parse(inspect.cleandoc(text or "")) for text in texts]

    @property
    def summary(self) -> str:
        return self._docs[0].short_description or ""

    @property
    def description(self) -> str:
        return "\n\n".join(filter(None, [self.summary, self._docs[0].long_description]))

    @functools.cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        """Those that are options."""
        found = _named_parameters(self.target)
        if not isinstance(self.target, type) and self.category in INPUTS:
            return {name: each for name, each in list(found.items())[1:] if not _is_input(each, self.category)}
        return found

    @functools.cached_property
    def schema(self) -> type[BaseModel]:
        described = {entry.arg_name: entry.description for docs in self._docs for entry in docs.params}
        home = getattr(inspect.getmodule(self.target), "__dict__", {})
        fields: dict[str, Any] = {}
        for number, (name, parameter) in enumerate(self.parameters.items()):
            default = ... if parameter.default is parameter.empty else parameter.default
            description = " ".join((described.get(name) or "").split())
            # Under an alias, an option may be called anything, such as `copy` or `schema`.
            fields[f"option_{number}"] = (
                _annotation(parameter, home),
                Field(default, alias=name, description=description),
            )
        rules = ConfigDict(
            extra="forbid", arbitrary_types_allowed=True, allow_inf_nan=False, coerce_numbers_to_str=True
        )
        return create_model(self.name, __config__=rules, **fields)

    def make(self, options: Mapping[str, Any]) -> Any:
        if isinstance(self.target, type):
            return self.target(**options)
        return functools.partial(self.target, **options)


def _named_parameters(target: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    # An annotation may name what is imported only for type checkers.
    parameters = inspect.signature(target, annotation_format=annotationlib.Format.FORWARDREF).parameters.items()
    return {name: each for name, each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}


def _is_input(parameter: inspect.Parameter, category: str) -> bool:
    return parameter.name in INPUTS[category] and parameter.default is parameter.empty


def _annotation(parameter: inspect.Parameter, home: dict[str, Any]) -> Any:
    """A parameter with no annotation goes by its default. Its 1 may well stand for 1.0."""
    if parameter.annotation is parameter.empty:
        return {bool: bool, int: int | float, float: float, str: str}.get(type(parameter.default), Any)
    try:
        holder = types.SimpleNamespace(__annotations__={"it": parameter.annotation})
        annotation = typing.get_type_hints(holder, home, include_extras=True)["it"]
    except NameError:  # It is imported only for type checkers.
        return Any
    for kind in _alternatives(annotation):
        is_list = typing.get_origin(kind) is not None and bool(typing.get_args(kind))
        inner = typing.get_args(kind)[0] if is_list else kind
        if not isinstance(inner, type):
            continue
        own = next((each for each in _components.values() if each.target is inner), None)
        if category := own.category if own else vars(inner).get("category"):
            return Annotated[Any, Slot(category, is_list, own.name if own else None)]
    return annotation


def first_parameter(built: Callable[..., Any]) -> str:
    return next(iter(_named_parameters(built)), "")


def call(built: Callable[..., Any], first: Any, **inputs: Any) -> Any:
    """Calls a component with those of the inputs that it asks for."""
    _, *rest = _named_parameters(built).values()
    return built(
        first, **{each.name: inputs[each.name] for each in rest if each.name in inputs and each.default is each.empty}
    )


def same_name(name: str) -> str:
    """Names that differ only in case or underscores are one."""
    return name.strip().replace("_", "").lower()


@overload
def register[T: Callable[..., Any]](category: str, name: str | None = None) -> Callable[[T], T]: ...
@overload
def register[T: Callable[..., Any]](category: T) -> T: ...
def register(category: Any, name: str | None = None) -> Any:
    """A decorator that makes a class, a function or a TensorFlow op a component, and returns it unchanged.

    A class's options are the parameters of its constructor. A function's are those that training does not supply.
    Their types come from the annotations or defaults, and their descriptions from the docstring.

    Args:
        category: "optimizer", "schedule", "augmentation", "loss", or one of your own. A subclass of one of the
            classes in `yolo.components` needs none: write plain `@register`.
        name: What settings call it. By default, its own name.
    """
    if not isinstance(category, str):
        if not isinstance(getattr(category, "category", None), str):
            raise YoloError(f'{category.__name__} has no category. Write @register("schedule"), or another.')
        return register(category.category)(category)

    def add[T: Callable[..., Any]](target: T) -> T:
        component = Component(name or target.__name__, category, target)
        if not getattr(target, "__module__", "").startswith(_BUILT_IN):
            importlib.import_module(_BUILT_IN)
        old = _components.get(same_name(component.name))
        if old and _home(old.target) != _home(target):
            raise YoloError(f"{_home(old.target)} is already registered as {old.name}. Give register another name.")
        if not component.name.isidentifier() or TYPE_KEY in component.parameters:
            raise YoloError(f"{component.name}: a component needs a name of one word, and no option called {TYPE_KEY}.")
        _components[same_name(component.name)] = component
        return target

    return add


def _home(target: Any) -> str:
    return f"{getattr(target, '__module__', '')}.{getattr(target, '__qualname__', '')}"


def components(category: str | None = None) -> list[Component]:
    importlib.import_module(_BUILT_IN)
    return [each for each in _components.values() if category in (None, each.category)]


def find_component(name: str) -> Component | None:
    importlib.import_module(_BUILT_IN)
    return _components.get(same_name(name))
