"""Running work on a cluster with a bounded number of tasks in flight."""

import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any, NamedTuple

from distributed import Client, Future, KilledWorker

from wsidask.cluster.connect import INDEX_RESOURCE, QUERY_RESOURCE, workers_of
from wsidask.cluster.fanout import Fanout
from wsidask.cluster.parcels import Parcel, unwrap
from wsidask.errors import ClusterError
from wsidask.progress import log

_CENSUS_SECONDS = 5
_MOST_IN_A_RUN = 256


class Killed(NamedTuple):
    """The result of work that was running each time that several workers died."""


class Tasks:
    """A queue of picklable callables. Leaving its `with` block cancels what is unfinished."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._queued: deque[Iterator[Callable[[], Any]]] = deque()
        self._running: dict[Future[bytes], Callable[[], Any]] = {}
        self._news = threading.Event()
        self._counted = 0.0
        self.threads = -1
        self._census()

    def __enter__(self) -> Tasks:
        return self

    def __exit__(self, *_: object) -> None:
        for future in self._running:
            future.release()

    def __bool__(self) -> bool:
        return bool(self._queued or self._running)

    def add(self, works: Iterable[Callable[[], Any]], *, first: bool = False) -> None:
        """Queue works. Each is taken from the iterable only when there is room for it."""
        (self._queued.appendleft if first else self._queued.append)(iter(works))

    def finished(self) -> Iterator[tuple[Any, Any]]:
        """Keep the cluster busy for up to a second, and yield each work that ended with its result."""
        if time.monotonic() > self._counted + _CENSUS_SECONDS:
            self._census()
        try:
            while self._queued and len(self._running) < 2 * self.threads + 4:
                if (work := next(self._queued[0], None)) is None:
                    self._queued.popleft()
                    continue
                key = f"wsidask-{type(work).__name__.lower()}-{uuid.uuid4().hex}"
                future = self._client.submit(Parcel(work).as_task(), key=key, resources=self._resources)
                self._running[future] = work
                future.add_done_callback(lambda _: self._news.set())
            if not self._running:
                return
            self._news.wait(1)
            self._news.clear()
            done = [future for future in self._running if future.done()]
            replies = [(self._running.pop(future), _reply(future)) for future in done]
        except (CancelledError, OSError, ImportError, RuntimeError) as error:
            if isinstance(error, ImportError):  # Asking each worker in person raises an error that names it.
                Fanout(self._client).ask(dict.fromkeys(workers_of(self._client), id))
            raise ClusterError(
                f"the cluster stopped serving this run ({type(error).__name__}: {error}); "
                "committed work is kept, so run the same command again"
            ) from None
        for work, reply in replies:
            yield work, Killed() if reply is None else unwrap(reply)

    def map[T](self, works: Iterable[Callable[[], T]]) -> list[T]:
        """Run these works and no others, and return their results in order."""
        results: dict[int, Any] = {}
        self.add(works := list(works))
        while self:
            for work, result in self.finished():
                if isinstance(result, Killed):
                    raise ClusterError("workers keep dying during this run; give them more memory")
                results[id(work)] = result
        return [results[id(work)] for work in works]

    def spread[T](self, items: Sequence[T], multiple: int = 1) -> list[Sequence[T]]:
        """Split light items into a few runs a thread."""
        step = min(max(len(items) // (4 * max(self.threads, 2)), 1), _MOST_IN_A_RUN)
        step += -step % multiple
        return [items[start : start + step] for start in range(0, len(items), step)]

    def _census(self) -> None:
        """Count the workers, which come and go. Where some are kept for queries, leave those alone."""
        workers = workers_of(self._client).values()
        divided = any({INDEX_RESOURCE, QUERY_RESOURCE} & worker["resources"].keys() for worker in workers)
        self._resources = {INDEX_RESOURCE: 1} if divided else None
        threads = sum(w["nthreads"] for w in workers if not divided or INDEX_RESOURCE in w["resources"])
        if self.threads and not threads:
            log.warning("waiting for a worker%s", f" with the resource {INDEX_RESOURCE!r}" * divided)
        self.threads, self._counted = threads, time.monotonic()


def _reply(future: Future[bytes]) -> bytes | None:
    try:
        return future.result()
    except KilledWorker:
        return None
    finally:
        future.release()
