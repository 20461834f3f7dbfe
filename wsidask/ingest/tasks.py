"""A queue of tasks, and what it asks of whatever runs them: this machine's threads, or a Dask cluster."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Event
from typing import Any, Protocol

from threadpoolctl import threadpool_limits

from wsidask.errors import ClusterError
from wsidask.ingest import decoders

_MOST_IN_A_TASK = 256


class Killed:
    """The result of a task that was running each time that several workers died."""


class Runner(Protocol):
    @property
    def threads(self) -> int:
        """How many tasks can run at once, now."""

    def submit(self, task: Callable[[], Any], /) -> Future[Any]:
        """Start a picklable callable. Cancelling the future abandons it."""


@dataclass(frozen=True)
class _Threads:
    threads: int
    submit: Callable[[Callable[[], Any]], Future[Any]]


@contextmanager
def local_runner(threads: int) -> Iterator[Runner]:
    """Threads of this process. Each uses a core, since decoders are processes and kernels release the GIL."""
    over = Event()
    pool = ThreadPoolExecutor(threads, "wsidask", initializer=decoders.ABANDONED.set, initargs=(over,))
    try:
        with threadpool_limits(1):
            yield _Threads(threads, pool.submit)
    finally:
        over.set()
        pool.shutdown(cancel_futures=True)
        decoders.close_idle()


class Tasks:
    """Picklable callables, a bounded number of them in flight. Leaving the `with` block cancels the rest."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._queued: deque[Iterator[Callable[[], Any]]] = deque()
        self._running: dict[Future[Any], Callable[[], Any]] = {}

    def __enter__(self) -> Tasks:
        return self

    def __exit__(self, *_: object) -> None:
        for future in self._running:
            future.cancel()

    def __bool__(self) -> bool:
        return bool(self._queued or self._running)

    @property
    def threads(self) -> int:
        return self._runner.threads

    def add(self, tasks: Iterable[Callable[[], Any]], *, first: bool = False) -> None:
        """Queue tasks. Each is taken from the iterable only when there is room for it."""
        (self._queued.appendleft if first else self._queued.append)(iter(tasks))

    def finished(self) -> list[tuple[Any, Any]]:
        """Keep the runner busy for up to a second, and return each task that ended, with its result."""
        room = 2 * self.threads + 4
        while self._queued and len(self._running) < room:
            if (task := next(self._queued[0], None)) is None:
                self._queued.popleft()
            else:
                self._running[self._runner.submit(task)] = task
        done = wait(self._running, 1, FIRST_COMPLETED).done
        return [(self._running.pop(future), future.result()) for future in done]

    def map[T](self, tasks: Iterable[Callable[[], T]], told: Callable[[T], None] | None = None) -> list[T]:
        """Run these tasks and no others, and return their results in order. `told` hears of each at once."""
        results: dict[int, T] = {}
        self.add(tasks := list(tasks))
        while self:
            for task, result in self.finished():
                if isinstance(result, Killed):
                    raise ClusterError("workers keep dying during this run; give them more memory")
                results[id(task)] = result
                if told:
                    told(result)
        return [results[id(task)] for task in tasks]

    def split[T](self, items: Sequence[T], multiple: int = 1) -> list[Sequence[T]]:
        """Share light items among a few tasks a thread, each of which gets a multiple of some number."""
        step = min(max(len(items) // (4 * max(self.threads, 2)), 1), _MOST_IN_A_TASK)
        step += -step % multiple
        return [items[start : start + step] for start in range(0, len(items), step)]
