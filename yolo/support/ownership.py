"""The one rule for writing: yolotf replaces or deletes only a file that it wrote and that is unchanged since.

Each output folder has a hidden ledger with the checksums of the files that were written there. A checksum is added
before its file appears, so a command that is killed leaves no file that the next one would take for the user's.
"""

import hashlib
import json
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

import filelock

from yolo.support.errors import YoloError
from yolo.support.files import PARTIAL_SUFFIX, move, partial_path, write_bytes
from yolo.support.storage import Location, relative_name
from yolo.support.threads import map_ahead

LEDGER_FILE = ".yolotf-checksums"
_OUTPUT_FLAGS = {"train": "--run_dir", "evaluate": "--output", "add_nms": "--output", "make_weights": "--output"}
_SYSTEM_FILES = (".DS_Store", "._")  # A file browser leaves these in any folder that it has shown.


def checksum(path: Location) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _is_link(path: Location) -> bool:
    return isinstance(path, Path) and path.is_symlink()


def _files_of(path: Location) -> list[Location]:
    """The file itself, or all that is under a folder."""
    if isinstance(path, Path) and path.is_dir() and not path.is_symlink():
        found = (file for file in path.rglob("*") if file.is_symlink() or not file.is_dir())
        return sorted(file for file in found if not file.name.startswith(_SYSTEM_FILES))
    return [path] if _is_link(path) or path.exists() else []


def _lines(entries: Iterable[tuple[str, str, str]]) -> bytes:
    # The line break comes first, so that a line that a crash cut short does not spoil the next.
    return "".join(f"\n{json.dumps(entry)}" for entry in entries).encode()


