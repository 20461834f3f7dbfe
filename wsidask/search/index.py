"""How far to read the index, which slides to rank, and when to stop.

The tiles that the index finds give each slide an estimate of its best distance. Slides are ranked exactly, in
the order of their estimates. The best hits so far then show how far the index can be trusted for this query:

- Their *gaps*, estimate less true distance, say how poor an estimate a hit may have. Every slide whose
  estimate is within that margin of the k-th distance is ranked.
- Their *depths* say what part of the reading each needed. The search stops only if it has read ten times as
  far as they needed on average. Otherwise it reads further, or leaves the rest to the scan.
"""

import math
from typing import NamedTuple

import numpy as np

from wsidask.search.lists import LIST_TILES
from wsidask.search.shard import SHARD_TILES
from wsidask.search.state import JUDGED_HITS, Candidates, SearchState

LEAST_INDEXED_TILES = 2**22
"""`auto` scans fewer eligible tiles than this."""
_MEAN_DEPTH = 0.1
_GAP_DEVIATIONS = 3.0
_FEWEST_SLIDES = 4  # whose gaps say anything
_UNJUDGED = 2.0  # stands in for the depths' excess where they cannot say how much further to read
_UNREAD_TILE_BITS = 1.5  # more margin, as so few gaps may not show what one unread tile does to an estimate
_RISK_BITS = 2.5  # a hit this far ahead of the last one judged is in no danger of being missed
_GUESS_BITS = 0.5  # by which the last hit is guessed to be behind its estimate
_RANKING_SHARE = 12  # times the reading, at most, goes on ranking before better estimates are sought
_FIRST_EFFORT = 3.2  # for the usual number of hits, among `_USUAL_TILES`
_USUAL_TILES = 5e7
_WASTED_SHARE = 0.2  # of a scan's cost, at most, goes on reading, unless the index is asked for by name
# Nanoseconds of one core: to read a usual tile (with its share of centroids and outliers), to keep one,
# and for each tile that is scanned or ranked.
_READ_NS, _KEPT_NS, _SCAN_CODE_NS, _SCAN_CHUNK_NS, _RANK_CHUNK_NS = 2.6, 130, 0.55, 3.7, 16


class _Costs(NamedTuple):
    """In units of what an effort of 1 costs to read."""

    scan: float
    ranked_tile: float


def search_index(state: SearchState) -> bool:
    """Rank the slides that the index proposes. True if it vouches for the hits, False if it takes a scan."""
    request, all_tiles = state.request, int(state.tiles.sum())
    tiles = all_tiles if state.eligible.all() else int(state.tiles.sum(where=state.eligible))
    suits = tiles >= LEAST_INDEXED_TILES and (
        request.whole or request.rough or request.distance.endswith("near")
    )
    if not tiles or not (suits or request.route == "index"):
        return False
    if request.rough:
        _rank_first(state, state.candidates(request.effort))
        return len(state.top.rows) >= state.k
    if request.whole:
        return _rank_likely(state, state.candidates(1), math.inf) <= 1
    if not state.works.probes[1]:
        return False
    costs = _costs(state, tiles, all_tiles)
    effort = (
        _FIRST_EFFORT * request.effort * (state.top.k / JUDGED_HITS * min(_USUAL_TILES / tiles, 2)) ** 0.25
    )
    budget = _WASTED_SHARE * costs.scan if request.route == "auto" else 4 * max(costs.scan, 2 * effort)
    while (budget := budget - effort) >= 0:
        shortfall = _rank_likely(state, state.candidates(effort), _RANKING_SHARE * effort / costs.ranked_tile)
        if shortfall <= 1:
            return True
        effort *= (1.25 * shortfall) ** 1.5  # depths fall with about two thirds of the effort's power
    return False


def _costs(state: SearchState, tiles: int, all_tiles: int) -> _Costs:
    """They rest on counts alone, so that neither timing nor the workers can change the hits."""
    reading, query = state.works.reading, state.works.query
    shards = max(all_tiles / SHARD_TILES, 4)
    lists = len(reading.probes) * math.sqrt(shards * all_tiles / LIST_TILES)
    unit = lists * (LIST_TILES * _READ_NS + reading.tiles_per_list * _KEPT_NS)
    scan = _SCAN_CODE_NS if len(query.codes) == 1 else _SCAN_CHUNK_NS * len(query.tables)
    turning = 2 if len(query.angles) > 1 else 1
    return _Costs(turning * tiles * scan / unit, turning * _RANK_CHUNK_NS * len(query.tables) / unit)


def _rank_likely(state: SearchState, candidates: Candidates, most_tiles: float) -> float:
    """Rank every slide that may hold a hit, and give the hits' mean depth over what it may be.

    Above 1, the index must be read further. That is also so where ranking would take over `most_tiles`.
    """
    allowed, done = _MEAN_DEPTH / state.request.effort, candidates.first(state.top.k)
    depths = candidates.depths[candidates.unlisted : done]
    if (depth := math.fsum(depths) / max(len(depths), 1)) > allowed:
        return depth / allowed  # the estimates alone show it, so ranking can wait
    _rank_first(state, candidates)
    while state.unranked.any():
        depth, margin = _judge(state, candidates)
        if depth > allowed:
            return depth / allowed
        likely = candidates.within(state.top.rows[state.k - 1][0] + margin if margin < math.inf else margin)
        if likely <= done:  # If the margin rules out no candidate, it rules out no unseen slide either.
            return 0.0 if likely < len(candidates) else _UNJUDGED
        tried = done - candidates.unlisted
        if tried >= 4 * state.top.k and state.tiles[candidates.slides[done:likely]].sum() > most_tiles:
            return _UNJUDGED
        state.rank(candidates.slides[done : (done := min(likely, candidates.first(4 * tried)))])
    return 0.0


def _rank_first(state: SearchState, candidates: Candidates) -> None:
    """Rank enough slides to fill the top, and the query's own, which may win a tie."""
    count, own = candidates.first(state.top.k), state.request.own or ()
    guess = candidates.estimates[count - 1] + _GUESS_BITS if count else math.inf
    state.rank(np.append(candidates.slides[:count], own[:1]).astype(np.int64), guess)


def _judge(state: SearchState, candidates: Candidates) -> tuple[float, float]:
    """The mean depth of the hits' slides, and the greatest gap that a hit may have: infinite if unknown."""
    distances = {int(row[1]): row[0] for row in reversed(state.top.rows)}
    places = np.flatnonzero(np.isin(candidates.slides, np.fromiter(distances, np.int64)))
    listed = places[places >= candidates.unlisted]
    if not state.top.is_full or len(listed) < _FEWEST_SLIDES:
        return 0.0, math.inf
    unseen = len(distances) - len(places)  # ranked for another reason, but not shown by this reading
    true = np.array([distances[slide] for slide in candidates.slides[listed].tolist()])
    # A near copy of the query has a wide gap, which says nothing of the hits that are at risk.
    floor = np.minimum(state.top.rows[-1][0] - _RISK_BITS, candidates.estimates[listed])
    gaps = np.sort(candidates.estimates[listed] - np.maximum(true, floor))
    margin = max(gaps.mean() + _GAP_DEVIATIONS * math.sqrt(state.request.effort) * gaps.std(), gaps[-1])
    codes = state.request.query.tiles
    margin += _UNREAD_TILE_BITS / math.sqrt(codes) * (codes > 1)
    return (math.fsum(candidates.depths[listed]) + unseen) / (len(listed) + unseen), float(margin) + 1e-9
