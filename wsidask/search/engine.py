"""Search over shards: the routes, and the threads that share the work."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from wsidask.search.blocks import Numbers
from wsidask.search.proposals import Probes, Proposals, Proposer
from wsidask.search.query import prepare
from wsidask.search.ranking import Windows, rank_slides
from wsidask.search.request import Found, Request
from wsidask.search.shard import ROWS, Part
from wsidask.search.top import Patients, Top
from wsidask.search.whole import WholeSlide

_SMALLEST_BATCH_TILES = 2**16
_LARGEST_BATCH_TILES = 2**22
_TIER = 1024.0  # more than any distance
_GUESS_BITS = 1.5

_Item = TypeVar("_Item")


def search(parts: Sequence[Part], request: Request, patients: Patients, threads: int) -> Found:
    """The best hits in these parts. `patients` is indexed by slide number; a negative patient is unknown."""
    top = Top(request, patients)
    with ThreadPoolExecutor(max(threads - 1, 1)) as pool:
        team = Team(pool, threads)
        if request.whole:
            _search_whole(parts, request, top, team)
        elif request.route == "index":
            _Index(request, top, team).search(parts)
        else:
            Scan(request, top, team).search(parts)
    return top.found()


@dataclass(frozen=True)
class Team:
    pool: ThreadPoolExecutor
    threads: int

    def each(self, work: Callable[[_Item], bool | None], items: Sequence[_Item]) -> None:
        """Work through the items in order, on this thread and the pool's, until one gives True."""
        pending = iter(items)

        def drain() -> None:
            try:
                any(map(work, pending))
            finally:
                list(pending)  # leave the other threads nothing to do

        futures = [self.pool.submit(drain) for _ in range(min(self.threads, len(items)) - 1)]
        drain()
        for future in futures:
            future.result()


def _eligible(part: Part, request: Request, fewest_tiles: int) -> tuple[Numbers, float]:
    """The slides that may hold a hit, and the part's share of the archive."""
    tiles = part.shard.tiles if part.slides.min(initial=0) == 0 else part.shard.tiles * (part.slides >= 0)
    return (tiles >= fewest_tiles).nonzero()[0], int(tiles.sum()) / max(request.archive_tiles, 1)


def _search_whole(parts: Sequence[Part], request: Request, top: Top, team: Team) -> None:
    whole = WholeSlide(request)

    def rank(part: Part) -> None:
        windows = whole.rank(part, *_eligible(part, request, 1))
        top.add(windows, windows[:, 5])
        top.count(len(windows))

    team.each(rank, parts)


