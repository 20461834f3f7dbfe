"""The best non-overlapping windows of each of some slides, exactly."""

import numpy as np
from numpy.typing import NDArray

from wsidask.search.bits import integer, kernel, popcount, step
from wsidask.search.blocks import ACROSS, DOWN, MASK, SIDE, Blocks, Codes, Numbers
from wsidask.search.bounds import bound_squares, reach, rules_out_slide
from wsidask.search.query import (
    BOX_COLUMNS,
    BOX_ROWS,
    OFFSETS,
    RECTANGLE_COLUMNS,
    RECTANGLE_ROWS,
    KernelQuery,
)
from wsidask.search.shard import BLOCKS, CODES, COLUMNS, ROWS
from wsidask.search.windows import Grid, Sides, keep_proposed, window_distances

type Windows = NDArray[np.float64]
"""Rows of the fields of `HIT`."""
_FIELDS = 8
_PRIORITY, _SLIDE, _ANGLE, _ROW, _COLUMN, _HEIGHT, _WIDTH, _DISTANCE = range(_FIELDS)
_FARTHEST = 129.0  # beyond any distance
OWN_ADVANTAGE = 1e-11  # less than any two distances differ by


@kernel
def rank_slides(
    query: KernelQuery,
    slides: Numbers,
    all_codes: Codes,
    all_blocks: Blocks,
    slots: Numbers,
    numbers: NDArray[np.int32],
    limit: float,
    last_number: int,
) -> tuple[Windows, int]:
    """The slides' hits within the limit, and how many windows were proposed.

    A slide whose number is above `last_number` loses ties, so its hits must be below the limit.
    """
    windows, count, proposals = np.empty((64, _FIELDS), np.float64), integer(0), 0
    limit, tiles = min(limit, _FARTHEST), len(query.codes)
    for slot in slots:
        number, grid = integer(numbers[slot]), (slides[ROWS, slot], slides[COLUMNS, slot])
        wins_ties = number <= last_number or number == query.own[0]
        own_limit = limit if wins_ties else np.nextafter(limit, -np.inf)
        most_bits = np.floor(limit * tiles + (1e-6 if wins_ties else -1e-6))
        if query.scheme:  # C1 and C2 count every proposal
            most_bits = _FARTHEST * tiles
        for shape in range(0 if query.scheme else len(query.angles)):
            down, across = grid[0] - query.shapes[shape, BOX_ROWS], grid[1] - query.shapes[shape, BOX_COLUMNS]
            proposals += max(down + 1, 1) * max(across + 1, 1)
        codes = all_codes[slides[CODES, slot] : slides[CODES, slot + 1]]
        blocks = all_blocks[slides[BLOCKS, slot] : slides[BLOCKS, slot + 1]]
        if most_bits < 0 or rules_out_slide(query, codes, most_bits):
            continue
        bounds, first = bound_squares(query, codes, blocks, grid, most_bits), count
        for shape in range(len(bounds)):
            offsets = query.offsets[query.shapes[shape, OFFSETS] : query.shapes[shape + 1, OFFSETS]]
            rectangle = query.shapes[shape, RECTANGLE_ROWS], query.shapes[shape, RECTANGLE_COLUMNS]
            box = query.shapes[shape, BOX_ROWS], query.shapes[shape, BOX_COLUMNS]
            clipped = min(box[0], grid[0]), min(box[1], grid[1])
            if len(offsets) == 1:
                rectangle, box = clipped, clipped
            pieces, block, tile = _pieces(bounds[shape], most_bits, grid, box), 0, 0
            for piece in range(len(pieces)):
                top, left = pieces[piece, 0], pieces[piece, 1]
                while block < len(blocks) and blocks[block, DOWN] < pieces[piece, 4]:
                    tile += popcount(np.uint64(blocks[block, MASK]))
                    block += 1
                cells, tissue = _unpack(codes[tile:], blocks[block:], pieces[piece])
                distances = window_distances(query, cells, tissue, rectangle, offsets, box)
                if query.scheme:
                    proposals += keep_proposed(query, cells, tissue, box, distances, (number, top, left))
                windows = _with_room(windows, count, distances.size)
                for row in range(distances.shape[0]):
                    for column in range(distances.shape[1]):
                        if distances[row, column] <= own_limit:
                            is_own = shape == 0 and (number, top + row, left + column) == query.own
                            hit = windows[count]
                            hit[_PRIORITY] = distances[row, column] - OWN_ADVANTAGE * is_own
                            hit[_SLIDE], hit[_ANGLE] = number, query.angles[shape]
                            hit[_ROW], hit[_COLUMN] = top + row, left + column
                            hit[_HEIGHT], hit[_WIDTH] = clipped
                            hit[_DISTANCE] = distances[row, column]
                            count += 1
        count = _take_greedily(windows, first, count, query.per_slide)
    return windows[:count], proposals


