"""On a worker: segments that stay in memory between queries and between clients."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from wsidask.cluster.placement import MEMORY_SHARE
from wsidask.errors import ClusterError
from wsidask.store import manifest as manifests
from wsidask.store.manifest import SegmentRef, reading_version
from wsidask.store.objects import Objects
from wsidask.store.snapshot import ShardWork, Snapshot, evict_collected

_MOST_VERSIONS = 4


class Reply(NamedTuple):
    commit: str
    segments: Sequence[int]
    result: Any


@dataclass(frozen=True, repr=False)
class Lookup:
    """One worker's part of a query. Segments are given by their places in the manifest."""

    objects: Objects
    version: int
    commit: str
    share: Sequence[int]
    """All that this worker should hold."""
    segments: Sequence[int]
    """Those to search now."""
    work: ShardWork[Any]
    eligible: bytes

    def __call__(self, worker: Any) -> Reply:
        with reading_version(self.objects, self.version):
            snapshot = _residence(worker).hold(
                self, worker.memory_manager.memory_limit, worker.state.nthreads
            )
            eligible = np.unpackbits(np.frombuffer(self.eligible, np.uint8)).view(bool)
            segments = [snapshot.manifest.segments[place] for place in self.segments]
            result = snapshot.over_shards(segments, self.work, eligible, worker.state.nthreads)
        return Reply(snapshot.manifest.commit, self.segments, result)


@dataclass(frozen=True, repr=False)
class Forget:
    """Let go of versions that a store has collected, in memory and in the local cache."""

    objects: Objects

    def __call__(self, worker: Any) -> None:
        manifest = manifests.latest(self.objects)
        _residence(worker).forget(self.objects.url, manifest.fence)
        evict_collected(self.objects, manifest)


class _Held(NamedTuple):
    snapshot: Snapshot
    share: Sequence[int]

    @property
    def segments(self) -> list[SegmentRef]:
        return [self.snapshot.manifest.segments[place] for place in self.share]


class _Residence:
    """The versions that were last asked for, oldest first. They share their common segments."""

    def __init__(self) -> None:
        self._held: dict[tuple[str, str], _Held] = {}
        self._lock = threading.Lock()

    def hold(self, lookup: Lookup, memory_limit: int | None, threads: int) -> Snapshot:
        with self._lock:
            held = self._held.pop(key := (lookup.objects.url, lookup.commit), None)
            if not held or held.share != lookup.share:
                held = _Held(held.snapshot if held else self._open(lookup), lookup.share)
                held.snapshot.hold_only(held.segments)
                held.snapshot.open(held.segments)  # Before an older version lets go of them.
                self._make_room(held, (memory_limit or np.inf) * MEMORY_SHARE)
                held.snapshot.load(held.segments, threads)
            self._held[key] = held
            return held.snapshot

    def forget(self, url: str, fence: int) -> None:
        with self._lock:
            for key, (snapshot, _) in list(self._held.items()):
                if snapshot.objects.url == url and snapshot.manifest.version < fence:
                    del self._held[key]

    def _open(self, lookup: Lookup) -> Snapshot:
        objects = lookup.objects
        manifest = manifests.read_manifest(objects, lookup.version) if manifests.exists(objects) else None
        if manifest is None or manifest.commit != lookup.commit:
            raise ClusterError(
                f"a worker does not see the store at {objects.url}; put it where all workers can"
            )
        earlier = (held.snapshot for held in reversed(self._held.values()))
        pages = next((s.pages.through(objects) for s in earlier if s.objects.url == objects.url), None)
        return Snapshot(objects, manifest, pages)

    def _make_room(self, coming: _Held, budget: float) -> None:
        while self._held:
            segments = {ref for held in (coming, *self._held.values()) for ref in held.segments}
            if len(self._held) < _MOST_VERSIONS and sum(ref.nbytes for ref in segments) <= budget:
                return
            del self._held[next(iter(self._held))]


def _residence(worker: Any) -> _Residence:
    residence: _Residence = worker.extensions.setdefault("wsidask", _Residence())
    return residence