class Scan:
    """The exact routes: every window, or those that C1 or C2 proposes."""

    def __init__(self, request: Request, top: Top, team: Team) -> None:
        self.request, self.top, self.team = request, top, team
        self.query = prepare(request)
        self.fewest_tiles = (len(self.query.codes) + 1) // 2

    def search(self, parts: Sequence[Part]) -> None:
        probes = Probes(np.unique(self.query.codes), 2**32, 0) if self.query.scheme else None
        batches: list[tuple[Part, Numbers]] = []
        for part in parts:
            slots = _eligible(part, self.request, self.fewest_tiles)[0]
            if probes:
                slots = slots[probes.matches(part.shard)[slots] > 0]
            else:
                self.count_windows(part.shard.slides[ROWS:, slots])
            batches += [(part, batch) for batch in self.batches(part, slots, bool(batches))]

        def rank(batch: tuple[Part, Numbers]) -> None:
            windows = self.rank(*batch, self.top.limit)
            if len(windows):
                self.top.add(windows, windows[:, 5])

        self.team.each(rank, batches)

    def batches(self, part: Part, slots: Numbers, settled: bool) -> list[Numbers]:
        """Even batches; unless the limit is settled, the first ones are small so that it soon tightens."""
        size = self.request.archive_tiles // (4 * self.team.threads)
        size = min(max(size, _SMALLEST_BATCH_TILES), _LARGEST_BATCH_TILES)
        tiles = part.shard.tiles[slots].cumsum()
        numbers = tiles // size
        if not settled:
            numbers += np.log2(np.clip(tiles, _SMALLEST_BATCH_TILES // 8, size)).astype(int)
        return np.split(slots, np.flatnonzero(np.diff(numbers)) + 1) if len(slots) else []

    def rank(self, part: Part, slots: Numbers, limit: tuple[float, int]) -> Windows:
        shard = part.shard
        arrays = shard.slides, shard.of_slides("codes", slots), shard.of_slides("blocks", slots)
        windows, proposals = rank_slides(
            self.query, *arrays, slots, part.slides[slots].astype(np.int64), *limit
        )
        self.top.count(proposals)
        return windows

    def count_windows(self, shapes: Numbers) -> None:
        down, across = np.maximum(shapes - [[self.query.rows - 1], [self.query.columns - 1]], 1)
        self.top.count(int(down @ across))


@dataclass(eq=False)
class _Progress:
    """Where the index stands in one shard."""

    part: Part
    slots: Numbers = field(init=False)
    share: float = field(init=False)
    proposals: Proposals = field(init=False)
    floor: float = 0.0  # of this round
    floors: dict[int, float] = field(default_factory=dict)  # at which each slot has been ranked
    priorities: dict[tuple[float, ...], float] = field(default_factory=dict)  # of each hit


class _Index(Scan):
    """The approximate route, in rounds that each double the budget of the shards that hold many hits.

    Work is skipped when its floor is beyond the k-th hit, and which work that is depends on the other parts
    and on the threads' timing. The hits do not, because a hit's priority is never below its floor.
    """

    def search(self, parts: Sequence[Part]) -> None:
        proposer = Proposer(self.request, self.query)
        if proposer.is_exhaustive(1):
            return super().search(parts)
        active, rounds = [_Progress(part) for part in parts], 0

        def propose(state: _Progress) -> None:
            if not rounds:
                state.slots, state.share = _eligible(state.part, self.request, self.fewest_tiles)
            if proposer.is_exhaustive(2**rounds) or not len(state.slots):
                state.proposals = Proposals(state.slots, np.zeros(len(state.slots)))
            else:
                state.proposals = proposer.propose(state.part.shard, state.slots, state.share * 2**rounds)

        while active:
            self.team.each(propose, active)
            self._rank_round(active, first=not rounds)
            if proposer.is_exhaustive(2**rounds):
                break
            rounds += 1
            for state in active:
                state.floor = self._floor(state, rounds)
            active = [state for state in active if state.floor <= self.top.limit[0]]
        return None

    def _floor(self, state: _Progress, rounds: int) -> float:
        """A round counts if the shard holds twice its share of the top k, or else as a last resort."""
        deciding = int(state.share * 2**rounds * self.request.k) + self.query.per_slide
        if deciding >= len(state.priorities):
            return rounds * _TIER
        return math.nextafter(sorted(state.priorities.values())[deciding], math.inf)

    def _rank_round(self, active: list[_Progress], first: bool) -> None:
        tasks: list[tuple[float, _Progress, Numbers]] = []
        for state in active:
            slots, floors = state.proposals
            tier, unscored = state.floor // _TIER * _TIER, int(floors.searchsorted(0, "right"))
            if unscored:
                batches = self.batches(state.part, slots[:unscored], self.top.is_full)
                tasks += [(state.floor, state, batch) for batch in batches]
            for place, floor in enumerate(floors[unscored:].tolist(), unscored):
                tasks.append((max(tier + floor, state.floor), state, slots[place : place + 1]))
        tasks.sort(key=lambda task: task[0])
        if first:
            self.count_windows(
                np.hstack([s.part.shard.slides[ROWS:].take(s.proposals.slots, 1) for s in active])
            )
            if len(tasks) > self.request.k and tasks[0][0] > 0:
                # Ranking is several times quicker under a limit, so guess one and check it afterwards.
                self._rank_tasks(tasks, tasks[self.request.k][0] + _GUESS_BITS)
                if self.top.is_full:
                    return
                for state in active:
                    state.floors = dict.fromkeys(state.floors, math.inf)
        self._rank_tasks(tasks, math.inf)

    def _rank_tasks(self, tasks: list[tuple[float, _Progress, Numbers]], guess: float) -> None:
        def rank(task: tuple[float, _Progress, Numbers]) -> bool:
            (floor, state, slots), limit = task, min(self.top.limit, (guess, 2**31))
            if floor > limit[0]:
                return True
            fresh = [slot for slot in slots.tolist() if floor < state.floors.get(slot, math.inf)]
            again = any(slot in state.floors for slot in fresh)
            state.floors.update(dict.fromkeys(fresh, floor))
            windows = self.rank(state.part, np.array(fresh, np.int64), limit)
            if len(windows):
                priorities = np.maximum(windows[:, 5] + floor // _TIER * _TIER, floor)
                state.priorities.update(
                    zip(map(tuple, windows[:, :3].tolist()), priorities.tolist(), strict=True)
                )
                self.top.add(windows, priorities, again)
            return False

        self.team.each(rank, tasks)
