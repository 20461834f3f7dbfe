"""Threads that share one search's work."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import NamedTuple


class Team(NamedTuple):
    threads: int

    def each[Item](self, work: Callable[[Item], bool | None], items: Sequence[Item]) -> None:
        """Work through the items in order, on this thread and any idle helpers, until one gives True."""
        pending = iter(items)

        def drain() -> None:
            try:
                any(map(work, pending))
            finally:
                list(pending)  # leave the other threads nothing to do

        futures = [_helpers(self.threads - 1).submit(drain) for _ in range(min(self.threads, len(items)) - 1)]
        drain()
        for future in futures:
            if not future.cancel():
                future.result()


@cache
def _helpers(count: int) -> ThreadPoolExecutor:
    """All searches share them: starting a thread takes as long as a tenth of a small search."""
    return ThreadPoolExecutor(count, "wsidask-search")
