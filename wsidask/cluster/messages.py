"""How work travels to a worker, and its result or error back.

Dask sees only opaque bytes. So a worker with another release says so instead of misreading the work, and no
credential in it can reach Dask's logs. Every release must keep the names `perform` and `perform_now`.
"""

import asyncio
import pickle
import traceback
from collections.abc import Callable
from typing import Any

from distributed import Worker

from wsidask.errors import ClusterError, FatalStorageError, WsidaskError
from wsidask.storage import redact
from wsidask.version import __version__

type Message = tuple[str, bytes]
"""The sender's release, and a pickled callable."""


def pack(work: Callable[..., object]) -> Message:
    return __version__, pickle.dumps(work)


def unpack(reply: bytes) -> Any:
    """On the client: the result of the work, or its error."""
    result = pickle.loads(reply)
    if isinstance(result, WsidaskError):
        raise result
    return result


def as_task(work: Callable[[], object]) -> Callable[[], bytes]:
    """A function that travels by value: the scheduler needs no wsidask, and a worker without it lives on."""
    message = pack(work)

    def task() -> bytes:
        from distributed import get_worker

        address = get_worker().address
        try:
            from wsidask.cluster.messages import perform
        except ImportError as error:
            raise ImportError(f"the worker {address} cannot run wsidask: {error}") from None
        return perform(message, address)

    return task


def perform(message: Message, address: str, *arguments: object) -> bytes:
    """On the worker at this address: do the work. An error is returned, not raised."""
    release, work = message
    try:
        if release != __version__:
            raise ClusterError(f"the worker {address} has wsidask {__version__} but the client has {release}")
        result = pickle.loads(work)(*arguments)
    except FatalStorageError as error:
        result = FatalStorageError(f"{error} (on the worker {address}; `wsidask doctor` checks every host)")
    except WsidaskError as error:
        result = error
    except Exception as error:
        result = ClusterError(redact(f"a worker failed with {type(error).__name__}: {error}"))
        result.add_note(redact(traceback.format_exc()))
    return pickle.dumps(result)


async def perform_now(message: Message, dask_worker: Worker) -> bytes:
    """For `Client.run`: past the queue of tasks, and off the event loop. The work is given the worker."""
    return await asyncio.to_thread(perform, message, dask_worker.address, dask_worker)
