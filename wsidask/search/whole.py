"""Distances between whole slides, and from each cell of a slide to a query."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from wsidask.errors import InputError
from wsidask.matrix import CodeMatrix
from wsidask.search.bits import integer, kernel, popcount, prefetch
from wsidask.search.blocks import Codes, Numbers
from wsidask.search.shard import ROWS, Part, even_sample
from wsidask.search.threads import map_on_threads

SAMPLE_TILES = 256
"""The distance between two slides is `inter-near` between even samples of this many tiles."""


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


def compare_slides(codes: Codes, most: int, parts: Sequence[Part], threads: int) -> NDArray[np.float64]:
    """For each eligible slide: its number, its grid's shape, and its distance by `most` of its tiles."""
    sample = even_sample(codes, min(2 * most, SAMPLE_TILES))

    def compare(part: Part) -> NDArray[np.float64]:
        shard, slots = part.shard, part.eligible(1)[0]
        distances = _inter_near(sample, *shard.sampled(slots, most), slots, most)
        return np.vstack([part.slides[slots], shard.slides[ROWS:, slots], distances]).T

    return np.concatenate([np.empty((0, 4)), *map_on_threads(compare, parts, threads)])


@kernel
def _inter_near(
    sample: Codes, codes: Codes, offsets: Numbers, slots: Numbers, most: int
) -> NDArray[np.float64]:
    """The mean distance from each tile of one sample to the other's nearest, plus the same the other way."""
    size, nearest = len(sample), np.empty(len(sample), np.int32)
    distances, places = np.empty(len(slots), np.float64), np.empty(most, np.int64)
    for index in range(len(slots)):
        first, length = offsets[slots[index]], offsets[slots[index] + 1] - offsets[slots[index]]
        count, forward, backward = min(length, most), 0, 0
        for tile in range(count):
            places[tile] = first + tile * length // count
            prefetch(codes, places[tile])
        nearest[:] = 64
        for tile in range(count):
            code, best = codes[places[tile]], np.int32(64)
            for other in range(size):
                gap = np.int32(popcount(code ^ sample[other]))
                nearest[other] = min(nearest[other], gap)
                best = min(best, gap)
            backward += integer(best)
        for other in range(size):
            forward += nearest[other]
        distances[index] = (forward * count + backward * size) / (size * count)
    return distances
