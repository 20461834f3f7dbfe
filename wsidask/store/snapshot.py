"""One pinned version of a store, for reading."""

from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from wsidask.catalogue.entry import Entry
from wsidask.errors import InputError
from wsidask.matrix import CodeMatrix
from wsidask.search import Found, Part, Request, search
from wsidask.store import cache
from wsidask.store.manifest import Manifest, SegmentRef
from wsidask.store.models import read_model
from wsidask.store.nodes import damaged, version_of
from wsidask.store.objects import Objects
from wsidask.store.pages import Pages
from wsidask.store.segments import Segment

if TYPE_CHECKING:
    from wsidask.encoding import Model

# All versions that one process has open share the segments that they have in common.
_OPEN: WeakValueDictionary[tuple[str, SegmentRef], Segment] = WeakValueDictionary()


def evict_collected(objects: Objects, manifest: Manifest) -> None:
    """Delete this machine's cached copies of segments that the store has let go."""
    live = manifest.paths
    cache.evict(objects, lambda path: path not in live and (version_of(path) or 0) < manifest.fence)


class Snapshot:
    """A slide's number is its place in `entries`, which is sorted by id."""

    def __init__(self, objects: Objects, manifest: Manifest, pages: Pages | None = None) -> None:
        self.objects, self.manifest = objects, manifest
        self.pages = pages or Pages(objects)
        self.by_id = self.pages.entries(manifest.catalogue)
        self._held: dict[SegmentRef, tuple[Segment, NDArray[np.int32]]] = {}
        if manifest.fence:
            evict_collected(objects, manifest)

    @cached_property
    def entries(self) -> list[Entry]:
        return sorted(self.by_id.values(), key=attrgetter("slide_id"))

    @cached_property
    def by_url(self) -> dict[str, Entry]:
        return {entry.url: entry for entry in self.entries if entry.url}

    @cached_property
    def tiles(self) -> NDArray[np.int64]:
        return np.array([entry.tiles for entry in self.entries], np.int64)

    @cached_property
    def keys(self) -> NDArray[np.int64]:
        return np.array([entry.key for entry in self.entries], np.int64)

    @cached_property
    def patient_numbers(self) -> dict[str, int]:
        return {entry.patient_key: number for number, entry in enumerate(self.entries) if entry.patient}

    @cached_property
    def patients(self) -> NDArray[np.int32]:
        """For each slide, a number that it shares with the other slides of its patient."""
        shared = self.patient_numbers
        return np.array([shared.get(e.patient_key, n) for n, e in enumerate(self.entries)], np.int32)

    @cached_property
    def anonymous(self) -> NDArray[np.bool_]:
        return np.array([not entry.patient for entry in self.entries], bool)

    @cached_property
    def model(self) -> Model:
        return read_model(self.objects, self.manifest)

    def successor(self, manifest: Manifest) -> Snapshot:
        """A later version, which takes over the pages and open segments that it shares with this."""
        snapshot = Snapshot(self.objects, manifest, self.pages)
        snapshot.open([ref for ref in manifest.segments if ref in self._held])
        return snapshot

    def matrix(self, entry: Entry) -> CodeMatrix:
        if not entry.key:
            raise InputError(f"{entry.slide_id} has no codes ({entry.state}): {entry.reason}")
        for segment, _ in self.open(self.manifest.segments):
            for slot in np.flatnonzero(segment.keys == entry.key).tolist():
                return segment.shard.matrix(slot)
        raise damaged(self.objects, f"the code matrix of {entry.slide_id}", "missing")

    def search(
        self, segments: Collection[SegmentRef], request: Request, eligible: NDArray[np.bool_], threads: int
    ) -> Found:
        parts = [Part(segment.shard, slides).among(eligible) for segment, slides in self.open(segments)]
        return search(parts, request, self.patients, threads)

    def open(self, refs: Collection[SegmentRef]) -> list[tuple[Segment, NDArray[np.int32]]]:
        """Each segment, with the numbers of its slides: -1 for one that the catalogue has dropped."""
        held = self._held
        if missing := [ref for ref in refs if ref not in held or held[ref][0].spoiled]:
            with ThreadPoolExecutor(1 if self.objects.folder else 16) as pool:
                held.update(zip(missing, pool.map(self._open, missing), strict=True))
        return [held[ref] for ref in refs]

    def load(self, refs: Collection[SegmentRef], threads: int) -> None:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(Segment.load, [segment for segment, _ in self.open(refs)]))

    def hold_only(self, refs: Iterable[SegmentRef]) -> None:
        held = self._held
        self._held = {ref: held[ref] for ref in refs if ref in held}

    def _open(self, ref: SegmentRef) -> tuple[Segment, NDArray[np.int32]]:
        segment = _OPEN.get((self.objects.url, ref))
        if segment is None or segment.spoiled:
            segment = _OPEN[self.objects.url, ref] = Segment(self.objects, ref)
        numbers = self._number_by_key
        return segment, np.array([numbers.get(key, -1) for key in segment.keys.tolist()], np.int32)

    @cached_property
    def _number_by_key(self) -> dict[int, int]:
        return {entry.key: number for number, entry in enumerate(self.entries)}
