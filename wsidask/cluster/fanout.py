"""On the client: one query across a scheduler's workers, answered whole or not at all."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from distributed import Client
from numpy.typing import NDArray

from wsidask.cluster.connect import QUERY_RESOURCE, workers_of
from wsidask.cluster.messages import Message, pack, perform_now, unpack
from wsidask.cluster.placement import Capacity, place
from wsidask.cluster.resident import Forget, Lookup, Reply, new_plugin
from wsidask.errors import ClusterError
from wsidask.progress import some
from wsidask.store.snapshot import ShardWork, Snapshot

PING_SECONDS, SILENCE_SECONDS, SHUN_SECONDS = 1, 8, 60


class Fanout:
    def __init__(self, client: Client) -> None:
        self.client = client
        self._registered = False
        self._shunned: dict[str, float] = {}
        self._placed: tuple[object, dict[str, list[int]]] = (None, {})

    def over_shards[T](self, snapshot: Snapshot, work: ShardWork[T], eligible: NDArray[np.bool_]) -> list[T]:
        """Each worker's result, covering every segment of the snapshot's scale exactly once."""
        manifest, packed = snapshot.manifest, np.packbits(eligible).tobytes()
        missing = {number for number, ref in enumerate(manifest.segments) if ref.scale == snapshot.scale}
        found, lost = list[T](), list[str]()
        self._register()
        while missing:
            if not (workers := self._workers(lost)):
                cause = f"{some(lost)} did not answer" if lost else "the scheduler has no workers"
                paths = [manifest.segments[number].path for number in sorted(missing)]
                raise ClusterError(f"{cause}, so these were not searched: {some(paths)}")
            lookups = {
                worker: Lookup(
                    snapshot.objects,
                    manifest.version,
                    manifest.commit,
                    workers[worker],
                    share,
                    wanted,
                    work,
                    packed,
                )
                for worker, share in self._shares(snapshot, workers).items()
                if (wanted := [number for number in share if number in missing])
            }
            for worker, reply in self.ask(lookups).items():
                if isinstance(reply, Reply) and reply.commit == manifest.commit:
                    missing -= set(reply.segments)
                    found.append(reply.result)
                else:
                    lost.append(worker)
                    self._shunned[worker] = time.monotonic() + SHUN_SECONDS
        return found

    def forget(self, snapshot: Snapshot) -> list[str]:
        """Have the workers drop what the store has collected. Returns those that did not answer."""
        self._register()
        replies = self.ask(dict.fromkeys(workers_of(self.client), Forget(snapshot.objects)))
        return [worker for worker, reply in replies.items() if isinstance(reply, Silence)]

    def ask(self, works: Mapping[str, Callable[[Any], object]]) -> dict[str, Any]:
        """Run each work on its worker, now. A worker that is dead or frozen gives a `Silence`."""

        async def ask_all() -> list[bytes | None]:
            return await asyncio.gather(*(self._ask(worker, pack(work)) for worker, work in works.items()))

        replies = zip(works, self.client.sync(ask_all), strict=True)
        return {worker: Silence() if reply is None else unpack(reply) for worker, reply in replies}

    def _register(self) -> None:
        """A worker that is frozen or dead spoils this call, and is dealt with when it is next asked."""

        async def register() -> None:
            await asyncio.wait_for(self.client.register_plugin(new_plugin()), SILENCE_SECONDS)

        if not self._registered:
            with suppress(Exception):
                self.client.sync(register)
            self._registered = True

    async def _ask(self, worker: str, message: Message) -> bytes | None:
        """A query may rightly take minutes, so it has no time limit while its worker answers pings."""
        call = asyncio.ensure_future(self.client.run(perform_now, message, workers=[worker]))
        try:
            with suppress(OSError):
                while not (await asyncio.wait([call], timeout=PING_SECONDS))[0]:
                    await asyncio.wait_for(self.client.run(time.time, workers=[worker]), SILENCE_SECONDS)
                return call.result().get(worker)  # type: ignore[no-any-return]
        except Exception as error:  # Dask gives a worker's ImportError as a bare Exception.
            if self.client.status != "running":
                return None
            raise ClusterError(f"the worker {worker} cannot run wsidask: {error}") from None
        finally:
            call.cancel()
        return None

    def _workers(self, lost: list[str]) -> dict[str, Capacity]:
        """The workers to use: those kept for queries if any are, less the silent."""
        workers = workers_of(self.client)
        chosen = [name for name, w in workers.items() if QUERY_RESOURCE in w["resources"]] or list(workers)
        chosen = [name for name in chosen if name not in lost]
        trusted = [name for name in chosen if self._shunned.get(name, 0) < time.monotonic()]
        return {
            name: Capacity(workers[name]["nthreads"], workers[name]["memory_limit"] or 0)
            for name in trusted or chosen
        }

    def _shares(self, snapshot: Snapshot, workers: dict[str, Capacity]) -> dict[str, list[int]]:
        limits = {name: capacity.memory_bytes for name, capacity in workers.items()}
        given, shares = self._placed
        if given != (snapshot.manifest.commit, limits):
            numbers = {ref: number for number, ref in enumerate(snapshot.manifest.segments)}
            shares = {w: [numbers[ref] for ref in refs] for w, refs in place(list(numbers), limits).items()}
            self._placed = (snapshot.manifest.commit, limits), shares
        return shares


class Silence:
    """The reply of a worker that did not answer."""
