"""Threads that share one search's work."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache


def map_on_threads[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> list[Result]:
    """The result of each item. Items start in order, on this thread and idle ones of a shared pool."""
    pending, results = iter(range(len(items))), dict[int, Result]()

    def drain() -> None:
        try:
            for place in pending:
                results[place] = work(items[place])
        finally:
            list(pending)  # after an error, leave the other threads nothing to do

    futures = [_pool(threads - 1).submit(drain) for _ in range(min(threads, len(items)) - 1)]
    drain()
    for future in futures:
        if not future.cancel():
            future.result()
    return [results[place] for place in range(len(items))]


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    """All searches share it: starting a thread takes as long as a tenth of a small search."""
    return ThreadPoolExecutor(threads, "wsidask-search")
