"""One pinned version of a store, for reading."""

from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from wsidask.catalogue.entry import Entry
from wsidask.catalogue.names import Names
from wsidask.catalogue.removals import Removals
from wsidask.catalogue.roster import Roster
from wsidask.errors import InputError
from wsidask.matrix import CodeMatrix
from wsidask.search import Part
from wsidask.store import cache
from wsidask.store.manifest import Manifest, SegmentRef
from wsidask.store.models import read_model
from wsidask.store.nodes import damaged, read_node, version_of
from wsidask.store.objects import Objects
from wsidask.store.pages import Pages, entries_in
from wsidask.store.segments import Segment

if TYPE_CHECKING:
    from wsidask.encoding import Model

type ShardWork[T] = Callable[[Sequence[Part], NDArray[np.int32], int], T]
"""Work on some of a scale's shards, given every slide's patient number and how many threads it may use."""

# All versions that one process has open share the segments that they have in common.
_OPEN: WeakValueDictionary[tuple[str, SegmentRef], Segment] = WeakValueDictionary()
_OF_ONE_SCALE = ("segments", "tiles", "keys", "model", "_key_order")


def evict_collected(objects: Objects, manifest: Manifest) -> None:
    """Delete this machine's cached copies of segments that the store has let go."""
    live = manifest.paths
    cache.evict(objects, lambda path: path not in live and (version_of(path) or 0) < manifest.fence)


def read_removals(objects: Objects, manifest: Manifest) -> Removals:
    return read_node(objects, manifest.removals, Removals) if manifest.removals else Removals()


class Snapshot:
    """One version at one scale. A slide's number is its place in `entries`, which is sorted by id."""

    def __init__(self, objects: Objects, manifest: Manifest, pages: Pages | None = None) -> None:
        self.objects, self.manifest, self.scale = objects, manifest, 0
        self._by_scale = {0: self}
        self.pages = pages or Pages(objects)
        read = self.pages.read_all(manifest.catalogue)
        self.by_id = entries_in(read)
        self.roster = Roster(self.by_id, [page.summary for page in read])
        self.entries = self.roster.entries
        self.names = Names(self.by_id)
        self._held: dict[SegmentRef, tuple[Segment, NDArray[np.int32]]] = {}
        if manifest.fence:
            evict_collected(objects, manifest)

    def at(self, scale: int) -> Snapshot:
        """The same version at the scale of this number. The two share the catalogue and open segments."""
        if scale not in self._by_scale:
            other = copy(self)
            for name in _OF_ONE_SCALE:
                vars(other).pop(name, None)
            other.scale = scale
            self._by_scale[scale] = other
        return self._by_scale[scale]

    @cached_property
    def segments(self) -> list[SegmentRef]:
        return self.manifest.segments_at(self.scale)

    @cached_property
    def removals(self) -> Removals:
        return read_removals(self.objects, self.manifest)

    @cached_property
    def tiles(self) -> NDArray[np.int64]:
        return self.roster.tiles(self.scale)

    @cached_property
    def keys(self) -> NDArray[np.int64]:
        return self.roster.keys(self.scale)

    @property
    def patient_numbers(self) -> dict[str, int]:
        """The number of each patient's case, by `Entry.patient_key`."""
        return self.roster.cases_by_patient

    @property
    def patients(self) -> NDArray[np.int32]:
        """For each slide, the number of its case, which its patient's slides and its copies share."""
        return self.roster.cases

    @property
    def anonymous(self) -> NDArray[np.bool_]:
        """Which slides are of cases with no known patient."""
        return self.roster.anonymous

    @cached_property
    def model(self) -> Model:
        return read_model(self.objects, self.manifest, self.scale)

    def successor(self, manifest: Manifest) -> Snapshot:
        """A later version, which takes over the pages and open segments that it shares with this."""
        snapshot = Snapshot(self.objects, manifest, self.pages)
        snapshot.open([ref for ref in manifest.segments if ref in self._held])
        return snapshot

    def matrix(self, entry: Entry) -> CodeMatrix:
        if not (key := entry.coding(self.scale).key):
            raise InputError(f"{entry.slide_id} has no codes {self._why_uncoded(entry)}")
        for segment, _ in self.open(self.segments):
            for slot in np.flatnonzero(segment.keys == key).tolist():
                return segment.shard.matrix(slot)
        raise damaged(self.objects, f"the code matrix of {entry.slide_id}", "missing")

    def over_shards[T](
        self, segments: Collection[SegmentRef], work: ShardWork[T], eligible: NDArray[np.bool_], threads: int
    ) -> T:
        parts = [Part(segment.shard, slides).among(eligible) for segment, slides in self.open(segments)]
        return work(parts, self.patients, threads)

    def open(self, refs: Collection[SegmentRef]) -> list[tuple[Segment, NDArray[np.int32]]]:
        """Each segment, with the numbers of its slides: -1 for one that the catalogue has dropped."""
        held = dict(self._held)  # Another thread may let go of some meanwhile.
        if missing := [ref for ref in refs if ref not in held or held[ref][0].spoiled]:
            with ThreadPoolExecutor(1 if self.objects.folder else 16) as pool:
                opened = dict(zip(missing, pool.map(self._open, missing), strict=True))
            held |= opened
            self._held |= opened
        return [held[ref] for ref in refs]

    def load(self, refs: Collection[SegmentRef], threads: int) -> None:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(Segment.load, [segment for segment, _ in self.open(refs)]))

    def hold_only(self, refs: Iterable[SegmentRef]) -> None:
        for ref in self._held.keys() - set(refs):
            del self._held[ref]

    def _why_uncoded(self, entry: Entry) -> str:
        if not entry.coded or not self.manifest.recipe:
            return f"({entry.state}): {entry.reason}"
        scales = self.manifest.recipe.scales
        held = ", ".join(str(scales[scale]) for scale, coding in enumerate(entry.codings) if coding.key)
        return f"at {scales[self.scale]} µm/px, only at {held}"

    def _open(self, ref: SegmentRef) -> tuple[Segment, NDArray[np.int32]]:
        segment = _OPEN.get((self.objects.url, ref))
        if segment is None or segment.spoiled:
            segment = _OPEN[self.objects.url, ref] = Segment(self.objects, ref)
        return segment, self.at(ref.scale)._numbers_of(segment.keys)

    def _numbers_of(self, keys: NDArray[np.int64]) -> NDArray[np.int32]:
        """The numbers of the slides that have these keys, or -1."""
        numbers, ordered = self._key_order
        places = np.searchsorted(ordered[:-1], keys)
        return np.where(ordered[places] == keys, numbers[places], -1).astype(np.int32)

    @cached_property
    def _key_order(self) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
        """The slides in the order of their keys, and those keys. Each ends with a -1 for no slide."""
        order = np.argsort(self.keys)
        return np.append(order, -1), np.append(self.keys[order], -1)
