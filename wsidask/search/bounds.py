"""Lower bounds on the nearest distance, which is itself a lower bound on the other four."""

import numpy as np

from wsidask.search.bits import (
    LANES,
    hamming,
    highest,
    integer,
    least,
    load,
    minimum,
    popcount,
    prefetch,
    step,
    store,
    total,
)
from wsidask.search.blocks import ACROSS, DOWN, MASK, SIDE, Blocks, Codes, Numbers
from wsidask.search.query import INTER_FAR, INTER_NEAR, Query
from wsidask.search.windows import slide_minimum

_STRETCH = 128
_AHEAD = 384


@step
def _nearest_tile(codes: Codes, code: np.uint64, uncached: bool) -> int:
    nearest = np.int32(64)
    for start in range(0, len(codes), _STRETCH):
        if uncached:
            for line in range(0, _STRETCH, 8):
                prefetch(codes, start + _AHEAD + line)
        for tile in range(np.uint64(start), np.uint64(min(start + _STRETCH, len(codes)))):
            nearest = np.int32(min(nearest, np.int32(popcount(codes[tile] ^ code))))
    return integer(nearest)


@step
def rules_out_slide(query: Query, codes: Codes, limit: float, bounds: Numbers) -> bool:
    """Whether the triangle inequality, through the pivots, puts every window beyond the limit."""
    bounds[:] = 0
    for pivot in range(len(query.pivots)):
        nearest, bits = _nearest_tile(codes, query.pivots[pivot], pivot == 0), 0
        for index in range(len(bounds)):
            bounds[index] = max(bounds[index], nearest - integer(query.pivot_gaps[pivot, index]))
            bits += bounds[index]
        if bits / len(bounds) > limit:
            return True
    return False


@step
def reach(window_side: int) -> int:
    """How many blocks a window may cross."""
    return (window_side + SIDE - 2) // SIDE + 1


@step
def bound_blocks(
    query: Query, codes: Codes, blocks: Blocks, shape: tuple[int, int], window: tuple[int, int], limit: float
) -> tuple[Numbers, float]:
    """For each square of the grid, a lower bound on the summed distance of the windows that start in it.

    Also returns a floor under the slide's distances. Once that passes the limit, the bounds are unfinished.
    """
    down, across = (shape[0] - window[0]) // SIDE + 1, (shape[1] - window[1]) // SIDE + 1
    columns = across + reach(window[1]) - 1
    vectors = np.empty((down + reach(window[0]) - 1) * columns * LANES, np.uint8)
    bounds, nearest = np.zeros((down, across), np.int64), np.empty((down, across), np.int64)
    both_ways = query.distance == INTER_NEAR or query.distance == INTER_FAR
    floor, seen, tiles = 0.0, 0, len(query.codes)
    for chunk in range(len(query.tables)):
        table, used = query.tables[chunk], load(query.used, chunk)
        vectors[:] = 255
        tile = np.uint64(0)
        for block in range(len(blocks)):
            closest = highest()
            prefetch(codes, integer(tile) + _AHEAD)
            prefetch(codes, integer(tile) + _AHEAD + 8)
            for _ in range(popcount(np.uint64(blocks[block, MASK]))):
                closest = minimum(closest, hamming(table, codes[tile]))
                tile += np.uint64(1)
            store(vectors, integer(blocks[block, DOWN]) * columns + blocks[block, ACROSS], closest)
        slide_minimum(vectors, reach(window[0]), columns)
        slide_minimum(vectors, reach(window[1]), integer(1))
        lowest = 1 << 60
        for row in range(down):
            for column in range(across):
                closest = load(vectors, row * columns + column)
                bounds[row, column] += total(minimum(closest, used))
                lowest = min(lowest, bounds[row, column])
                if both_ways:
                    nearest[row, column] = min(nearest[row, column] if chunk else 255, least(closest))
        seen += total(used) // 255
        floor = max(floor, lowest / tiles, lowest / seen - query.spread * np.sqrt(1 / seen - 1 / tiles))
        if floor > limit:
            return bounds, floor
    if both_ways:
        for row in range(down):
            for column in range(across):
                bounds[row, column] += nearest[row, column] * tiles
    return bounds, floor
