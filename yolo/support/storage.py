"""Addresses such as gs://bucket/run. They go through TensorFlow's file system layer, and behave like a Path."""

import errno
import fnmatch
import io
import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Literal, NamedTuple

from yolo.support.errors import YoloError
from yolo.support.runtime import start_tensorflow


class _Status(NamedTuple):
    st_size: int


@dataclass(frozen=True, order=True)
class RemotePath:
    """It has no __fspath__, so code that can only reach local files fails on it rather than take it for one."""

    scheme: str
    inner: PurePosixPath  # The bucket, and the path in it.

    def __str__(self) -> str:
        return f"{self.scheme}://{self.inner}"

    def __bytes__(self) -> bytes:
        return str(self).encode()

    def __truediv__(self, name: str) -> RemotePath:
        return RemotePath(self.scheme, self.inner / name)

    @property
    def name(self) -> str:
        return self.inner.name

    @property
    def stem(self) -> str:
        return self.inner.stem

    @property
    def suffix(self) -> str:
        return self.inner.suffix

    @property
    def parent(self) -> RemotePath:
        return RemotePath(self.scheme, self.inner.parent)

    def with_name(self, name: str) -> RemotePath:
        return self.parent / name

    def with_suffix(self, suffix: str) -> RemotePath:
        return self.parent / (self.stem + suffix)

    def absolute(self) -> RemotePath:
        return self

    resolve = absolute

    @contextmanager
    def _gfile(self) -> Iterator[Any]:
        start_tensorflow()
        import tensorflow as tf

        if self.scheme not in tf.io.gfile.get_registered_schemes():
            raise YoloError(
                f"{self}: TensorFlow has no file system for {self.scheme}://. "
                "Copy or mount the folder and give its local path, or use gs://."
            )
        with os_errors(self):
            yield tf.io.gfile

    def exists(self) -> bool:
        with self._gfile() as gfile:
            return gfile.exists(str(self))

    def is_dir(self) -> bool:
        with self._gfile() as gfile:
            return gfile.isdir(str(self))

    def is_file(self) -> bool:
        return self.exists() and not self.is_dir()

    def stat(self) -> _Status:
        with self._gfile() as gfile:
            return _Status(gfile.stat(str(self)).length)

    def mkdir(self, parents: Literal[True], exist_ok: Literal[True]) -> None:
        with self._gfile() as gfile:
            gfile.makedirs(str(self))

    def glob(self, pattern: str) -> list[RemotePath]:
        """The folder's own entries that match."""
        with self._gfile() as gfile:
            names = gfile.listdir(str(self)) if self.is_dir() else []
        return [self / name for name in sorted({name.rstrip("/") for name in names}) if fnmatch.fnmatch(name, pattern)]

    def walk_files(self) -> Iterator[RemotePath]:
        """The files under the folder, in a fixed order, without hidden names."""
        for entry in self.glob("[!.]*"):
            yield from entry.walk_files() if entry.is_dir() else [entry]

    @contextmanager
    def open(self, mode: Literal["rb", "wb"]) -> Iterator[Any]:
        with self._gfile() as gfile, gfile.GFile(str(self), mode) as file:
            if mode == "rb":
                yield file
            else:  # A GFile takes only bytes, and none of a file's other ways to write.
                yield (buffer := io.BytesIO())
                file.write(buffer.getvalue())

    def read_bytes(self) -> bytes:
        with self.open("rb") as file:
            return file.read()

    def replace(self, target: RemotePath) -> None:
        with self._gfile() as gfile:
            gfile.rename(str(self), str(target), overwrite=True)

    def unlink(self, missing_ok: bool = False) -> None:
        with self._gfile() as gfile:
            if not missing_ok or self.exists():
                gfile.remove(str(self))


Location = Path | RemotePath


@contextmanager
def os_errors(path: Location) -> Iterator[None]:
    """Turns TensorFlow's failures on a file into Python's own."""
    import tensorflow as tf

    try:
        yield
    except tf.errors.OpError as error:
        code = errno.ENOENT if isinstance(error, tf.errors.NotFoundError) else errno.EIO
        reason = " ".join(error.message.rpartition("; ")[2].partition(" [Op:")[0].split())[:300]
        raise OSError(code, reason or type(error).__name__, str(path)) from None


def as_location(value: Any) -> Location:
    if isinstance(value, RemotePath):
        return value
    value = os.fspath(value) if isinstance(value, os.PathLike) and not isinstance(value, Path) else value
    if match := isinstance(value, str) and re.fullmatch(r"([A-Za-z][\w+.-]*)://(.+)", value):
        return Path(match[2]) if match[1] == "file" else RemotePath(match[1], PurePosixPath(match[2]))
    return Path(value)


def relative_name(path: Location, folder: Location) -> str:
    """The way from a folder to something in it, with forward slashes."""
    if isinstance(path, Path) and isinstance(folder, Path):
        depth = len(folder.parts)  # This is several times as fast as relative_to.
        return (
            "/".join(path.parts[depth:]) if path.parts[:depth] == folder.parts else path.relative_to(folder).as_posix()
        )
    return posixpath.relpath(f"/{path}", f"/{folder}")
