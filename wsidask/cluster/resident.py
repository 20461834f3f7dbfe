"""On a worker: segments that stay in memory between queries and between clients."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from distributed import Worker, WorkerPlugin

from wsidask.cluster.placement import MEMORY_SHARE, Capacity
from wsidask.errors import ClusterError
from wsidask.store import manifest as manifests
from wsidask.store.manifest import SegmentRef, reading_version
from wsidask.store.objects import Objects
from wsidask.store.snapshot import ShardWork, Snapshot, evict_collected

PLUGIN = "wsidask-shards"
_MOST_VERSIONS = 4
_PLUGIN_SECONDS = 10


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
    capacity: Capacity
    share: Sequence[int]
    """All that this worker should hold, of every scale."""
    segments: Sequence[int]
    """Those to work on now, which are of one scale."""
    work: ShardWork[Any]
    eligible: bytes

    def __call__(self, worker: Worker) -> Reply:
        with reading_version(self.objects, self.version):
            snapshot = ResidentShards.of(worker).hold(self)
            eligible = np.unpackbits(np.frombuffer(self.eligible, np.uint8)).view(bool)
            segments = [snapshot.manifest.segments[place] for place in self.segments]
            result = snapshot.over_shards(segments, self.work, eligible, self.capacity.threads)
        return Reply(snapshot.manifest.commit, self.segments, result)


@dataclass(frozen=True, repr=False)
class Forget:
    """Let go of versions that a store has collected, in memory and in the local cache."""

    objects: Objects

    def __call__(self, worker: Worker) -> None:
        manifest = manifests.latest(self.objects)
        ResidentShards.of(worker).forget(self.objects.url, manifest.fence)
        evict_collected(self.objects, manifest)


class _Held(NamedTuple):
    snapshot: Snapshot
    share: Sequence[int]
    loaded_scales: set[int]

    @property
    def segments(self) -> list[SegmentRef]:
        return [self.snapshot.manifest.segments[place] for place in self.share]


def new_plugin() -> WorkerPlugin:
    """The plugin in which each worker keeps its `ResidentShards`.

    A scheduler hands it to every worker that joins, and one that cannot load it fails to start. So it names
    nothing of wsidask's.
    """
    plugin = WorkerPlugin()
    vars(plugin).update(name=PLUGIN, idempotent=True)
    return plugin


class ResidentShards:
    """The versions that were last asked for, oldest first. They share their common segments."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.held: dict[tuple[str, str], _Held] = {}

    @classmethod
    def of(cls, worker: Worker) -> ResidentShards:
        """Another client may have registered the plugin a moment ago, in which case it is on its way."""
        deadline = time.monotonic() + _PLUGIN_SECONDS
        while (plugin := worker.plugins.get(PLUGIN)) is None:
            if time.monotonic() > deadline:
                raise ClusterError(f"the worker {worker.address} lacks the plugin {PLUGIN}; restart it")
            time.sleep(0.01)
        shards: ResidentShards = vars(plugin).setdefault("shards", cls())
        return shards

    def hold(self, lookup: Lookup) -> Snapshot:
        """The version that is asked for, with this worker's share of the scale in memory."""
        with self._lock:
            held = self.held.pop(key := (lookup.objects.url, lookup.commit), None)
            if not held or held.share != lookup.share:
                held = _Held(held.snapshot if held else self._open(lookup), lookup.share, set())
                held.snapshot.hold_only(held.segments)
                held.snapshot.open(held.segments)  # Before an older version lets go of them.
                self._make_room(held, (lookup.capacity.memory_bytes or np.inf) * MEMORY_SHARE)
            scale = held.snapshot.manifest.segments[lookup.segments[0]].scale
            if scale not in held.loaded_scales:
                segments = [ref for ref in held.segments if ref.scale == scale]
                held.snapshot.load(segments, lookup.capacity.threads)
                held.loaded_scales.add(scale)
            self.held[key] = held
            return held.snapshot

    def forget(self, url: str, fence: int) -> None:
        with self._lock:
            for key, held in list(self.held.items()):
                if held.snapshot.objects.url == url and held.snapshot.manifest.version < fence:
                    del self.held[key]

    def _open(self, lookup: Lookup) -> Snapshot:
        objects = lookup.objects
        manifest = manifests.read_manifest(objects, lookup.version) if manifests.exists(objects) else None
        if manifest is None or manifest.commit != lookup.commit:
            raise ClusterError(
                f"a worker does not see the store at {objects.url}; put it where all workers can"
            )
        earlier = (held.snapshot for held in reversed(self.held.values()))
        pages = next((s.pages.through(objects) for s in earlier if s.objects.url == objects.url), None)
        return Snapshot(objects, manifest, pages)

    def _make_room(self, coming: _Held, budget: float) -> None:
        while self.held:
            segments = {ref for held in (coming, *self.held.values()) for ref in held.segments}
            if len(self.held) < _MOST_VERSIONS and sum(ref.nbytes for ref in segments) <= budget:
                return
            del self.held[next(iter(self.held))]
