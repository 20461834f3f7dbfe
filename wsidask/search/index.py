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
from numpy.typing import NDArray

from wsidask.search.estimates import DEPTH, ESTIMATE, SLIDE, Estimates
from wsidask.search.lists import LIST_TILES
from wsidask.search.shard import SHARD_TILES
from wsidask.search.state import JUDGED_HITS, SearchState

LEAST_INDEXED_TILES = 2**22
"""`auto` scans fewer eligible tiles than this."""
_MEAN_DEPTH = 0.1
_GAP_DEVIATIONS = 3.0
_FIRST_EFFORT = 2.0  # for the usual number of hits, among `_USUAL_TILES`
_USUAL_TILES = 5e7
_WASTED_SHARE = {"auto": 0.2, "index": 4.0}  # of a scan's cost, at most, goes on reading the index
# Nanoseconds of one core: to read a tile, to keep one, and for each tile that is scanned or ranked.
_READ_NS, _KEPT_NS, _SCAN_CODE_NS, _SCAN_CHUNK_NS, _RANK_CHUNK_NS = 1.2, 80, 0.7, 2.5, 8


class _Costs(NamedTuple):
    """In units of what an effort of 1 costs to read."""

    scan: float
    ranked_tile: float


def search_index(state: SearchState) -> bool:
    """Rank the slides that the index proposes. True if it vouches for the hits, False if it takes a scan."""
    request, all_tiles = state.request, int(state.tiles.sum())
    tiles = all_tiles if state.eligible.all() else int(state.tiles.sum(where=state.eligible))
    suits = tiles >= LEAST_INDEXED_TILES and (request.whole or request.distance.endswith("near"))
    if not tiles or not (suits or request.route == "index"):
        return False
    if request.whole:
        return _rank_likely(state, state.estimates(1), math.inf) <= 1
    if not len(state.works.reading.probes):
        return False
    costs = _costs(state, tiles, all_tiles)
    budget = _WASTED_SHARE[request.route] * costs.scan
    effort = _FIRST_EFFORT * request.effort * (state.top.k / JUDGED_HITS * _USUAL_TILES / tiles) ** 0.25
    while (budget := budget - effort) >= 0:
        shortfall = _rank_likely(state, state.estimates(effort), 3 * effort / costs.ranked_tile)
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
    return _Costs(tiles * scan / unit, _RANK_CHUNK_NS * len(query.tables) * len(query.angles) / unit)


def _rank_likely(state: SearchState, estimates: Estimates, most_tiles: float) -> float:
    """Rank every slide that may hold a hit, and give the hits' mean depth over what it may be.

    Above 1, the index must be read further. That is also so where ranking would take over `most_tiles`.
    """
    unlisted = int(estimates[:, ESTIMATE].searchsorted(-np.inf, "right"))
    slides, allowed = estimates[:, SLIDE].astype(np.int64), _MEAN_DEPTH / state.request.effort
    done = min(unlisted + state.top.k, len(slides))
    if done == unlisted:
        state.rank(slides)
        return 3.0 * state.unranked.any()
    if (depth := estimates[unlisted:done, DEPTH].mean()) > allowed:
        return float(min(depth, 1) / allowed)
    own = [state.request.own.slide] if state.request.own else []
    state.rank(np.append(slides[:done], own).astype(np.int64), estimates[done - 1, ESTIMATE] + 0.5)
    places = np.full(len(state.tiles), -1, np.int32)
    places[slides] = np.arange(len(slides))
    while state.unranked.any():
        depth, margin = _judge(state, estimates, places)
        if margin < math.inf and depth > allowed:
            return depth / allowed
        limit = state.top.rows[state.k - 1][0] + margin + 1e-9 if margin < math.inf else math.inf
        likely = int(estimates[:, ESTIMATE].searchsorted(limit, "right"))
        if likely <= done:
            return depth / allowed if margin < math.inf else 2.0
        if done >= 4 * state.top.k + unlisted and state.tiles[slides[done:likely]].sum() > most_tiles:
            return 2.0
        state.rank(slides[done : (done := min(likely, 4 * done))])
    return 0.0


def _judge(state: SearchState, estimates: Estimates, places: NDArray[np.int32]) -> tuple[float, float]:
    """The mean depth of the hits' slides, and the greatest gap that a hit may have; infinite if unknown."""
    best = {int(row[1]): row[0] for row in reversed(state.top.rows)}
    at, distances = places[list(best)], np.array(list(best.values()))
    unseen, listed = at < 0, (at >= 0) & (estimates[at, ESTIMATE] > -np.inf)
    if not state.top.is_full or listed.sum() < 4:
        return 1.0, math.inf
    depths, gaps = (
        np.minimum(estimates[at[listed], DEPTH], 1),
        estimates[at[listed], ESTIMATE] - distances[listed],
    )
    margin = gaps.mean() + _GAP_DEVIATIONS * math.sqrt(state.request.effort) * gaps.std()
    return float((depths.sum() + unseen.sum()) / (len(depths) + unseen.sum())), float(max(margin, gaps.max()))
