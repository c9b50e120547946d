"""Work that runs ahead of its consumer."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from yolo.runtime import cpu_count

A = TypeVar("A")
B = TypeVar("B")


def map_ahead(function: Callable[[A], B], items: Iterable[A], ahead: int, threads: int | None = None) -> Iterator[B]:
    """`map` on threads, in order. Unlike Executor.map it holds at most `ahead` results, however long the input."""
    pending: deque[Future[B]] = deque()
    with ThreadPoolExecutor(min(threads or cpu_count(), ahead)) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
