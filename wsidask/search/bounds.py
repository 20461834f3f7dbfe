"""Lower bounds on the nearest distance, which is itself a lower bound on the other four."""

import numpy as np
from numpy.typing import NDArray

from wsidask.search.bits import LANES, hamming, highest, least, load, minimum, popcount, step, store, total
from wsidask.search.query import INTER_FAR, INTER_NEAR, Query

_SMALLEST_SIDE = 4


@step
def rules_out_slide(query: Query, codes: NDArray[np.uint64], limit: float, bounds: NDArray[np.int64]) -> bool:
    """Whether the triangle inequality, through the pivots, puts every window beyond the limit."""
    bounds[:] = 0
    for pivot in range(len(query.pivots)):
        code, nearest = query.pivots[pivot], np.int32(64)
        for tile in range(len(codes)):
            nearest = np.int32(min(nearest, np.int32(popcount(codes[tile] ^ code))))
        bits = 0
        for index in range(len(bounds)):
            bounds[index] = max(bounds[index], nearest - np.int64(query.pivot_gaps[pivot, index]))
            bits += bounds[index]
        if bits / len(bounds) > limit:
            return True
    return False


@step
def patch_side(window_side: int) -> int:
    """A window that starts in a patch of this side ends in it or in the next."""
    return max(window_side - 1, _SMALLEST_SIDE)


@step
def bound_patches(
    query: Query,
    codes: NDArray[np.uint64],
    runs: NDArray[np.uint16],
    shape: tuple[int, int],
    window: tuple[int, int],
    limit: float,
) -> NDArray[np.int64]:
    """For each patch, a lower bound on the distance of the windows that start in it, times the query's tiles."""
    height, width = patch_side(window[0]), patch_side(window[1])
    down, across = (shape[0] - window[0]) // height + 1, (shape[1] - window[1]) // width + 1
    bounds, nearest = np.zeros((down, across), np.int64), np.zeros((down, across), np.int64)
    nearest[:] = 255
    columns = np.empty((across + 1) * width * LANES, np.uint8)
    above = np.empty(across * LANES, np.uint8)
    both_ways = query.distance == INTER_NEAR or query.distance == INTER_FAR
    for chunk in range(len(query.tables)):
        table, used = query.tables[chunk], load(query.used, chunk)
        run = tile = 0
        lowest = 1 << 60
        for band in range(down + 1):
            columns[:] = 255
            while run < len(runs) and runs[run, 0] < (band + 1) * height:
                for column in range(np.int64(runs[run, 1]), np.int64(runs[run, 2])):
                    distances = hamming(table, codes[np.uint64(tile)])
                    store(columns, column, minimum(load(columns, column), distances))
                    tile += 1
                run += 1
            left = highest()
            for patch in range(across + 1):
                right = highest()
                for column in range(patch * width, (patch + 1) * width):
                    right = minimum(right, load(columns, column))
                if patch:
                    pair = minimum(left, right)
                    if band:
                        square = minimum(pair, load(above, patch - 1))
                        bounds[band - 1, patch - 1] += total(minimum(square, used))
                        lowest = min(lowest, bounds[band - 1, patch - 1])
                        if both_ways:
                            nearest[band - 1, patch - 1] = min(nearest[band - 1, patch - 1], least(square))
                    store(above, patch - 1, pair)
                left = right
        if lowest / len(query.codes) > limit:
            return bounds
    if both_ways:
        for band in range(down):
            for patch in range(across):
                bounds[band, patch] += nearest[band, patch] * len(query.codes)
    return bounds
