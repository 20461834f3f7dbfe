"""Reaching a cluster, or starting one."""

import asyncio
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from logging import ERROR
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, Security
from distributed.comm import core as comm
from threadpoolctl import threadpool_limits

from wsidask.errors import ClusterError, InputError
from wsidask.ingest import decoders
from wsidask.storage import redact

CONNECT_SECONDS = 10
INDEX_RESOURCE, QUERY_RESOURCE = "index", "query"


def connect(scheduler: str) -> Client:
    """A client of a running scheduler. TLS settings come from Dask's configuration."""
    try:
        with ThreadPoolExecutor(1) as thread:  # This one may be running a notebook's event loop.
            thread.submit(asyncio.run, _greet(scheduler)).result()
        return Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError, MemoryError) as error:
        # Dask takes the first bytes of any other server's answer for the size of a message.
        cause = "another kind of server answers there" if isinstance(error, MemoryError) else str(error)
        cause = cause or "what listens there is frozen, or is another kind of server"
        if scheduler.startswith("tls://") and not dask.config.get("distributed.comm.tls.client.cert"):
            cause = "it needs a certificate; set distributed.comm.tls in Dask's configuration"
        raise ClusterError(redact(f"cannot reach a scheduler at {scheduler}: {cause}")) from None


async def _greet(scheduler: str) -> None:
    """Dask limits the wait for a connection, but would wait for ever for its first answer."""
    settings = Security().get_connection_args("client")
    greeting = comm.connect(scheduler, timeout=CONNECT_SECONDS, **settings)
    await (await asyncio.wait_for(greeting, CONNECT_SECONDS + 1)).close()


@contextmanager
def cluster(client: Client | None, scheduler: str | None, workers: int | None) -> Iterator[Client]:
    """The client that was given, one for the scheduler that was named, or one for a new local cluster."""
    if sum(choice is not None for choice in (client, scheduler, workers)) > 1:
        raise InputError("give only one of --workers, --scheduler and a client")
    if workers is not None and not 1 <= workers <= 1024:
        raise InputError(f"--workers must be from 1 to 1024, not {workers}")
    if client is not None:
        yield client
    else:
        with connect(scheduler) if scheduler else _local(workers or CPU_COUNT) as started:
            yield started


def workers_of(client: Client) -> dict[str, dict[str, Any]]:
    """What the scheduler knows of each worker, by address."""

    async def ask() -> dict[str, Any]:
        assert client.scheduler is not None
        return dict(await asyncio.wait_for(client.scheduler.identity(n_workers=-1), CONNECT_SECONDS))

    try:
        if client.status != "running":
            raise OSError(f"its client is {client.status}")
        return dict(client.sync(ask)["workers"])
    except OSError as error:
        raise ClusterError(f"the scheduler does not answer: {str(error) or 'timed out'}") from None


@contextmanager
def _local(cores: int) -> Iterator[Client]:
    """A cluster inside this process, with a decoder process for each thread.

    A script needs no `__main__` guard to start it, and throwaway TLS keys keep out the host's other users.
    """
    quiet = {
        "distributed.admin.tick.limit": "1h",
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
        "distributed.worker.profile.enabled": False,
    }
    try:
        with (
            dask.config.set(quiet),
            threadpool_limits(1),
            LocalCluster(
                n_workers=1,
                threads_per_worker=cores,
                processes=False,
                host="127.0.0.1",
                security=True,
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                memory_limit=0,
                silence_logs=ERROR,
            ) as local,
            Client(local, set_as_default=False) as client,
        ):
            yield client
    finally:
        decoders.close_idle()
