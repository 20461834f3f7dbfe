"""Lower bounds on the `near` distance, which is itself a lower bound on the other four.

A bound is in summed bits: the distance times the query's codes. A *square* is a block's place in the grid,
with or without tissue.
"""

import numpy as np
from numpy.typing import NDArray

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
from wsidask.search.query import BOX_COLUMNS, BOX_ROWS, INTER_FAR, INTER_NEAR, REACHED, KernelQuery
from wsidask.search.windows import slide_minimum

_FEW_CODES = 3
_STRETCH = 128
_AHEAD = 384
_RULED_OUT = 1 << 60


@step
def rules_out_slide(query: KernelQuery, codes: Codes, most_bits: float) -> bool:
    """Whether a query of a few codes is too far even from their nearest tiles in the whole slide."""
    if len(query.codes) > _FEW_CODES:
        return False
    bits = 0
    for code in query.codes:
        nearest = np.int32(64)
        for start in range(0, len(codes), _STRETCH):
            for line in range(0, _STRETCH, 8):
                prefetch(codes, start + _AHEAD + line)
            for tile in range(np.uint64(start), np.uint64(min(start + _STRETCH, len(codes)))):
                nearest = np.int32(min(nearest, np.int32(popcount(codes[tile] ^ code))))
        bits += integer(nearest)
        if bits > most_bits:
            return True
    return False


@step
def reach(window_side: int) -> int:
    """How many blocks a window may cross."""
    return (window_side + SIDE - 2) // SIDE + 1


@step
def bound_squares(
    query: KernelQuery, codes: Codes, blocks: Blocks, grid: tuple[int, int], most_bits: float
) -> Numbers:
    """[shape, row, column] -> a bound for the windows that start in that square; empty if all are too far.

    bound = the sum, over the query's codes, of the distance to the nearest tile in any block within reach.
    """
    shapes, height, width, shortest, narrowest = len(query.angles), 0, 0, grid[0], grid[1]
    for shape in range(shapes):
        rows, columns = query.shapes[shape, BOX_ROWS], query.shapes[shape, BOX_COLUMNS]
        height, width = max(height, rows), max(width, columns)
        shortest, narrowest = min(shortest, rows), min(narrowest, columns)
    if shapes == 1:
        height, width = shortest, narrowest
    down, across = (grid[0] - shortest) // SIDE + 1, (grid[1] - narrowest) // SIDE + 1
    columns = across + reach(width) - 1
    vectors = np.empty((down + reach(height) - 1) * columns * LANES, np.uint8)
    bounds, nearest = np.zeros((shapes, down, across), np.int64), np.empty((down, across), np.int64)
    common, both_ways = bounds[0], query.distance == INTER_NEAR or query.distance == INTER_FAR
    for chunk in range(len(query.tables)):
        _block_minima(query.tables[chunk], codes, blocks, vectors, columns)
        slide_minimum(vectors, reach(height), columns)
        slide_minimum(vectors, reach(width), integer(1))
        used, lowest = load(query.used, chunk), _RULED_OUT
        for row in range(down):
            for column in range(across):
                closest = load(vectors, row * columns + column)
                common[row, column] += total(minimum(closest, used))
                lowest = min(lowest, common[row, column])
                if both_ways:
                    nearest[row, column] = min(nearest[row, column] if chunk else 255, least(closest))
        if lowest > most_bits:
            return bounds[:0]
    if both_ways:
        for row in range(down):
            for column in range(across):
                common[row, column] += nearest[row, column] * len(query.codes)
    if shapes > 1:
        _bound_each_shape(query, codes, blocks, vectors, columns, bounds, most_bits)
    return bounds


@step
def _bound_each_shape(
    query: KernelQuery,
    codes: Codes,
    blocks: Blocks,
    vectors: NDArray[np.uint8],
    columns: int,
    bounds: Numbers,
    most_bits: float,
) -> None:
    """Replace the bounds of the box around all shapes, where they are low enough, by those of each shape."""
    shapes, down, across = bounds.shape
    for row in range(down):
        for column in range(across):
            start = _RULED_OUT if bounds[0, row, column] > most_bits else 0
            for shape in range(shapes):
                bounds[shape, row, column] = start
    shifts = np.empty(len(query.reached), np.int64)
    for block in range(len(shifts)):
        shifts[block] = query.reached[block, 0] * columns + query.reached[block, 1]
    for chunk in range(len(query.tables)):
        _block_minima(query.tables[chunk], codes, blocks, vectors, columns)
        for shape in range(shapes):
            own = shifts[query.shapes[shape, REACHED] : query.shapes[shape + 1, REACHED]]
            for row in range(down):
                for column in range(across):
                    if bounds[shape, row, column] <= most_bits:
                        closest = load(query.used, chunk)
                        for shift in own:
                            closest = minimum(closest, load(vectors, row * columns + column + shift))
                        bounds[shape, row, column] += total(closest)


@step
def _block_minima(
    table: NDArray[np.uint8], codes: Codes, blocks: Blocks, vectors: NDArray[np.uint8], columns: int
) -> None:
    """For each square, the distance from each of 32 query codes to its nearest tile; 255 with no tissue."""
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
