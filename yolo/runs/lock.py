"""One run to a folder. A run that dies leaves nothing that has to be removed by hand."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from yolo.support.errors import YoloError
from yolo.support.files import write_text
from yolo.support.storage import Location, RemotePath

BEAT_SECONDS = 5.0
MISSED_BEATS = 4


@contextmanager
def hold_lock(folder: Location) -> Iterator[Callable[[], None]]:
    """Holds the folder. Yields a check to call before each write, which fails if another run has taken it over."""
    folder.mkdir(parents=True, exist_ok=True)
    taken = YoloError(f"{folder}: another run is using this folder. Stop it, or choose another --run_dir.")
    if isinstance(folder, Path):
        try:
            lock = filelock.FileLock(folder / ".lock", blocking=False).acquire()
        except filelock.Timeout:
            raise taken from None
        with lock:
            yield lambda: None
    else:
        with _lease(folder / ".lock", taken) as require_held:
            yield require_held


@contextmanager
def _lease(file: RemotePath, taken: YoloError) -> Iterator[Callable[[], None]]:
    """A bucket has no locks, so the holder keeps changing a file. Only change counts, so clocks need not agree."""
    token, is_over = uuid.uuid4().hex, threading.Event()

    def read() -> str:
        try:
            return file.read_bytes().decode(errors="replace")
        except FileNotFoundError:
            return ""

    def require_held() -> None:
        if not read().startswith(token):
            raise taken

    def beat() -> None:
        while not is_over.wait(BEAT_SECONDS):
            with suppress(OSError, YoloError):
                require_held()
                write_text(file, f"{token} {time.time()}")

    if seen := read():
        for _ in range(MISSED_BEATS):
            time.sleep(BEAT_SECONDS)
            if read() not in (seen, ""):
                raise taken
    write_text(file, token)
    time.sleep(BEAT_SECONDS / 5)  # Of two runs that start together, the later writer wins.
    require_held()
    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield require_held
    finally:
        is_over.set()
        heart.join()
        with suppress(OSError, YoloError):
            require_held()
            file.unlink()
