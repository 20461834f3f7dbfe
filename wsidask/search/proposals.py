"""Which slides of a shard are worth ranking: by the summaries, and by the hash table."""

import math

import numpy as np
from numpy.typing import NDArray

from wsidask.matrix import CodeMatrix
from wsidask.search.bits import kernel, popcount
from wsidask.search.request import Request
from wsidask.search.shard import BLOCKS, CODES, LISTS, Shard
from wsidask.search.summaries import Codes, Numbers, cluster, summarise
from wsidask.search.table import hash_codes, read_postings, split_hashes, table_bits

_MOST_GROUPS = 4
_GROUP_RADIUS = 16
_PROBES = 16
_POSTINGS_PER_PROBE = 64
_COPY_BITS = 4
_SHORTLIST = 8
_SCORES = 4096
# What a firm bit adds to a score: tiles that vary hold nearer codes, and farther ones too.
_FIRM_COST = {"near": 2, "inter-near": 1, "average": 0, "far": -2, "inter-far": -2}


def budget_tiles(query_tiles: int, archive_tiles: int, k: int, effort: float) -> float:
    """How many tiles the index ranks exactly, over the whole archive."""
    return (
        effort
        * max(k / 20, 1) ** 0.5
        * max(2e5, 200 * math.sqrt(archive_tiles))
        * (4 if query_tiles < 2 else 1)
    )


def choose_route(
    query: CodeMatrix, distance: str, *, tiles: int, eligible_tiles: int, k: int, effort: float
) -> str:
    """The route that `auto` takes: the scan unless the index would leave out most of the eligible tiles."""
    return "index" if eligible_tiles > 8 * budget_tiles(query.tiles, eligible_tiles, k, effort) else "scan"


def look_up(shard: Shard, codes: Codes, most: int, within_bits: int) -> Numbers:
    """The slot of each tile that the table finds within some bits of one of the codes."""
    tiles = shard.length("codes")
    numbers, tags = split_hashes(hash_codes(codes), tiles)
    buckets = shard.read("buckets", numbers, numbers + 2)
    starts, stops = buckets[numbers].astype(np.int64), buckets[numbers + 1].astype(np.int64)
    postings = shard.read("postings", starts, stops)
    found, probes = read_postings(postings, starts, stops, tags, table_bits(tiles)[1], most)
    if len(found):
        stored = shard.read("codes", found, found + 1)[found]
        found = found[np.bitwise_count(stored ^ codes[probes]) <= within_bits]
    return shard.slides[CODES].searchsorted(found, "right") - 1


def sharing_a_code(shard: Shard, slots: Numbers, codes: Codes) -> Numbers:
    """Those of the slides that hold one of the codes."""
    holds = np.zeros(len(shard), bool)
    holds[look_up(shard, np.unique(codes), shard.length("codes") + 1, 0)] = True
    return slots[holds[slots]]


class Proposer:
    """The index's choice of slides for one request."""

    def __init__(self, request: Request) -> None:
        codes = request.query.codes[request.query.tissue]
        labels, groups = cluster(codes, _MOST_GROUPS, _GROUP_RADIUS)
        self._groups = summarise(codes, labels, groups), np.bincount(labels), _FIRM_COST[request.distance]
        distinct = np.unique(codes)
        self._probes = distinct[:: -(-len(distinct) // _PROBES)]
        self._tiles = budget_tiles(len(codes), request.archive_tiles, request.k, request.effort)
        self._slides = request.effort * 4 * request.k

    def propose(self, shard: Shard, slots: Numbers, share: float) -> Numbers:
        """The likeliest of the slides, up to this share of the budget."""
        tiles, slides = int(min(self._tiles * share, 2**40)), math.ceil(min(self._slides * share, 2**30)) + 1
        best = slots
        for name, column, scale in ("lists", LISTS, _SHORTLIST), ("blocks", BLOCKS, 1):
            summaries, offsets = shard.of_slides(name, best), shard.slides[column]
            best = _likeliest(
                summaries, offsets, shard.tiles, best, *self._groups, tiles * scale, slides * scale
            )
        copies = look_up(shard, self._probes, _POSTINGS_PER_PROBE, _COPY_BITS)
        if len(copies):
            votes = np.bincount(copies, minlength=len(shard))
            votes[best] = 0
            voted = slots[votes[slots] > 0]
            best = np.concatenate([best, voted[np.argsort(-votes[voted], kind="stable")[:slides]]])
        return best


@kernel
def _likeliest(
    summaries: Codes,
    offsets: Numbers,
    tiles: Numbers,
    slots: Numbers,
    groups: Codes,
    sizes: Numbers,
    firm_cost: int,
    enough_tiles: int,
    enough_slides: int,
) -> Numbers:
    """The slides with the best scores, until both counts are reached, and those too small for summaries."""
    scores = np.zeros(len(slots), np.int64)
    tiles_at, slides_at = np.zeros(_SCORES, np.int64), np.zeros(_SCORES, np.int64)
    for index in range(len(slots)):
        slot = slots[index]
        if offsets[slot] == offsets[slot + 1]:
            continue
        score = weight = 0
        for group in range(len(groups)):
            majority, firm, best = groups[group, 0], groups[group, 1], _SCORES
            for row in range(np.uint64(offsets[slot]), np.uint64(offsets[slot + 1])):
                both = summaries[row, 1] & firm
                against = popcount((summaries[row, 0] ^ majority) & both)
                best = min(best, 16 * against - 8 * popcount(both) + firm_cost * popcount(summaries[row, 1]))
            score += best * sizes[group]
            weight += sizes[group]
        scores[index] = score // weight + _SCORES // 2
        tiles_at[scores[index]] += tiles[slot]
        slides_at[scores[index]] += 1
    cut = 1
    while cut < _SCORES - 1 and (tiles_at[cut] < enough_tiles or slides_at[cut] < enough_slides):
        enough_tiles -= tiles_at[cut]
        enough_slides -= slides_at[cut]
        cut += 1
    chosen, count = np.empty(len(slots), np.int64), 0
    for index in range(len(slots)):
        tied = scores[index] == cut and (enough_tiles > 0 or enough_slides > 0)
        if tied:
            enough_tiles -= tiles[slots[index]]
            enough_slides -= 1
        if tied or scores[index] < cut:
            chosen[count] = slots[index]
            count += 1
    return chosen[:count]
