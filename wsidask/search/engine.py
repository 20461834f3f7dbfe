"""Search over shards: the routes, the threads, and the running top k."""

import math
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from wsidask.search.proposals import Proposer, sharing_a_code
from wsidask.search.query import prepare
from wsidask.search.ranking import Windows, rank_slides
from wsidask.search.request import HIT, Found, Hits, Request
from wsidask.search.shard import COLUMNS, ROWS, Part
from wsidask.search.summaries import Numbers
from wsidask.search.whole import WholeSlide

_FIRST_BATCH_TILES = 2**14
_BATCH_TILES = 2**22
_LAST = 1e9  # a priority behind every distance

Patients = NDArray[np.int32]
_Item = TypeVar("_Item")


def search(parts: Sequence[Part], request: Request, patients: Patients, threads: int) -> Found:
    """The best hits in these parts. `patients` is indexed by slide number; a negative patient is unknown."""
    run = _Search(request, patients)
    if request.whole:
        whole = WholeSlide(request)
        _each(lambda part: run.rank_whole(whole, part), parts, threads)
    elif request.route == "index":
        run.index(parts, threads)
    else:
        run.scan(parts, threads)
    return merge([Found(run.best, run.proposals)], request, patients)


def merge(founds: Iterable[Found], request: Request, patients: Patients) -> Found:
    """What one search over all of the parts behind these results would have found."""
    founds = list(founds)
    hits = _select(np.concatenate([np.empty(0, HIT), *(found.hits for found in founds)]), request, patients)
    order = np.lexsort([hits[name] for name in ("column", "row", "slide", "distance")])
    return Found(hits[order], sum(found.proposals for found in founds))


def _select(hits: Hits, request: Request, patients: Patients) -> Hits:
    """The first k by priority, within the cap on each patient."""
    order = np.lexsort([hits[name] for name in ("column", "row", "distance", "slide", "priority")])
    if request.per_patient is not None:
        owners = patients[hits["slide"][order]]
        grouped = np.argsort(owners, kind="stable")
        earlier = np.empty(len(order), np.int64)
        earlier[grouped] = np.arange(len(order)) - np.searchsorted(owners[grouped], owners[grouped])
        order = order[(earlier < request.per_patient) | (owners < 0)]
    return hits[order[: request.k]]


def _each(work: Callable[[_Item], None], items: Sequence[_Item], threads: int) -> None:
    pending = iter(items)

    def drain() -> None:
        try:
            for item in pending:
                work(item)
        finally:
            list(pending)  # after an error or an interrupt, leave the other threads nothing to do

    others = min(threads, len(items)) - 1
    if others < 1:
        return drain()
    with ThreadPoolExecutor(others) as pool:
        futures = [pool.submit(drain) for _ in range(others)]
        drain()
    for future in futures:
        future.result()
    return None


class _Round(NamedTuple):
    """Where the index stands in one shard."""

    part: Part
    slots: Numbers
    share: float
    ranked: Numbers
    priorities: list[float]


