"""The best non-overlapping windows of each of some slides, exactly."""

import numpy as np
from numpy.typing import NDArray

from wsidask.search.bits import integer, kernel, popcount, step
from wsidask.search.blocks import ACROSS, DOWN, MASK, SIDE, Blocks, Codes, Numbers
from wsidask.search.bounds import bound_blocks, reach, rules_out_slide
from wsidask.search.query import Query
from wsidask.search.shard import BLOCKS, CODES, COLUMNS, ROWS
from wsidask.search.windows import Grid, keep_proposed, window_distances

type Windows = NDArray[np.float64]
_FIELDS = 7
_PRIORITY, _SLIDE, _DISTANCE, _ROW, _COLUMN, _HEIGHT, _WIDTH = range(_FIELDS)
_FARTHEST = 128.0


@kernel
def rank_slides(
    query: Query,
    slides: Numbers,
    all_codes: Codes,
    all_blocks: Blocks,
    slots: Numbers,
    numbers: Numbers,
    limit: float,
    last_number: int,
) -> tuple[Windows, int]:
    """The slides' hits within the limit, and how many windows C1 or C2 proposed.

    A slide whose number is above `last_number` loses ties, so its hits must be below the limit.
    """
    windows, count, proposals = np.empty((64, _FIELDS), np.float64), integer(0), 0
    scratch = np.empty(len(query.codes), np.int64)
    below = np.nextafter(limit, -np.inf)
    for index in range(len(slots)):
        slot, number = slots[index], numbers[index]
        own_limit = min(limit if number <= last_number else below, _FARTHEST)
        bound = _FARTHEST if query.scheme else own_limit  # C1 and C2 count every proposal
        codes = all_codes[slides[CODES, slot] : slides[CODES, slot + 1]]
        blocks = all_blocks[slides[BLOCKS, slot] : slides[BLOCKS, slot + 1]]
        shape = slides[ROWS, slot], slides[COLUMNS, slot]
        window = min(query.rows, shape[0]), min(query.columns, shape[1])
        if bound < 0 or rules_out_slide(query, codes, bound, scratch):
            continue
        bounds, floor = bound_blocks(query, codes, blocks, shape, window, bound)
        if floor > bound:
            continue
        pieces = _pieces(bounds, bound * len(query.codes) + 0.5, shape, window)
        first, block, tile = count, 0, 0
        for piece in range(len(pieces)):
            top, left = pieces[piece, 0], pieces[piece, 1]
            while block < len(blocks) and blocks[block, DOWN] < pieces[piece, 4]:
                tile += popcount(np.uint64(blocks[block, MASK]))
                block += 1
            cells, tissue = _unpack(codes[tile:], blocks[block:], pieces[piece])
            distances = window_distances(query, cells, tissue, window)
            if query.scheme:
                proposals += keep_proposed(query, cells, tissue, window, distances, (number, top, left))
            windows = _with_room(windows, count, distances.size)
            for row in range(distances.shape[0]):
                for column in range(distances.shape[1]):
                    if distances[row, column] <= own_limit:
                        windows[count, _PRIORITY] = max(distances[row, column], floor)
                        windows[count, _SLIDE], windows[count, _DISTANCE] = number, distances[row, column]
                        windows[count, _ROW], windows[count, _COLUMN] = top + row, left + column
                        windows[count, _HEIGHT], windows[count, _WIDTH] = window
                        count += 1
        count = _take_greedily(windows, first, count, query.per_slide)
    return windows[:count], proposals


@step
def _pieces(bounds: Numbers, most_bits: float, shape: tuple[int, int], window: tuple[int, int]) -> Numbers:
    """Rectangles that hold, once each, the windows whose bound is low enough.

    Each is its top, left, bottom and right, then a row of blocks that no later one starts above.
    """
    down, across = bounds.shape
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
                pieces[count, 2] = min(bottom * SIDE + window[0] - 1, shape[0])
                pieces[count, 3] = min(right * SIDE + window[1] - 1, shape[1])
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
    """Of one slide's windows, move the hits to the front and return their end."""
    for taken in range(first, first + most):
        if taken == end:
            break
        best = taken
        for index in range(taken, end):
            if windows[index, _DISTANCE] <= windows[best, _DISTANCE]:
                ahead = (windows[index, _ROW] - windows[best, _ROW]) * 2**20 < windows[
                    best, _COLUMN
                ] - windows[index, _COLUMN]
                best = index if ahead or windows[index, _DISTANCE] < windows[best, _DISTANCE] else best
        for field in range(_FIELDS):
            windows[taken, field], windows[best, field] = windows[best, field], windows[taken, field]
        hit, kept = windows[taken], taken + 1
        for index in range(taken + 1, end):
            if (
                abs(windows[index, _ROW] - hit[_ROW]) >= hit[_HEIGHT]
                or abs(windows[index, _COLUMN] - hit[_COLUMN]) >= hit[_WIDTH]
            ):
                for field in range(_FIELDS):
                    windows[kept, field] = windows[index, field]
                kept += 1
        end = kept
    return min(end, first + most)
