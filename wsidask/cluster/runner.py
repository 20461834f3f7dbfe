"""Running tasks on a Dask cluster whose workers come and go."""

import time
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import suppress
from typing import Any

import dask
import distributed

from wsidask.cluster.connect import INDEX_RESOURCE, QUERY_RESOURCE, workers_of
from wsidask.cluster.messages import as_task, unpack
from wsidask.errors import ClusterError, WsidaskError
from wsidask.ingest.tasks import Killed
from wsidask.progress import log

_COUNT_EVERY_SECONDS = 5
_CLUSTER_FAULTS = (CancelledError, OSError, RuntimeError)


class DaskRunner:
    """Uses the workers kept for indexing, or all if none has a role. A higher priority goes first."""

    def __init__(self, client: distributed.Client, priority: int = 0) -> None:
        self._client, self._priority = client, priority
        self._threads = -1
        self._count_workers()

    @property
    def threads(self) -> int:
        if time.monotonic() > self._counted + _COUNT_EVERY_SECONDS:
            self._count_workers()
        return self._threads

    def submit(self, task: Callable[[], Any]) -> Future[Any]:
        key = f"wsidask-{getattr(task, 'func', type(task)).__name__.lower()}-{uuid.uuid4().hex}"
        try:
            # A fit's sample is sent once, and is large enough for Dask to advise the user against it.
            with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 GB"}):
                remote = self._client.submit(
                    as_task(task), key=key, resources=self._resources, priority=self._priority
                )
        except _CLUSTER_FAULTS as error:
            raise _stopped(error) from None
        outcome = Future[Any]()
        outcome.add_done_callback(lambda _: remote.release())
        remote.add_done_callback(lambda _: _settle(outcome, remote))
        return outcome

    def _count_workers(self) -> None:
        workers = workers_of(self._client).values()
        divided = any({INDEX_RESOURCE, QUERY_RESOURCE} & worker["resources"].keys() for worker in workers)
        self._resources = {INDEX_RESOURCE: 1} if divided else None
        threads = sum(w["nthreads"] for w in workers if not divided or INDEX_RESOURCE in w["resources"])
        if self._threads and not threads:
            log.warning("waiting for a worker%s", f" with the resource {INDEX_RESOURCE!r}" * divided)
        self._threads, self._counted = threads, time.monotonic()


def _settle(outcome: Future[Any], remote: distributed.Future[bytes]) -> None:
    with suppress(InvalidStateError):  # It was cancelled.
        try:
            outcome.set_result(unpack(remote.result()))
        except distributed.KilledWorker:
            outcome.set_result(Killed())
        except WsidaskError as error:
            outcome.set_exception(error)
        except Exception as error:
            outcome.set_exception(_stopped(error))


def _stopped(error: BaseException) -> ClusterError:
    if isinstance(error, ImportError):
        return ClusterError(str(error))
    return ClusterError(
        f"the cluster stopped serving this run ({type(error).__name__}: {error}); "
        "committed work is kept, so run the same command again"
    )
