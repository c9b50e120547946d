"""Worker processes that neither outlive their parent nor speak over it."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor
from contextlib import contextmanager

from yolo.support.errors import YoloError


@contextmanager
def worker_pool(workers: int) -> Iterator[Executor]:
    # A fork starts at once, where a fork server would import everything again. Only Linux forks safely.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else None)
    pool = ProcessPoolExecutor(workers, context, initializer=_prepare_worker)
    try:
        pool.submit(int)  # Forking now spares the workers a copy of all that the parent goes on to read.
        yield pool
    except BrokenExecutor:
        raise YoloError("a worker process was killed, perhaps for want of memory. Try fewer --workers.") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _prepare_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent alone reports Ctrl-C.
    gc.freeze()  # The collector would walk, and so copy, everything that the parent had imported.
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
