"""Kernels that apply a classifier to every tile of some slides of a shard."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsidask.concepts.classifier import Floats
from wsidask.concepts.weighted_hamming import Distances, Tables, weigh
from wsidask.search.bits import brief, integer, kernel, popcount, step
from wsidask.search.blocks import ACROSS, DOWN, MASK, SIDE, Blocks, Codes, Numbers
from wsidask.search.shard import BLOCKS, CODES, COLUMNS, ROWS

WINDOW_FIELDS = ("priority", "slide", "row", "column", "rows", "columns")
_FIELDS = len(WINDOW_FIELDS)
# Columns of a slide's counts: its number, its tiles within the limit, its least distance, and where that is.
NUMBER, TAKEN, LEAST, ROW, COLUMN = range(5)


class SlideBatch(NamedTuple):
    """Some slides of a shard: its arrays, the slides' slots in them, and their numbers in the catalogue."""

    slides: Numbers
    codes: Codes
    blocks: Blocks
    slots: Numbers
    numbers: Numbers


class Sought(NamedTuple):
    """Which windows a scan looks for. A window's cost is the mean of |distance - target| over its tissue."""

    tables: Tables
    target: int
    shapes: Numbers
    """The rows and columns of each shape of window. A window is cut down to a slide that is smaller."""
    fewest_tiles: int
    """Of tissue in a window. On a slide that has fewer, a window must hold them all."""
    per_slide: int
    marked: Numbers
    """The slide, row and column of each cell that no window may cover."""
    shuffled: bool
    """Whether slides of equal cost come in a scattered order, and not by number."""


@kernel
def count_slides(tables: Tables, limit: int, batch: SlideBatch) -> Numbers:
    """A row of counts for each slide."""
    counts, room = np.empty((len(batch.slots), 5), np.int64), _room(batch)
    for index in range(len(batch.slots)):
        distances = _distances(tables, batch, index, room)
        taken, bound = np.int32(0), np.int16(limit)
        for tile in range(len(distances)):
            taken = np.int32(taken + (distances[tile] <= bound))
        least = _least(distances)
        row, column = _cell(_blocks(batch, index), _first(distances, least))
        counts[index, NUMBER], counts[index, TAKEN], counts[index, LEAST] = batch.numbers[index], taken, least
        counts[index, ROW], counts[index, COLUMN] = row, column
    return counts


@kernel
def rank_slides(sought: Sought, batch: SlideBatch, highest: float) -> Floats:
    """Each slide's cheapest windows that do not overlap and cost at most `highest`, as WINDOW_FIELDS."""
    windows, count, room = np.empty((len(batch.slots) * sought.per_slide, _FIELDS)), 0, _room(batch)
    target = np.int16(sought.target)
    for index in range(len(batch.slots)):
        costs, number = _distances(sought.tables, batch, index, room), batch.numbers[index]
        for tile in range(len(costs) if target else 0):
            costs[tile] = abs(np.int16(costs[tile] - target))
        handicap = number * 0.6180339887 % 1 if sought.shuffled else 0.0
        fewest, most = min(sought.fewest_tiles, len(costs)), highest - handicap + 1e-9
        if _too_costly(costs, fewest, most):
            continue
        shape = batch.slides[ROWS, batch.slots[index]], batch.slides[COLUMNS, batch.slots[index]]
        means = _window_means(_running_sums(costs, _blocks(batch, index), shape), sought.shapes, fewest, most)
        for mark in range(len(sought.marked)):
            place = sought.marked[mark]
            if place[0] == number:
                _strike(means, sought.shapes, place[1], place[2], integer(1), integer(1))
        for _ in range(sought.per_slide):
            best = means.argmin()
            kind, row, column = best // means[0].size, best // shape[1] % shape[0], best % shape[1]
            if means[kind, row, column] == np.inf:
                break
            rows, columns = min(sought.shapes[kind, 0], shape[0]), min(sought.shapes[kind, 1], shape[1])
            window = windows[count]
            window[0], window[1], window[2] = means[kind, row, column] + handicap, number, row
            window[3], window[4], window[5] = column, rows, columns
            count += 1
            _strike(means, sought.shapes, row, column, rows, columns)
    return windows[:count]


@brief
def cut_window(
    batch: SlideBatch, index: int, top: int, left: int, rows: int, columns: int
) -> tuple[Codes, NDArray[np.bool_]]:
    """The codes and the tissue of one window, without unpacking the rest of its slide."""
    codes, tissue = np.zeros((rows, columns), np.uint64), np.zeros((rows, columns), np.bool_)
    blocks, end = _blocks(batch, index), batch.slides[CODES, batch.slots[index]]
    for block in range(len(blocks)):
        mask, first_row = integer(blocks[block, MASK]), SIDE * integer(blocks[block, DOWN]) - top
        tile, end = end, end + popcount(np.uint64(mask))
        for cell in range(SIDE * SIDE if -SIDE < first_row < rows else 0):
            row, column = first_row + cell // SIDE, SIDE * integer(blocks[block, ACROSS]) - left + cell % SIDE
            if mask >> cell & 1 and 0 <= row < rows and 0 <= column < columns:
                codes[row, column], tissue[row, column] = batch.codes[tile], True
            tile += mask >> cell & 1
    return codes, tissue