class _Search:
    def __init__(self, request: Request, patients: Patients) -> None:
        self.request, self.patients = request, patients
        self.best = np.empty(0, HIT)
        self.proposals = 0
        self._limit = math.inf, 0  # the priority and slide of the k-th hit
        self._lock = threading.Lock()
        if not request.whole:
            self._query = prepare(request)

    def scan(self, parts: Sequence[Part], threads: int) -> None:
        batches = []
        for part in parts:
            slots = self._eligible(part)[0]
            if self._query.scheme:
                slots = sharing_a_code(part.shard, slots, self._query.codes)
            tiles = part.shard.tiles[slots].cumsum()
            size = max(min(_BATCH_TILES, self.request.archive_tiles // (4 * threads)), _FIRST_BATCH_TILES)
            cuts = np.flatnonzero(np.diff(tiles // size)) + 1
            batches += [(part, batch) for batch in np.split(slots, cuts) if len(batch)]
        _each(lambda batch: self._rank(*batch, 0.0, []), batches, threads)

    def index(self, parts: Sequence[Part], threads: int) -> None:
        """Rank each shard's share of the budget, then double it where the hits turn out to be."""
        proposer, rounds = Proposer(self.request), []

        def begin(part: Part) -> None:
            slots, share = self._eligible(part)
            if len(slots):
                state = _Round(part, slots, share, proposer.propose(part.shard, slots, share), [])
                self._rank(part, state.ranked, 0.0, state.priorities)
                rounds.append(state)

        def widen(state: _Round) -> None:
            part, slots, share, ranked, priorities = state
            while len(ranked) < len(slots) and (floor := self._floor(state, share)) <= self._limit[0]:
                share *= 2
                fresh = np.setdiff1d(proposer.propose(part.shard, slots, share), ranked)
                self._rank(part, fresh, floor, priorities)
                ranked = np.concatenate([ranked, fresh])

        _each(begin, parts, threads)
        _each(
            widen, [state for state in rounds if self._floor(state, state.share) <= self._limit[0]], threads
        )

    def _floor(self, state: _Round, share: float) -> float:
        """The best priority that the next round's hits may have.

        The round counts only if the shard holds twice its share of the top k. Giving its hits a priority
        behind the hit that decides this makes the result the same whether or not the round is skipped.
        """
        deciding = int(2 * share * self.request.k) + self._query.per_slide
        if deciding >= len(state.priorities):
            return _LAST
        return min(math.nextafter(sorted(state.priorities)[deciding], math.inf), _LAST)

    def rank_whole(self, whole: WholeSlide, part: Part) -> None:
        slots, share = self._eligible(part)
        windows = whole.rank(part, slots, share)
        self._add(windows, 0.0, len(windows))

    def _eligible(self, part: Part) -> tuple[Numbers, float]:
        """The slides that may hold a hit, and their share of the archive."""
        tiles = part.shard.tiles * (part.slides >= 0)
        fewest = 1 if self.request.whole else (len(self._query.codes) + 1) // 2
        return (tiles >= fewest).nonzero()[0], int(tiles.sum()) / max(self.request.archive_tiles, 1)

    def _rank(self, part: Part, slots: Numbers, floor: float, priorities: list[float]) -> None:
        shard, query = part.shard, self._query
        arrays = shard.slides, shard.of_slides("codes", slots), shard.of_slides("runs", slots)
        numbers = np.require(part.slides, np.int32, "CW")
        if not query.scheme:
            down = np.maximum(shard.slides[ROWS][slots] - (query.rows - 1), 1)
            across = np.maximum(shard.slides[COLUMNS][slots] - (query.columns - 1), 1)
            with self._lock:
                self.proposals += int(down @ across)
        # Until there is a limit worth the name, small batches let it tighten.
        start, size = 0, len(slots) if self._settled else 2
        while start < len(slots):
            batch = slots[start : start + size]
            windows, proposals = rank_slides(query, *arrays, batch, numbers, *self._limit)
            if len(windows) or proposals:
                priorities += np.maximum(windows[:, 5], floor).tolist()
                self._add(windows, floor, proposals)
            start, size = start + size, size * 2
        self._settled = len(self.best) == self.request.k

    _settled = False

    def _add(self, windows: Windows, floor: float, proposals: int) -> None:
        hits = np.empty(len(windows), HIT)
        fields = hits.view(np.int64).reshape(len(hits), len(HIT))
        fields[:, :5] = windows[:, :5]
        hits["distance"], hits["priority"] = windows[:, 5], np.maximum(windows[:, 5], floor)
        with self._lock:
            self.proposals += proposals
            self.best = _select(np.concatenate([self.best, hits], dtype=HIT), self.request, self.patients)
            if len(self.best) == self.request.k:
                self._limit = float(self.best["priority"][-1]), int(self.best["slide"][-1])
