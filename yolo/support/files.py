"""Reading users' text files, and writing files that appear whole or not at all."""

import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, cast

from yolo.support.errors import YoloError, did_you_mean
from yolo.support.storage import Location, RemotePath, as_location

PARTIAL_SUFFIX = ".partial"
MAX_TEXT_BYTES = 256 << 20
PathArg = str | os.PathLike[str]


def require_file[L: Location](path: L, what: str) -> L:
    if not path.is_file():
        fault = "this is a folder, not a file" if path.is_dir() else "no such file"
        raise YoloError(f"{path}: {fault}. Give the path of {what}.")
    return path


def require_folder[L: Location](path: L, what: str) -> L:
    if not path.is_dir():
        fault = "this is a file, not a folder" if path.exists() else "no such folder"
        raise YoloError(f"{path}: {fault}. Give the path of {what}.")
    return path


def shipped_configs() -> dict[str, Path]:
    """They lie inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parent.parent
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {file.name: file for file in folder.iterdir()}


def find_config(name: PathArg | RemotePath, suffix: str) -> Location:
    """The file at `name`, or else the shipped .cfg or .flags file of that name."""
    path = as_location(name)
    if path.is_file():
        return path
    shipped = shipped_configs()
    names = sorted(key for key in shipped if key.endswith(suffix))
    wanted = path.name.removesuffix(suffix) + suffix
    if path.parent not in (Path(), Path("configs")):
        beside = [file.name for file in path.parent.glob(f"*{suffix}")]
        advice = did_you_mean(path.name, beside, 0.8) or " Check the path."
    elif wanted in names:
        return shipped[wanted]
    else:
        stems = [name.removesuffix(suffix) for name in names]
        advice = did_you_mean(wanted.removesuffix(suffix), stems).replace("?", f"{suffix}?")
        advice = advice or f" Give a path, or one of: {', '.join(names)}."
    raise YoloError(f"{path}: no such {suffix} file.{advice}")


def find_cfg(path: Location) -> Location:
    """A cfg, a shipped one by its name, or that of a run or export folder."""
    return find_config(path / "model.cfg" if path.is_dir() else path, ".cfg")


def read_text(path: Location, what: str, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """The text of a UTF-8 or UTF-16 file, with any BOM dropped and line ends as \\n."""
    if require_file(path, what).stat().st_size > max_bytes:
        raise YoloError(f"{path}: too large for {what} (the limit is {max_bytes >> 20} MB). Check the path.")
    try:
        data = path.read_bytes()
        text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise YoloError(f"{path}: not UTF-8 text. If this is {what}, save it as UTF-8.")
    return text


def read_json(path: Location, what: str) -> Any:
    try:
        return json.loads(read_text(path, what))
    except json.JSONDecodeError as error:
        raise YoloError(f"{path}:{error.lineno}: damaged ({error.msg}). Restore {what} or make it again.") from None
    except ValueError, RecursionError:
        raise YoloError(f"{path}: damaged (too long a number, or too deep). Restore {what} or make it again.") from None


def partial_path(path: Location) -> Location:
    """Where a file lies until it is complete."""
    return path.with_name(f".{path.name}{PARTIAL_SUFFIX}")


@contextmanager
def open_atomic(path: Location) -> Iterator[BinaryIO]:
    """Opens a file for writing that takes the place of `path` only once it is complete."""
    partial = partial_path(path)
    try:
        with partial.open("wb") as file:
            yield file
        move(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def move(source: Location, target: Location) -> None:
    """Both must be on one file system."""
    source.replace(cast(Any, target))


def sync(path: Location) -> None:
    """Waits until a file would outlast a power cut."""
    if isinstance(path, Path):
        with path.open("r+b") as file:
            os.fsync(file.fileno())


def write_bytes(path: Location, data: bytes) -> None:
    with open_atomic(path) as file:
        file.write(data)


def write_text(path: Location, text: str) -> None:
    # File names that are not UTF-8 reach us as lone surrogates.
    write_bytes(path, text.encode(errors="backslashreplace"))


def format_json(value: Any) -> str:
    return json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def write_json(path: Location, value: Any) -> None:
    write_text(path, format_json(value))
