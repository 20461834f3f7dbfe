"""Which slides of a shard are worth ranking: by the hash table, and by the index."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsidask.matrix import CodeMatrix
from wsidask.search.bits import brief
from wsidask.search.blocks import Codes, Numbers
from wsidask.search.evidence import choose_blocks, weigh_evidence
from wsidask.search.query import Query
from wsidask.search.request import Request
from wsidask.search.scores import Groups, Scores, cut_off, order_slides, score_blocks
from wsidask.search.shard import CODES, LISTS, SUMMARIES, Shard
from wsidask.search.summaries import cluster, summarise
from wsidask.search.table import count_matches, keys_of, read_postings, table_bits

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


class Probes:
    """Codes to look up in the shards' hash tables."""

    def __init__(self, codes: Codes, most_postings: int, within_bits: int) -> None:
        self._codes, self._most, self._within_bits = codes, most_postings, within_bits
        self._keys: dict[int, tuple[Numbers, Numbers, Numbers]] = {}

    def matches(self, shard: Shard) -> Numbers:
        """For each slide, how many of the codes it was found to hold."""
        bucket_bits, tile_bits = table_bits(shard.length("codes"))
        if bucket_bits not in self._keys:
            keys = keys_of(self._codes, bucket_bits)
            self._keys[bucket_bits] = keys, (keys >> 32) + np.arange(2)[:, None], (keys >> 32) + 2
        keys, rows, ends = self._keys[bucket_bits]
        ranges = shard.read("buckets", rows[0], ends).take(rows).astype(np.int64)
        found = read_postings(
            shard.read("postings", ranges[0], ranges[1]), ranges, keys, tile_bits, self._most
        )
        stored = shard.read("codes", found[0], found[1])
        return count_matches(stored, shard.slides[CODES], found, self._codes, self._within_bits)


class Proposals(NamedTuple):
    """Slides to rank, each with a floor: a distance that its hits are unlikely to beat."""

    slots: Numbers
    floors: NDArray[np.float64]


class Proposer:
    """The index's choice of slides for one request."""

    def __init__(self, request: Request, query: Query) -> None:
        self._query, codes = query, query.codes
        labels, groups = cluster(codes, _MOST_GROUPS, _GROUP_RADIUS)
        weights = np.bincount(labels) / len(codes)
        self._groups = Groups(summarise(codes, labels, groups), weights, _FIRM_COST[request.distance])
        distinct = np.unique(codes)
        self._probes = Probes(
            distinct[:: -(-len(distinct) // _PROBES)].copy(), _POSTINGS_PER_PROBE, _COPY_BITS
        )
        self._tiles = request.archive_tiles
        # At one hit a slide, k hits take about twice as many slides.
        self._scale = _scale(request.distance, request.k * (1 + (query.per_slide == 1)), request.effort)
        # The larger the query, the more of its best window the chosen blocks may miss.
        self._doubt = min(max(math.log2(len(codes)) - 1, 0) / 3, 1.5)
        self.margin = self._doubt * math.sqrt(request.effort)

    def is_exhaustive(self, boost: float) -> bool:
        return self._scale * boost * _SCAN_TILES >= self._tiles

    def propose(self, shard: Shard, slots: Numbers, share: float) -> Proposals:
        """The likeliest of the slides, for this share of the whole archive's budget."""
        budget = share * self._scale * math.sqrt(self._tiles + _SPARE_TILES)
        smallness = max(_USUAL_SLIDE_TILES * len(shard) / shard.length("codes"), 1)
        top = math.ceil(_TOP_SLIDES * budget * smallness**0.5) + 1
        order, bare = order_slides(shard.whole("lists"), shard.slides[LISTS], slots, self._groups)
        unscored, order = order[:bare], order[bare:]
        if not len(order):
            return Proposals(unscored, np.zeros(bare))
        copies = _promote(order, self._probes.matches(shard), (top + 2) // 3)
        of_slides, of_blocks = self._score_blocks(shard, order[: _MOST_SCORED * top], top)
        shortlist = order[: len(of_slides)]
        cut = cut_off(of_blocks, int(_BLOCKS * (1 + self._doubt) * budget) + _SPARE_BLOCKS)
        blocks = shard.of_slides("blocks", shortlist)
        chosen, slots, offsets = choose_blocks(
            shard.slides, blocks, shortlist, of_slides, of_blocks, cut, copies
        )
        codes = shard.read("codes", chosen[0, : offsets[-1]], chosen[1, : offsets[-1]])
        evidence = weigh_evidence(self._query, codes, chosen, offsets)
        best = evidence.argsort(kind="stable")[: _MOST_RANKED * top]
        slots, floors = slots[best], evidence[best] - self.margin
        if bare:
            return Proposals(np.concatenate([unscored, slots]), np.concatenate([np.zeros(bare), floors]))
        return Proposals(slots, floors)

    def _score_blocks(self, shard: Shard, order: Numbers, top: int) -> tuple[Scores, Scores]:
        """Score twice as many of the slides each time, until the later half adds none to the top few."""

        def score(batch: Numbers) -> tuple[Scores, Scores]:
            return score_blocks(
                shard.of_slides("summaries", batch), shard.slides[SUMMARIES], batch, self._groups
            )

        of_slides, of_blocks = score(order[: _FIRST_SCORED * top])
        while (end := len(of_slides)) < len(order):
            if cut_off(of_slides[end // 2 :], 1) >= cut_off(of_slides, top):
                break
            more = score(order[end : 2 * end])
            of_slides, of_blocks = np.concatenate([of_slides, more[0]]), np.concatenate([of_blocks, more[1]])
        return of_slides, of_blocks


@brief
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
