"""Reaching a cluster."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import dask
from distributed import Client, Security
from distributed.comm import core as comm

from wsidask.errors import ClusterError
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