@step
def _pieces(bounds: Numbers, most_bits: float, grid: Sides, window: Sides) -> Numbers:
    """Rectangles that hold, once each, the windows whose bound is low enough.

    Each is its top, left, bottom and right, then a row of blocks that no later one starts above.
    """
    rows, columns = max(grid[0], window[0]), max(grid[1], window[1])  # a small slide is padded with glass
    down, across = (rows - window[0]) // SIDE + 1, (columns - window[1]) // SIDE + 1
    height, gap = max(reach(window[0]), 2), reach(window[1])
    pieces, count = np.empty((bounds.size, 5), np.int64), 0
    for band in range(0, down, height):
        top, bottom, left, right = down, 0, across, 0
        for column in range(across + gap):
            for row in range(band, min(band + height, down)):
                if column < across and bounds[row, column] <= most_bits:
                    top, bottom, left, right = (
                        min(top, row),
                        max(bottom, row + 1),
                        min(left, column),
                        column + 1,
                    )
            if right and column + 1 >= right + gap:
                pieces[count, 0], pieces[count, 1] = top * SIDE, left * SIDE
                pieces[count, 2] = min(bottom * SIDE + window[0] - 1, rows)
                pieces[count, 3] = min(right * SIDE + window[1] - 1, columns)
                pieces[count, 4] = band
                top, bottom, left, right, count = down, 0, across, 0, count + 1
    return pieces[:count]


@step
def _unpack(codes: Codes, blocks: Blocks, piece: Numbers) -> tuple[Grid, Grid]:
    """The codes and tissue of a rectangle whose top left corner is a block's."""
    rows, columns = piece[2] - piece[0], piece[3] - piece[1]
    cells, tissue, end = np.empty((rows, columns), np.int64), np.zeros((rows, columns), np.int64), 0
    for block in range(len(blocks)):
        top, left = (
            SIDE * integer(blocks[block, DOWN]) - piece[0],
            SIDE * integer(blocks[block, ACROSS]) - piece[1],
        )
        mask = np.uint64(blocks[block, MASK])
        tile, end = end, end + popcount(mask)
        if top >= rows:
            break
        if top >= 0 and 0 <= left < columns:
            for cell in range(SIDE * SIDE):
                if mask >> np.uint64(cell) & np.uint64(1):
                    row, column = top + cell // SIDE, left + cell % SIDE
                    if row < rows and column < columns:
                        cells[row, column], tissue[row, column] = codes[tile], 1
                    tile += 1
    return cells, tissue


@step
def _with_room(windows: Windows, count: int, more: int) -> Windows:
    if count + more <= len(windows):
        return windows
    larger = np.empty((2 * (count + more), _FIELDS), np.float64)
    for index in range(count):
        for field in range(_FIELDS):
            larger[index, field] = windows[index, field]
    return larger


@step
def _take_greedily(windows: Windows, first: int, end: int, most: int) -> int:
    """Of one slide's windows, move the hits to the front and return their end.

    The best window is a hit, then the best whose box overlaps no hit's, and so on.
    """
    for taken in range(first, first + most):
        if taken == end:
            break
        best = taken
        for index in range(taken + 1, end):
            field = _PRIORITY
            while field < _COLUMN and windows[index, field] == windows[best, field]:
                field += 1
            best = index if windows[index, field] < windows[best, field] else best
        for field in range(_FIELDS):
            windows[taken, field], windows[best, field] = windows[best, field], windows[taken, field]
        hit, kept = windows[taken], taken + 1
        for index in range(taken + 1, end):
            down, across = windows[index, _ROW] - hit[_ROW], windows[index, _COLUMN] - hit[_COLUMN]
            if not (
                -windows[index, _HEIGHT] < down < hit[_HEIGHT]
                and -windows[index, _WIDTH] < across < hit[_WIDTH]
            ):
                for field in range(_FIELDS):
                    windows[kept, field] = windows[index, field]
                kept += 1
        end = kept
    return min(end, first + most)
