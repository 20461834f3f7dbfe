"""Where one search stands: which slides it has ranked, and their best hits."""

import math
from functools import partial

import numpy as np

from wsidask.search.blocks import Numbers
from wsidask.search.estimates import DEPTH, ESTIMATE, SLIDE, Estimates
from wsidask.search.request import Eligible, Found
from wsidask.search.top import Top
from wsidask.search.works import OverShards, Works

JUDGED_HITS = 32
"""The index is judged by at least this many of the best hits, however few are wanted."""


class Candidates:
    """The slides that one reading of the index proposes, best estimate first.

    Equals come in any order, so they are always taken together.
    """

    def __init__(self, rows: Estimates) -> None:
        rows = rows.take(rows[:, ESTIMATE].argsort(), axis=0)
        self.slides = rows[:, SLIDE].astype(np.int64)
        self.estimates, self.depths = rows[:, ESTIMATE].copy(), np.minimum(rows[:, DEPTH], 1)
        self.unlisted = self.within(-math.inf)
        """How many come first because their shards' lists could give no estimates."""

    def __len__(self) -> int:
        return len(self.slides)

    def within(self, distance: float) -> int:
        """How many have an estimate of at most this."""
        return int(self.estimates.searchsorted(distance, "right"))

    def first(self, count: int) -> int:
        """How many it takes to have `count` with estimates, and their equals."""
        return self.within(self.estimates[min(self.unlisted + count, len(self)) - 1]) if len(self) else 0


class SearchState:
    """The search for the best k hits among some slides, with no caps."""

    def __init__(
        self, works: Works, k: int, eligible: Eligible, tiles: Numbers, over_shards: OverShards
    ) -> None:
        self.works, self.request, self.k = works, works.request, k
        self.eligible, self.tiles, self._over_shards = eligible, tiles, over_shards
        self.unranked = eligible.copy()
        self.top = Top(max(k, JUDGED_HITS))

    def candidates(self, effort: float) -> Candidates:
        return Candidates(
            np.concatenate(self._over_shards(partial(self.works.estimate, effort), self.eligible))
        )

    def rank(self, slides: Numbers, guess: float = math.inf) -> None:
        """Rank these slides exactly. That is quicker with a guess at the last hit's distance, if it holds."""
        chosen = np.zeros(len(self.unranked), bool)
        chosen[slides] = self.unranked[slides]
        guessed = Top(self.top.k, (guess, len(chosen)))
        if math.isfinite(guess) and not self.top.rows:
            self._rank(chosen, guessed)
        if guessed.is_full:
            self.top = guessed
        else:
            self._rank(chosen, self.top)
        self.unranked[slides] = False

    def rank_the_rest(self) -> None:
        top = Top(self.k)
        top.add(self.top.rows, self.top.proposals)
        self._rank(self.unranked, top)
        self.top, self.unranked = top, np.zeros_like(self.unranked)

    def found(self, route: str) -> Found:
        return self.top.found(self.k, route not in ("c1", "c2") and not self.unranked.any(), route)

    def _rank(self, slides: Eligible, top: Top) -> None:
        if slides.any():
            for rows, proposals in self._over_shards(partial(self.works.rank, top.k, top.limit), slides):
                top.add(rows, proposals)
