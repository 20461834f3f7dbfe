"""The five distances of Zheng et al. (equations 6 to 10) for every window of a dense piece of a slide."""

import numpy as np
from numpy.typing import NDArray

from wsidask.search.bits import LANES, hamming, highest, integer, least, load, minimum, step, store, total
from wsidask.search.query import AVERAGE, FAR, INTER_FAR, INTER_NEAR, KernelQuery

type Grid = NDArray[np.int64]
type Sides = tuple[int, int]


@step
def rectangle_sums(cells: Grid, window: Sides) -> Grid:
    """The sum over each rectangle of this shape that lies inside the grid."""
    rows, columns = cells.shape
    sums = np.zeros((rows - window[0] + 1, columns - window[1] + 1), np.int64)
    tall = np.zeros(columns, np.int64)
    for row in range(rows):
        for column in range(columns):
            tall[column] += cells[row, column]
        top = row - window[0] + 1
        if top >= 0:
            running = 0
            for column in range(columns):
                running += tall[column]
                left = column - window[1] + 1
                if left >= 0:
                    sums[top, left] = running
                    running -= tall[left]
            for column in range(columns):
                tall[column] -= cells[top, column]
    return sums


@step
def window_sums(cells: Grid, rectangle: Sides, offsets: Grid, box: Sides) -> Grid:
    """The sum over each window: a copy of the rectangle at each offset."""
    parts = rectangle_sums(cells, rectangle)
    if len(offsets) == 1:
        return parts
    sums = np.zeros((cells.shape[0] - box[0] + 1, cells.shape[1] - box[1] + 1), np.int64)
    for copy in range(len(offsets)):
        for row in range(sums.shape[0]):
            line, part = sums[row], parts[row + offsets[copy, 0], offsets[copy, 1] :]
            for column in range(len(line)):
                line[column] += part[column]
    return sums


@step
def slide_minimum(vectors: NDArray[np.uint8], length: int, stride: int) -> None:
    """Replace each vector by the minimum of `length` vectors, `stride` apart. Each pass doubles the reach."""
    reach = 1
    while reach < length:
        shift = min(reach, length - reach)
        for index in range(len(vectors) // LANES - shift * stride):
            store(vectors, index, minimum(load(vectors, index), load(vectors, index + shift * stride)))
        reach += shift


@step
def window_distances(
    query: KernelQuery, codes: Grid, tissue: Grid, rectangle: Sides, offsets: Grid, box: Sides
) -> NDArray[np.float64]:
    """Each window's distance; infinite where it has fewer than half as many tissue cells as the query.

    near = the mean over query codes q of the minimum over the window's tiles t of hamming(q, t).
    `far` takes the maximum, `average` the mean, and the inter- distances add the same with q and t exchanged.
    """
    rows, columns = codes.shape
    counts = window_sums(tissue, rectangle, offsets, box)
    down, across = counts.shape
    # The farthest code from a query code is the nearest once every bit is flipped.
    flipped = query.distance == FAR or query.distance == INTER_FAR
    both_ways = query.distance == INTER_NEAR or query.distance == INTER_FAR
    average = query.distance == AVERAGE
    forward, per_cell = np.zeros((down, across), np.int64), np.zeros((rows, columns), np.int64)
    vectors = np.empty(rows * columns * LANES, np.uint8)
    for chunk in range(len(query.tables)):
        table, used = query.tables[chunk], load(query.used, chunk)
        for row in range(rows):
            for column in range(columns):
                distances = highest()
                if tissue[row, column]:
                    distances = hamming(table, np.uint64(codes[row, column] ^ -integer(flipped)))
                    if average:
                        per_cell[row, column] += total(minimum(distances, used))
                    elif both_ways:
                        per_cell[row, column] = min(per_cell[row, column] if chunk else 64, least(distances))
                store(vectors, row * columns + column, distances)
        if not average:
            slide_minimum(vectors, rectangle[0], columns)
            slide_minimum(vectors[: (rows - rectangle[0] + 1) * columns * LANES], rectangle[1], integer(1))
            for row in range(down):
                for column in range(across):
                    if 2 * counts[row, column] >= len(query.codes):
                        nearest = used
                        for copy in range(len(offsets)):
                            cell = (row + offsets[copy, 0]) * columns + column + offsets[copy, 1]
                            nearest = minimum(nearest, load(vectors, cell))
                        forward[row, column] += total(nearest)
    backward = window_sums(per_cell, rectangle, offsets, box) if average or both_ways else per_cell
    result, tiles = np.empty((down, across), np.float64), len(query.codes)
    for row in range(down):
        for column in range(across):
            # One division of whole numbers, so that equal distances are equal floats.
            count = counts[row, column]
            bits = forward[row, column] * count + backward[row, column] * (1 if average else tiles)
            if flipped:
                bits = (128 if both_ways else 64) * tiles * count - bits
            result[row, column] = bits / (tiles * count) if 2 * count >= tiles else np.inf
    return result


@step
def keep_proposed(
    query: KernelQuery,
    codes: Grid,
    tissue: Grid,
    window: Sides,
    distances: NDArray[np.float64],
    corner: tuple[int, int, int],
) -> int:
    """Strike out the windows that C1 or C2 does not propose, and count the rest.

    `corner` is the piece's slide, row and column, which seed the sampling.
    """
    equal = np.zeros(codes.shape, np.int64)
    for row in range(codes.shape[0]):
        for column in range(codes.shape[1]):
            if tissue[row, column]:
                code, count = np.uint64(codes[row, column]), 0
                for index in range(len(query.codes)):
                    count += query.codes[index] == code
                equal[row, column] = count
    shared, proposals = rectangle_sums(equal, window), 0
    for row in range(shared.shape[0]):
        for column in range(shared.shape[1]):
            proposed = shared[row, column] > 0 and distances[row, column] < np.inf
            if proposed and query.scheme == 1:
                proposed = False
                for index in range(len(query.codes)):
                    down, across = query.cells[0, index], query.cells[1, index]
                    if down < window[0] and across < window[1] and equal[row + down, column + across]:
                        proposed |= np.uint64(codes[row + down, column + across]) == query.codes[index]
            seed = np.uint64(corner[0] << 36 | (corner[1] + row) << 18 | (corner[2] + column))
            for _ in range(3):
                seed = (seed ^ seed >> np.uint64(31) ^ np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
            if proposed and (seed >> np.uint64(11)) / 2**53 < query.sample:
                proposals += 1
            else:
                distances[row, column] = np.inf
    return proposals