@step
def _room(batch: SlideBatch) -> Distances:
    most = 0
    for slot in batch.slots:
        most = max(most, batch.slides[CODES, slot + 1] - batch.slides[CODES, slot])
    return np.empty(most, np.int16)


@step
def _distances(tables: Tables, batch: SlideBatch, index: int, room: Distances) -> Distances:
    slot = batch.slots[index]
    codes = batch.codes[batch.slides[CODES, slot] : batch.slides[CODES, slot + 1]]
    weigh(tables, codes, room)
    return room[: len(codes)]


@step
def _blocks(batch: SlideBatch, index: int) -> Blocks:
    slot = batch.slots[index]
    return batch.blocks[batch.slides[BLOCKS, slot] : batch.slides[BLOCKS, slot + 1]]


@step
def _least(distances: Distances) -> np.int16:
    least = np.int16(2**15 - 1)
    for tile in range(len(distances)):
        least = np.int16(min(least, distances[tile]))
    return least


@step
def _first(distances: Distances, least: np.int16) -> int:
    """The first tile that has the least distance. Most are passed over a stretch at a time."""
    tile = 0
    while _least(distances[tile : tile + 256]) > least:
        tile += 256
    while distances[tile] > least:
        tile += 1
    return tile


@step
def _cell(blocks: Blocks, tile: int) -> tuple[int, int]:
    """The row and column of a slide's tile, given its place among the slide's codes."""
    block = 0
    for block in range(len(blocks)):
        held = popcount(np.uint64(blocks[block, MASK]))
        if tile < held:
            break
        tile -= held
    mask = integer(blocks[block, MASK])
    for _ in range(tile):
        mask &= mask - 1
    cell = popcount(np.uint64((mask & -mask) - 1))
    return SIDE * integer(blocks[block, DOWN]) + cell // SIDE, SIDE * integer(
        blocks[block, ACROSS]
    ) + cell % SIDE


@step
def _too_costly(costs: Distances, fewest_tiles: int, highest: float) -> bool:
    """Whether the mean of any `fewest_tiles` or more costs is above `highest`.

    For any level, that mean is at least level - sum(max(level - cost, 0)) / fewest_tiles.
    """
    if _least(costs) > highest:
        return True
    level, below = np.int16(min(highest * 1.1 + 1, 2**14)), np.int64(0)
    for tile in range(len(costs)):
        below += np.int16(max(np.int16(level - costs[tile]), np.int16(0)))
    return bool((level * fewest_tiles - below) / fewest_tiles > highest)


@step
def _running_sums(costs: Distances, blocks: Blocks, shape: tuple[int, int]) -> Numbers:
    """[row, column] -> cost * 2**24 + tiles, summed over all cells above and to the left of that one."""
    sums, tile = np.zeros((shape[0] + 1, shape[1] + 1), np.int64), 0
    for block in range(len(blocks)):
        top, left = SIDE * integer(blocks[block, DOWN]) + 1, SIDE * integer(blocks[block, ACROSS]) + 1
        mask = integer(blocks[block, MASK])
        while mask:
            cell = popcount(np.uint64((mask & -mask) - 1))
            sums[top + cell // SIDE, left + cell % SIDE] = integer(costs[tile]) << 24 | 1
            mask, tile = mask & (mask - 1), tile + 1
    for row in range(shape[0]):
        above, here, running = sums[row], sums[row + 1], 0
        for column in range(len(here)):
            running += here[column]
            here[column] = above[column] + running
    return sums


@step
def _window_means(sums: Numbers, shapes: Numbers, fewest_tiles: int, highest: float) -> Floats:
    """[shape, row, column] -> the cost of the window that starts there; infinite if it is no candidate."""
    height, width = sums.shape[0] - 1, sums.shape[1] - 1
    means = np.full((len(shapes), height, width), np.inf)
    for kind in range(len(shapes)):
        rows, columns = min(shapes[kind, 0], height), min(shapes[kind, 1], width)
        for row in range(height - rows + 1):
            top, bottom = sums[row], sums[row + rows]
            top_right, bottom_right, found = top[columns:], bottom[columns:], means[kind, row]
            for column in range(width - columns + 1):
                both = bottom_right[column] - top_right[column] - bottom[column] + top[column]
                cost, tiles = both >> 24, both & (2**24 - 1)
                if tiles >= fewest_tiles and cost / tiles <= highest:
                    found[column] = cost / tiles
    return means


@step
def _strike(means: Floats, shapes: Numbers, row: int, column: int, rows: int, columns: int) -> None:
    """Rule out the windows that overlap a rectangle."""
    for kind in range(len(shapes)):
        for down in range(max(row - shapes[kind, 0] + 1, 0), min(row + rows, means.shape[1])):
            for across in range(max(column - shapes[kind, 1] + 1, 0), min(column + columns, means.shape[2])):
                means[kind, down, across] = np.inf
