"""The approximate route: rank what the index proposes, in rounds.

Each round doubles the budget of the shards that hold many of the hits. Work is skipped when its floor is
beyond the k-th hit, and which work that is depends on the other shards and on the threads' timing.
The hits do not, because a hit's priority is never better than the floor of the work that found it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from operator import itemgetter

import numpy as np

from wsidask.search.blocks import Numbers
from wsidask.search.proposals import Proposals, Proposer
from wsidask.search.scan import Scan
from wsidask.search.shard import Part
from wsidask.search.top import Hit, hits_of

_TIER = 1024.0  # more than any distance: what each round of last resort adds to a priority
_GUESS_BITS = 0.6, 2.0


@dataclass(eq=False)
class _Progress:
    """Where the search stands in one shard."""

    part: Part
    slots: Numbers = field(init=False)
    share: float = field(init=False)
    proposals: Proposals = field(init=False)
    tasks: list[_Task] = field(init=False)
    floor: float = 0.0  # of this round
    floors: dict[int, float] = field(default_factory=dict)  # at which each slot has been ranked
    priorities: dict[Hit, float] = field(default_factory=dict)


# A floor, a shard, and a range of its proposals.
type _Task = tuple[float, _Progress, int, int]


class IndexSearch(Scan):
    def search(self, parts: Sequence[Part]) -> None:
        proposer = Proposer(self.request, self.query)
        if proposer.is_exhaustive(1):
            super().search(parts)
            return
        self.query = self.query._replace(spread=proposer.spread)
        active, rounds = [_Progress(part) for part in parts], 0

        def propose(state: _Progress) -> None:
            if not rounds:
                state.slots, tiles = state.part.eligible(self.fewest_tiles)
                state.share = tiles / self.request.archive_tiles
            if proposer.is_exhaustive(2**rounds) or not len(state.slots):
                state.proposals = Proposals(state.slots, np.zeros(len(state.slots)))
            else:
                state.proposals = proposer.propose(state.part.shard, state.slots, state.share * 2**rounds)
            if not rounds:
                self.count_windows(state.part.shard, state.proposals.slots)
            state.tasks = self._tasks(state)

        while active:
            self.team.each(propose, active)
            tasks = sorted(chain.from_iterable(state.tasks for state in active), key=itemgetter(0))
            if rounds:
                self._rank_tasks(tasks, math.inf)
            else:
                self._rank_first(active, tasks, proposer.margin)
            if proposer.is_exhaustive(2**rounds):
                break
            rounds += 1
            for state in active:
                state.floor = self._floor(state, rounds)
            active = [state for state in active if state.floor <= self.top.limit[0]]

    def _floor(self, state: _Progress, rounds: int) -> float:
        """A round counts if the shard holds twice its share of the top k, or else as a last resort."""
        deciding = int(state.share * 2**rounds * self.request.k) + self.query.per_slide
        if deciding >= len(state.priorities):
            return rounds * _TIER
        return math.nextafter(sorted(state.priorities.values())[deciding], math.inf)

    def _tasks(self, state: _Progress) -> list[_Task]:
        """Slides with no floor of their own go in batches, the others one by one."""
        slots, floors = state.proposals
        tasks, done, tier = [], 0, state.floor // _TIER * _TIER
        if unfloored := int(floors.searchsorted(0, "right")):
            for batch in self.batches(state.part, slots[:unfloored], self.top.is_full):
                tasks.append((state.floor, state, done, done + len(batch)))
                done += len(batch)
        singles = enumerate(np.maximum(floors[done:] + tier, state.floor).tolist(), done)
        return tasks + [(floor, state, place, place + 1) for place, floor in singles]

    def _rank_first(self, states: list[_Progress], tasks: list[_Task], margin: float) -> None:
        """Ranking is several times quicker under a limit, so guess one, and start again if it was too low."""
        floors, slides = (
            [task[0] for task in tasks if task[0]],
            self.request.k // min(self.query.per_slide, 2),
        )
        guessable = len(floors) > slides and self.request.distance == "near"
        for guess in [floors[slides] + margin + bits for bits in _GUESS_BITS if guessable] + [math.inf]:
            self._rank_tasks(tasks, guess)
            if self.top.is_full or guess == math.inf:
                return
            for state in states:
                state.floors = dict.fromkeys(state.floors, math.inf)

    def _rank_tasks(self, tasks: list[_Task], guess: float) -> None:
        def rank(task: _Task) -> bool:
            (floor, state, first, end), limit = task, min(self.top.limit, (guess, 2**31))
            if floor > limit[0]:
                return True
            slots = state.proposals.slots[first:end].tolist()
            slots = [slot for slot in slots if floor < state.floors.get(slot, math.inf)]
            again = {state.part.slides.item(slot) for slot in slots if slot in state.floors}
            state.floors.update(dict.fromkeys(slots, floor))
            windows = self.rank(state.part, np.array(slots, np.int64), limit)
            if hits := hits_of(windows, floor, floor // _TIER * _TIER):
                state.priorities.update({hit[1:]: hit[0] for hit in hits})
                self.top.add(hits, again)
            return False

        self.team.each(rank, tasks)
