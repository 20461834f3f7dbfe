"""Which slides of a shard are worth ranking."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsidask.matrix import CodeMatrix
from wsidask.search.bits import integer, kernel, step
from wsidask.search.blocks import Codes, Numbers
from wsidask.search.evidence import Sample, choose_blocks, sample_of, weigh_evidence
from wsidask.search.query import Query
from wsidask.search.request import Request
from wsidask.search.scores import Groups, cut_off, order_slides, score_blocks
from wsidask.search.shard import CODES, LISTS, SUMMARIES, Arrays, Shard
from wsidask.search.summaries import cluster, summarise
from wsidask.search.table import count_matches

# Budgets for a whole archive, as multiples of the square root of its tiles and the spare tiles.
_SPARE_TILES = 10**7
_TOP_SLIDES = 0.008  # and more where slides are smaller than usual
_USUAL_SLIDE_TILES = 4000
_BLOCKS = 1.5
# Numbers of slides, as multiples of the top slides.
_FIRST_SCORED, _MOST_SCORED, _MOST_RANKED = 6, 48, 3
_SPARE_BLOCKS = 256
_MOST_GROUPS, _GROUP_RADIUS = 4, 16
_PROBES = 16
_POSTINGS_PER_PROBE = 32
_COPY_BITS = 3
_SPREAD_BITS = 4.5
_SCAN_TILES = 2**20
# What a firm bit adds to a score: tiles that vary hold nearer codes, and farther ones too.
_FIRM_COST = {"near": 1, "inter-near": 1, "average": 0, "far": -1, "inter-far": -1}


def choose_route(
    query: CodeMatrix, distance: str, *, tiles: int, eligible_tiles: int, k: int, effort: float
) -> str:
    """The route that `auto` takes: the index where it is clearly quicker and finds the same hits.

    The scan pays for each eligible tile and query code, the index a little for every tile. The index's
    evidence is about the nearest tiles, so it misses more of what the average and farthest distances find.
    """
    quick = (2 * _SCAN_TILES + tiles / 64) * (2 if query.tiles < 8 else 1) * _scale(distance, k, effort)
    return "index" if eligible_tiles > quick and distance in ("near", "inter-near") else "scan"


def _scale(distance: str, k: int, effort: float) -> float:
    return effort * max(k / 20, 1) * (1 if distance == "near" else 3)


class Proposals(NamedTuple):
    """Slides to rank, each with a floor: a distance that its hits are unlikely to beat."""

    slots: Numbers
    floors: NDArray[np.float64]


class _Clues(NamedTuple):
    """A query as the index reads it."""

    groups: Groups
    probes: Codes
    sample: Sample


class Proposer:
    """The index's choice of slides for one request."""

    def __init__(self, request: Request, query: Query) -> None:
        codes = query.codes
        labels, groups = cluster(codes, _MOST_GROUPS, _GROUP_RADIUS)
        weights = np.bincount(labels) / len(codes)
        distinct = np.unique(codes)
        self._clues = _Clues(
            Groups(summarise(codes, labels, groups), weights, _FIRM_COST[request.distance]),
            distinct[:: -(-len(distinct) // _PROBES)].copy(),
            sample_of(query),
        )
        self._tiles = request.archive_tiles
        # At one hit a slide, k hits take about twice as many slides.
        self._scale = _scale(request.distance, request.k * (1 + (query.per_slide == 1)), request.effort)
        # The larger the query, the more of its best window the chosen blocks may miss.
        self._doubt = min(max(math.log2(len(codes)) - 1, 0) / 3, 1.5)
        self.margin = self._doubt * math.sqrt(request.effort)
        self.spread = _SPREAD_BITS * math.sqrt(request.effort)

    def is_exhaustive(self, boost: float) -> bool:
        return self._scale * boost * _SCAN_TILES >= self._tiles

    def propose(self, shard: Shard, slots: Numbers, share: float) -> Proposals:
        """The likeliest of the slides, for this share of the whole archive's budget."""
        budget = share * self._scale * math.sqrt(self._tiles + _SPARE_TILES)
        smallness = max(_USUAL_SLIDE_TILES * len(shard) / len(shard.arrays.codes), 1)
        top = math.ceil(_TOP_SLIDES * budget * smallness**0.5) + 1
        blocks = int(_BLOCKS * (1 + self._doubt) * budget) + _SPARE_BLOCKS
        slots, evidence, unscored, scored, chosen, *looked_up = _weigh(
            shard.arrays, self._clues, slots, top, blocks
        )
        shard.whole("lists")
        shard.check_look_up(*looked_up)
        shard.of_slides("summaries", scored)
        shard.of_slides("blocks", scored)
        shard.check("codes", chosen[0], chosen[1])
        best = evidence.argsort(kind="stable")[: _MOST_RANKED * top]
        slots, floors = slots[best], evidence[best] - self.margin
        if len(unscored):
            slots, floors = (
                np.concatenate([unscored, slots]),
                np.concatenate([np.zeros(len(unscored)), floors]),
            )
        return Proposals(slots, floors)


@kernel
def _weigh(
    arrays: Arrays, clues: _Clues, slots: Numbers, top: int, blocks: int
) -> tuple[Numbers, NDArray[np.float64], Numbers, Numbers, Numbers, Numbers, Numbers]:
    """Some slides with their evidence, and those that have no summaries. The rest tells what was read.

    It is one call because threads lose more time in passing the GIL than each step takes.
    """
    slides = arrays.slides
    order, bare = order_slides(arrays.lists, slides[LISTS], slots, clues.groups)
    unscored, order = order[:bare], order[bare:]
    matches, read, tiles = count_matches(
        arrays.table,
        arrays.codes,
        slides[CODES],
        clues.probes,
        integer(_POSTINGS_PER_PROBE),
        integer(_COPY_BITS),
    )
    copies = _promote(order, matches, (top + 2) // 3)
    of_slides, of_blocks = score_blocks(
        arrays.summaries,
        slides[SUMMARIES],
        order[: _MOST_SCORED * top],
        clues.groups,
        _FIRST_SCORED * top,
        top,
    )
    scored = order[: len(of_slides)]
    chosen, kept, offsets = choose_blocks(
        slides, arrays.blocks, scored, of_slides, of_blocks, cut_off(of_blocks, blocks), copies
    )
    return (
        kept,
        weigh_evidence(clues.sample, arrays.codes, chosen, offsets),
        unscored,
        scored,
        chosen,
        read,
        tiles,
    )


@step
def _promote(order: Numbers, matches: Numbers, most: int) -> int:
    """Move the slides with the most matches to the front, and count them."""
    for front in range(min(most, len(order))):
        best, votes = front, 0
        for place in range(front, len(order)):
            if matches[order[place]] > votes:
                best, votes = place, matches[order[place]]
        if not votes:
            return front
        for place in range(best, front, -1):
            order[place], order[place - 1] = order[place - 1], order[place]
    return min(most, len(order))
