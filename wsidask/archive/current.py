"""The version that an open archive is on, which no removal leaves behind for long."""

import time
from collections.abc import Callable
from contextlib import suppress
from threading import Lock
from typing import TYPE_CHECKING

from wsidask.archive.version import Version
from wsidask.reranking.cache import EmbeddingCache
from wsidask.storage import StorageOptions
from wsidask.store import manifest as manifests
from wsidask.store.manifest import Manifest, OutdatedError, reading_version
from wsidask.store.objects import Objects
from wsidask.store.snapshot import Snapshot

if TYPE_CHECKING:
    from wsidask.cluster.fanout import Fanout

TRUST_SECONDS = 0.5
"""How long one look at the store vouches that nothing has been removed."""


class Current:
    """Calling it gives the version to read. Any number of threads may."""

    def __init__(self, objects: Objects, slide_options: StorageOptions | None, fanout: Fanout | None) -> None:
        self._objects, self._lock, self._looked = objects, Lock(), 0.0
        self.embeddings = EmbeddingCache()
        self.pinned = Version(Snapshot(objects, Manifest()), slide_options, fanout, self)
        """As of the last look."""
        self.refresh()

    def __call__(self) -> Version:
        """The pinned version, or the newest if slides have been removed since."""
        if (arrived := time.monotonic()) > self._looked + TRUST_SECONDS:
            with self._lock:
                if arrived > self._looked + TRUST_SECONDS:
                    self._follow(lambda old, new: old.removals != new.removals)
        return self.pinned

    def refresh(self) -> None:
        """Move to the newest version. Only what changed is read."""
        with self._lock:
            self._follow(lambda old, new: old != new)

    def _follow(self, differs: Callable[[Manifest, Manifest], bool]) -> None:
        started, pinned = time.monotonic(), self.pinned
        while differs(pinned.snapshot.manifest, manifest := manifests.latest(self._objects)):
            if not manifest.version:
                manifests.require(self._objects)
            with suppress(OutdatedError), reading_version(self._objects, manifest.version):
                self.pinned = Version(
                    pinned.snapshot.successor(manifest), pinned.slide_options, pinned.fanout, self
                )
                self.embeddings.follow(self.pinned.snapshot.by_id)
                break
        self._looked = started
