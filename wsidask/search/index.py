"""When to read the index, which slides to rank, and when to stop.

The tiles that the index finds give each slide an estimate of its best distance. Slides are ranked exactly, in
the order of their estimates. The best hits so far then show how far the index can be trusted for this query:

- Their *gaps*, estimate less true distance, say how poor an estimate a hit may have. Every slide whose
  estimate is within that margin of the k-th distance is ranked.
- Their *depths* say how much of the reading each needed. The search stops only if it has read ten times as
  far as they needed on average. Otherwise it reads further, or scans once that would cost too much.
"""

import math
from functools import partial

import numpy as np
from numpy.typing import NDArray

from wsidask.search.blocks import Numbers
from wsidask.search.estimates import DEPTH, ESTIMATE, SLIDE, Estimates
from wsidask.search.lists import LIST_TILES
from wsidask.search.request import Eligible, Found
from wsidask.search.shard import SHARD_TILES
from wsidask.search.top import Top
from wsidask.search.works import OverShards, Works

LEAST_INDEXED_TILES = 2**22
"""`auto` scans fewer eligible tiles than this."""
_LEAST_JUDGED_HITS = 40
_MEAN_DEPTH = 0.1
_GAP_DEVIATIONS = 3.0
_WASTED_SHARE = 0.2  # of a scan's cost, at most, goes on reading before the search gives up and scans
# Nanoseconds of one core. Only their ratios matter.
_READ_NS, _KEPT_NS, _SCAN_CODE_NS, _SCAN_CHUNK_NS, _RANK_CHUNK_NS = 1.2, 80, 0.9, 3, 8


class Search:
    """The best k hits among some slides, with no caps."""

    def __init__(self, works: Works, k: int, eligible: Eligible, tiles: Numbers, over_shards: OverShards) -> None:
        self.works, self.request, self.k = works, works.request, k
        self.eligible, self.tiles, self.over_shards = eligible, tiles, over_shards
        self.unranked = eligible.copy()
        self.top = Top(max(k, _LEAST_JUDGED_HITS))

    def run(self) -> Found:
        route = self.request.route
        if route in ("auto", "index") and self._by_index():
            return self.top.found(self.k, not self.unranked.any(), "index")
        self.top.k = self.k
        self.top.add([], 0)
        self._rank(self.unranked)
        papers = route in ("c1", "c2") and not self.request.whole
        return self.top.found(self.k, not papers, route if papers else "scan")

    def _by_index(self) -> bool:
        """Whether the index vouches for the hits that are now in `top`."""
        request, all_tiles = self.request, int(self.tiles.sum())
        tiles = all_tiles if self.eligible.all() else int(self.tiles.sum(where=self.eligible))
        suits = tiles >= LEAST_INDEXED_TILES and (request.whole or request.distance.endswith("near"))
        if not tiles or not (suits or request.route == "index"):
            return False
        if request.whole:
            return self._rank_likely(self._estimates(1), math.inf) is not None
        reading, codes = self.works.reading, len(self.works.query.codes)
        if not len(reading.probes):
            return False
        # What a unit of effort reads, if the shards are full or the archive is in four.
        shards = max(all_tiles / SHARD_TILES, 4)
        lists = len(reading.probes) * math.sqrt(shards * all_tiles / LIST_TILES)
        unit = lists * (LIST_TILES * _READ_NS + reading.tiles_per_list * _KEPT_NS)
        chunks = len(self.works.query.tables)
        scan = tiles * (_SCAN_CODE_NS if codes == 1 else _SCAN_CHUNK_NS * chunks)
        budget = (_WASTED_SHARE if request.route == "auto" else 4) * scan / unit
        effort = 1.5 * request.effort * (self.top.k / _LEAST_JUDGED_HITS * 5e7 / tiles) ** 0.25
        while (budget := budget - effort) >= 0:
            depth = self._rank_likely(self._estimates(effort), 3 * effort * unit / (_RANK_CHUNK_NS * chunks))
            if depth is not None and depth * request.effort <= _MEAN_DEPTH:
                return True
            effort *= max(((depth or 0) * request.effort / (0.8 * _MEAN_DEPTH)) ** 1.5, 3 if depth is None else 1.5)
        return False

    def _estimates(self, effort: float) -> Estimates:
        estimates = np.concatenate(self.over_shards(partial(self.works.estimate, effort), self.eligible))
        return estimates[np.lexsort([estimates[:, SLIDE], estimates[:, ESTIMATE]])]

    def _rank_likely(self, estimates: Estimates, most_tiles: float) -> float | None:
        """Rank every slide that may hold a hit, and give the hits' mean depth. None if those are too many."""
        slides = estimates[:, SLIDE].astype(np.int64)
        unlisted = int(estimates[:, ESTIMATE].searchsorted(-np.inf, "right"))
        places = np.full(len(self.tiles), -1, np.int32)
        places[slides] = np.arange(len(slides))
        done, wanted = 0, unlisted + self.top.k
        while wanted > done:
            chosen = np.zeros(len(self.tiles), bool)
            chosen[slides[done:wanted]] = True
            if self.request.own:
                chosen[self.request.own.slide] = True
            self._rank(chosen & self.unranked)
            done = min(wanted, len(slides))
            if len(self.top.rows) < self.top.k:
                if done == len(slides):
                    return None
                wanted = 2 * done
                continue
            best = {int(row[1]): row[0] for row in reversed(self.top.rows)}
            at, distances = places[list(best)], np.array(list(best.values()))
            judged = at >= unlisted
            depth = (np.minimum(estimates[at[judged], DEPTH], 1).sum() + (at < 0).sum()) / max((~((at >= 0) & ~judged)).sum(), 1)
            if judged.sum() < 3:
                return None
            gaps = estimates[at[judged], ESTIMATE] - distances[judged]
            margin = max(gaps.mean() + _GAP_DEVIATIONS * self.request.effort**0.5 * gaps.std(), gaps.max())
            likely = int(estimates[:, ESTIMATE].searchsorted(self.top.rows[self.k - 1][0] + margin + 1e-9, "right"))
            if depth * self.request.effort > _MEAN_DEPTH:
                return float(depth)
            if self.tiles[slides[done:likely]].sum() > most_tiles and done >= 4 * self.top.k:
                return None
            wanted = min(likely, 4 * done)
        return float(depth)

    def _rank(self, slides: Eligible) -> None:
        if slides.any():
            for rows, proposals in self.over_shards(partial(self.works.rank, self.top.k, self.top.limit), slides):
                self.top.add(rows, proposals)
            self.unranked = self.unranked & ~slides
