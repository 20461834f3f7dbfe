"""Distances between whole slides, and from each cell of a slide to a query."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from wsidask.errors import InputError
from wsidask.matrix import CodeMatrix
from wsidask.search.bits import integer, kernel, popcount
from wsidask.search.blocks import Codes, Numbers, to_blocks
from wsidask.search.request import Request
from wsidask.search.shard import CODES, LISTS, ROWS, Part
from wsidask.search.summaries import summarise_slide
from wsidask.search.team import Team
from wsidask.search.top import Top, hits_of

_SAMPLE_TILES = 256
_SAMPLE_LISTS = 32
_COMPARED_SLIDES = 5000


def distance_map(query: CodeMatrix, matrix: CodeMatrix) -> NDArray[np.float32]:
    """For each cell, the Hamming distance to the nearest tissue code of the query; NaN on glass."""
    if not query.tiles:
        raise InputError("the query has no tissue tiles: choose a region with tissue")
    codes = matrix.codes[matrix.tissue]
    nearest = np.full(len(codes), 64, np.uint8)
    for code in np.unique(query.codes[query.tissue]):
        np.minimum(nearest, np.bitwise_count(codes ^ code), out=nearest)
    distances = np.full(matrix.shape, np.nan, np.float32)
    distances[matrix.tissue] = nearest
    return distances


class WholeSlideSearch:
    """A slide as the query: its lists pick the likeliest slides, and a sample of its tiles ranks them."""

    def __init__(self, request: Request, top: Top, team: Team) -> None:
        self._request, self._top, self._team = request, top, team
        self._codes, blocks = to_blocks(request.query)
        lists = summarise_slide(self._codes, blocks)[1]
        self._lists = lists[:, 0].copy() if len(lists) else self._codes

    def search(self, parts: Sequence[Part]) -> None:
        self._team.each(self._rank, parts)

    def _rank(self, part: Part) -> None:
        shard, request = part.shard, self._request
        slots, tiles = part.eligible(1)
        most = request.k + request.effort * _COMPARED_SLIDES * tiles / max(request.archive_tiles, 1)
        if request.route != "scan" and len(slots) > most:
            lists = shard.whole("lists").reshape(-1)
            rough = _inter_near(self._lists, lists, 2, shard.slides[LISTS], slots, _SAMPLE_LISTS)
            slots = slots[np.argsort(rough, kind="stable")]
            count = max(math.ceil(most) + np.count_nonzero(rough < 0), self._top.fills(part.slides[slots]))
            slots = slots[:count]
        codes = shard.of_slides("codes", slots)
        distances = _inter_near(self._codes, codes, 1, shard.slides[CODES], slots, _SAMPLE_TILES)
        corners, shapes = np.zeros((2, len(slots))), shard.slides[ROWS:, slots]
        self._top.add(hits_of(np.vstack([distances, part.slides[slots], distances, corners, shapes]).T))
        self._top.count(len(slots))


@kernel
def _inter_near(
    query: Codes, words: Codes, stride: int, offsets: Numbers, slots: Numbers, most: int
) -> NDArray[np.float64]:
    """Equation 9 between even samples of the query's codes and of each slide's; -1 for a slide with none."""
    size = min(len(query), most)
    sample, nearest = np.empty(size, np.uint64), np.empty(size, np.int32)
    for index in range(size):
        sample[index] = query[index * len(query) // size]
    distances, theirs = np.empty(len(slots), np.float64), np.empty(most, np.uint64)
    for index in range(len(slots)):
        first, length = offsets[slots[index]], offsets[slots[index] + 1] - offsets[slots[index]]
        count, forward, backward = min(length, most), 0, 0
        for tile in range(count):
            theirs[tile] = words[(first + tile * length // count) * stride]
        nearest[:] = 64
        for tile in range(count):
            code, best = theirs[tile], np.int32(64)
            for other in range(size):
                gap = np.int32(popcount(code ^ sample[other]))
                nearest[other] = min(nearest[other], gap)
                best = min(best, gap)
            backward += integer(best)
        for other in range(size):
            forward += nearest[other]
        distances[index] = (forward * count + backward * size) / (size * count) if count else -1.0
    return distances
