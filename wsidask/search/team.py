"""Threads that share one search's work."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Team:
    pool: ThreadPoolExecutor
    threads: int

    def each(self, work: Callable[[_Item], bool | None], items: Sequence[_Item]) -> None:
        """Work through the items in order, on this thread and the pool's, until one gives True."""
        pending = iter(items)

        def drain() -> None:
            try:
                any(map(work, pending))
            finally:
                list(pending)  # leave the other threads nothing to do

        futures = [self.pool.submit(drain) for _ in range(min(self.threads, len(items)) - 1)]
        drain()
        for future in futures:
            future.result()
