"""How work travels to a worker and back.

Dask sees only opaque bytes. So a worker with another release says so instead of
misreading the work, and no credential in it can reach Dask's logs. Keep these names stable.
"""

import asyncio
import pickle
import sys
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

from distributed import get_worker

from wsidask.errors import ClusterError, FatalStorageError, WsidaskError
from wsidask.storage import redact
from wsidask.version import __version__


class Parcel:
    def __init__(self, work: Callable[..., object]) -> None:
        self.version, self.content = __version__, pickle.dumps(work)

    def as_task(self) -> Callable[[], bytes]:
        """Unpickling does the delivery. A task that named wsidask would kill a worker without it."""
        return partial(pickle.loads, pickle.dumps(_Delivery(self)))


class _Delivery:
    def __init__(self, parcel: Parcel) -> None:
        self._parcel = parcel

    def __reduce__(self) -> tuple[Any, ...]:
        return deliver, (self._parcel,)


def deliver(parcel: Parcel, *arguments: Any) -> bytes:
    """On a worker: do the work. An error is returned, not raised."""
    host = arguments[0] if arguments else get_worker()
    _stop_profiler(host)
    worker = host.address
    try:
        if parcel.version != __version__:
            raise ClusterError(
                f"the worker {worker} has wsidask {__version__} but the client has {parcel.version}"
            )
        result = pickle.loads(parcel.content)(*arguments)
    except FatalStorageError as error:
        result = FatalStorageError(f"{error} (on the worker {worker}; `wsidask doctor` checks every host)")
    except WsidaskError as error:
        result = error
    except Exception as error:
        result = ClusterError(redact(f"a worker failed with {type(error).__name__}: {error}"))
        result.add_note(redact(traceback.format_exc()))
    return pickle.dumps(result)


def _stop_profiler(worker: Any) -> None:
    """Python 3.11 can deadlock if it collects garbage while Dask's profiler samples the threads."""
    if sys.version_info < (3, 12) and (sampling := worker.periodic_callbacks.pop("profile", None)):
        worker.loop.add_callback(sampling.stop)


async def deliver_now(parcel: Parcel, dask_worker: object) -> bytes:
    """For `Client.run`: past the worker's queue of tasks, and off its event loop."""
    return await asyncio.to_thread(deliver, parcel, dask_worker)


def unwrap(reply: bytes) -> Any:
    """On the client: the result of the work, or its error."""
    result = pickle.loads(reply)
    if isinstance(result, WsidaskError):
        raise result
    return result