class Ledger:
    """The files that yolotf has written in or under a folder. Threads may share it.

    Args:
        folder: It need not exist yet.
        verb: The command that writes. It may replace only its own files, so scores never take the place of weights.
        recognise: Tells by its content whether an unlisted file is ours. Releases up to 0.3.0 kept no ledger.
    """

    def __init__(self, folder: Location, verb: str = "", recognise: Callable[[Location], bool] | None = None) -> None:
        self.folder, self.file, self._verb, self._recognise = folder, folder / LEDGER_FILE, verb, recognise
        self._flag = _OUTPUT_FLAGS.get(verb, "--output_dir")
        self._lock = threading.Lock()

    @cached_property
    def _checksums(self) -> dict[str, list[tuple[str, str]]]:
        """Each with the verb that wrote it, by relative name, oldest first."""
        checksums: dict[str, list[tuple[str, str]]] = {}
        for line in self.file.read_bytes().splitlines() if self.file.is_file() else []:
            with suppress(ValueError, TypeError, RecursionError):
                name, digest, verb = json.loads(line)
                checksums.setdefault(str(name), []).append((str(digest), str(verb)))
        return checksums

    def paths(self) -> list[Location]:
        return [self.folder / name for name in self._checksums]

    def lists(self, path: Location) -> bool:
        return relative_name(path, self.folder) in self._checksums

    def has_changed(self, path: Location) -> bool:
        """Whether this is a file that we wrote, and that is now something else."""
        known = self._checksums.get(relative_name(path, self.folder))
        return bool(known and path.is_file() and checksum(path) not in dict(known))

    def owns(self, path: Location) -> bool:
        """Whether this file may be replaced or deleted. An empty one, as mktemp makes, has nothing to lose."""
        if _is_link(path) or not path.is_file():
            return False
        if not path.stat().st_size:
            return True
        if known := self._checksums.get(relative_name(path, self.folder)):
            return (checksum(path), self._verb) in known
        return bool(self._recognise and self._recognise(path))

    def require_free(self, *paths: Location) -> None:
        """Raises unless each path is absent, or holds nothing but files that may be replaced."""
        for path in paths:
            if path.suffix and path.is_dir() and not _files_of(path):
                raise YoloError(
                    f"{path}: this is a folder, where a file belongs. Move it, or choose another {self._flag}."
                )
        files = [file for path in paths for file in _files_of(path)]
        verdicts = map_ahead(self.owns, files, 16) if len(files) > 1 else map(self.owns, files)
        for file, is_ours in zip(files, verdicts, strict=True):
            if not is_ours:
                reason = (
                    "it has changed since yolotf wrote it"
                    if self.has_changed(file)
                    else f"{self._verb} did not write it"
                )
                raise YoloError(f"{file}: would be overwritten, and {reason}. Move it, or choose another {self._flag}.")

    def record(self, checksums: Mapping[Location, str]) -> None:
        with self._lock:
            entries = [(relative_name(path, self.folder), digest, self._verb) for path, digest in checksums.items()]
            entries = [entry for entry in entries if self._checksums.get(entry[0], [])[-1:] != [entry[1:]]]
            if not isinstance(self.file, Path):  # A bucket cannot append.
                write_bytes(self.file, (self.file.read_bytes() if self.file.exists() else b"") + _lines(entries))
            elif entries:
                with self.file.open("ab") as file:
                    file.write(_lines(entries))
            for name, digest, verb in entries:
                self._checksums.setdefault(name, []).append((digest, verb))

    def adopt(self, paths: Iterable[Location]) -> None:
        """Takes these files for ours, as they are now."""
        self.record({path: checksum(path) for path in paths if path.is_file()})

    def tidy(self) -> None:
        """Forgets the files that are gone, and all but the latest two versions of the others."""
        kept = {name: known[-2:] for name, known in self._checksums.items() if (self.folder / name).is_file()}
        if kept != self._checksums:
            write_bytes(self.file, _lines((name, *version) for name, known in kept.items() for version in known))
            self._checksums = kept

    def place(self, source: Location, path: Location, digest: str | None = None) -> None:
        """Moves a finished file to `path`. A copy of it that is already there stays whose it was."""
        digest = digest or checksum(source)
        if _is_link(path) or path.exists():
            if path.is_file() and path.stat().st_size == source.stat().st_size and checksum(path) == digest:
                source.unlink()
                return
            self.require_free(path)
        self.record({path: digest})
        move(source, path)

    @contextmanager
    def writing(self, path: Location, digest: str | None = None) -> Iterator[Location]:
        """Yields where to write the file. It takes its place at `path` if the block succeeds.

        `digest` spares reading the file back, where its checksum is known.
        """
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = partial_path(path)
        try:
            yield partial
            self.place(partial, path, digest)
        finally:
            partial.unlink(missing_ok=True)

    def write(self, path: Location, content: bytes | str) -> None:
        # File names that are not UTF-8 reach us as lone surrogates.
        data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
        with self.writing(path, hashlib.sha256(data).hexdigest()) as partial, partial.open("wb") as file:
            file.write(data)

    def remove(self, path: Location) -> None:
        """Deletes the file if it is ours, and otherwise leaves it."""
        if self.owns(path):
            path.unlink(missing_ok=True)

    @contextmanager
    def staging(self, manifest: str, leaving: Collection[str], keep_in: Path | None = None) -> Iterator[Path]:
        """Yields a scratch folder whose files move into the folder together, if the block succeeds.

        Args:
            manifest: The file that marks the set as complete. It leaves first and arrives last.
            leaving: The names of the earlier set, which goes.
            keep_in: A new folder to move the earlier set to, in place of deleting it.
        """
        folder = self.folder
        assert isinstance(folder, Path)
        with _scratch_folder(folder) as scratch:
            new, old = scratch / "new", keep_in or scratch / "old"
            new.mkdir()
            yield new
            arriving = [
                file for file in new.iterdir() if file.name in leaving or not _is_copy(file, folder / file.name)
            ]
            names = sorted({*leaving, *(file.name for file in arriving)}, key=lambda name: name != manifest)
            self.require_free(*(folder / name for name in names))
            files = sorted(file for path in arriving for file in _files_of(path))
            digests = zip(files, map_ahead(checksum, files, 16), strict=True)
            self.record({folder / relative_name(file, new): digest for file, digest in digests})
            moves = [(folder / name, old / name) for name in names if os.path.lexists(folder / name)]
            moves += [(file, folder / file.name) for file in sorted(arriving, key=lambda file: file.name == manifest)]
            old.mkdir()
            # Only renames lie between the two whole sets, and an interruption among them is undone.
            with ExitStack() as undo:
                for source, target in moves:
                    source.replace(target)
                    undo.callback(target.replace, source)
                undo.pop_all()
        self.tidy()


@contextmanager
def _scratch_folder(folder: Path) -> Iterator[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    for stale in folder.glob(f".*{PARTIAL_SUFFIX}/new"):  # A killed command left it, unless its lock is held.
        with suppress(filelock.Timeout), filelock.FileLock(stale.parent / "lock", blocking=False):
            shutil.rmtree(stale.parent)
    with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, ".", folder) as scratch, filelock.FileLock(Path(scratch, "lock")):
        yield Path(scratch)


def _is_copy(path: Path, other: Path) -> bool:
    is_alike = path.is_file() and other.is_file() and path.stat().st_size == other.stat().st_size
    return is_alike and checksum(path) == checksum(other)
