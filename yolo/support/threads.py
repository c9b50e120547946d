"""Work that runs ahead of its consumer."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from yolo.support.runtime import cpu_count


def map_ahead[A, B](
    function: Callable[[A], B], items: Iterable[A], ahead: int, threads: int | None = None
) -> Iterator[B]:
    """`map` on threads, in order. It holds at most `ahead` results, however long the input."""
    with ThreadPoolExecutor(min(threads or cpu_count(), ahead)) as pool:
        yield from pool.map(function, items, buffersize=ahead)
