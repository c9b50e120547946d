"""The kinds of value that settings take, and how each is read from text."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, PositiveInt

from yolo.support.storage import Location, RemotePath, as_location

HUB_PREFIX = "hf://"
MAX_DAYS = 365
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600}


class Seconds(float):
    """A length of time, which prints as --time takes it."""

    def __str__(self) -> str:
        unit = next((unit for unit in "hm" if self % _UNIT_SECONDS[unit] == 0), "s")
        return f"{self / _UNIT_SECONDS[unit]:.12g}{unit}"


class ImageSize(NamedTuple):
    width: PositiveInt
    height: PositiveInt

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"


def _parse_size(value: Any) -> Any:
    if isinstance(value, int):
        return value, value
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"(\d+)(?:\s*[xX\N{MULTIPLICATION SIGN}]\s*(\d+))?", value.strip())
    if not match:
        raise ValueError("write it as WIDTHxHEIGHT, such as 416x320")
    return int(match[1]), int(match[2] or match[1])


def _parse_duration(value: Any) -> Any:
    """To seconds. A bare number is refused, since other trainers take it for hours."""
    text, part = str(value).lower(), r"(\d+\.?\d*|\.\d+)\s*(h|min|m|s)\s*"
    if not re.fullmatch(rf"\s*({part})+", text):
        raise ValueError("write it with a unit, such as 90s, 10m or 1h30m")
    seconds = sum(float(number) * _UNIT_SECONDS[unit[0]] for number, unit in re.findall(part, text))
    if not 1 <= seconds <= MAX_DAYS * 86_400:
        raise ValueError(f"it should lie between a second and {MAX_DAYS} days")
    return Seconds(seconds)


def _parse_path(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return value
    if not isinstance(value, str) or not value or "://" in value:
        raise ValueError("give the path of a local file or folder")
    # No shell expands the tilde in --flag=~/x or in a flagfile.
    return Path(value).expanduser() if value.startswith("~/") else value


def _parse_location(value: Any) -> Location:
    return as_location(value if isinstance(value, str | RemotePath) and "://" in str(value) else _parse_path(value))


def _parse_weights(value: Any) -> Any:
    if not isinstance(value, str) or not value.startswith(HUB_PREFIX):
        return Path(_parse_path(value))
    if not re.fullmatch(r"[\w.-]+/[\w.-]+(@[\w.-]+)?", value.removeprefix(HUB_PREFIX)):
        raise ValueError(f"write it as {HUB_PREFIX}OWNER/NAME, or with @REVISION after it")
    return value


def split_names(value: Any) -> Any:
    """A comma separates two paths, unless the name with the comma in it exists."""
    if value is None:
        return None
    values = value if isinstance(value, list | tuple) else [value]
    paths = [item if isinstance(item, str) and not Path(_parse_path(item)).exists() else [item] for item in values]
    return [part for item in paths for part in (item.split(",") if isinstance(item, str) else item)]


def _check_encoding(name: str) -> str:
    try:
        b"<".decode(name, "ignore")
    except LookupError:
        raise ValueError("there is no such encoding. Examples are gbk and cp1251") from None
    return name


def _parse_list(value: Any) -> Any:
    return [word.strip() for word in value.split(",")] if isinstance(value, str) else value


def _parse_fraction(value: Any) -> Any:
    match = re.fullmatch(r"\s*(\d+\.?\d*)\s*/\s*([1-9]\d*\.?\d*)\s*", value) if isinstance(value, str) else None
    return float(match[1]) / float(match[2]) if match else value


def _parse_mean(value: Any) -> Any:
    if value is None:
        return None
    numbers = [value] if isinstance(value, int | float) else list(_parse_list(value))
    if len(numbers) not in (1, 3):
        raise ValueError("give one number, or three with commas between")
    return numbers * (3 // len(numbers))


Size = Annotated[ImageSize, BeforeValidator(_parse_size)]
Duration = Annotated[Seconds, PlainValidator(_parse_duration)]
LocalPath = Annotated[Path, BeforeValidator(_parse_path)]
AnyPath = Annotated[Location, PlainValidator(_parse_location)]  # Also an address such as gs://bucket/folder.
Weights = Annotated[Path | str, BeforeValidator(_parse_weights)]  # Text is a name on the Hugging Face Hub.
Folders = Annotated[tuple[LocalPath, ...] | None, BeforeValidator(split_names), "repeatable"]
Commas = BeforeValidator(_parse_list)
Patterns = Annotated[tuple[str, ...] | None, Commas, BeforeValidator(lambda value: value or None)]
Share = Annotated[float, Field(ge=0, le=1)]
Plugins = Annotated[tuple[str, ...] | None, BeforeValidator(split_names), "repeatable"]
Encoding = Annotated[str, AfterValidator(_check_encoding)]
Fraction = Annotated[float | None, BeforeValidator(_parse_fraction)]
Channels = Annotated[tuple[float, float, float] | None, BeforeValidator(_parse_mean)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False, defer_build=True
    )

    RIVALS: ClassVar[tuple[str, ...]] = ()  # These set one thing in different ways, so the last one given counts.
    ONCE: ClassVar[tuple[str, ...]] = ()  # Whoever gives one of these twice means both, so that is refused.

    @classmethod
    def completed(cls, written: dict[str, Any]) -> dict[str, Any]:
        """The settings as they were written, with whatever they imply."""
        return written
