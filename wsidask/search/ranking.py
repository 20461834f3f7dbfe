"""The best non-overlapping windows of each of some slides, exactly."""

import numpy as np
from numpy.typing import NDArray

from wsidask.search.bits import kernel, step
from wsidask.search.bounds import bound_patches, patch_side, rules_out_slide
from wsidask.search.query import Query
from wsidask.search.shard import CODES, COLUMNS, ROWS, RUNS
from wsidask.search.windows import Grid, keep_proposed, window_distances

# Rows of slide, row, column, rows, columns and distance.
Windows = NDArray[np.float64]
_FIELDS = 6


@kernel
def rank_slides(
    query: Query,
    slides: NDArray[np.int64],
    all_codes: NDArray[np.uint64],
    all_runs: NDArray[np.uint16],
    slots: NDArray[np.int64],
    numbers: NDArray[np.int32],
    limit: float,
    last_number: int,
) -> tuple[Windows, int]:
    """The slides' hits within the limit, and how many windows C1 or C2 proposed.

    A slide whose number is above `last_number` loses ties, so its hits must be below the limit.
    """
    windows, count, proposals = np.empty((64, _FIELDS), np.float64), np.int64(0), 0
    scratch = np.empty(len(query.codes), np.int64)
    below = np.nextafter(limit, -np.inf)
    for index in range(len(slots)):
        slot = slots[index]
        number = np.int64(numbers[slot])
        own_limit = limit if number <= last_number else below
        bound = 255.0 if query.scheme else own_limit  # C1 and C2 count their proposals, so nothing is skipped
        codes = all_codes[slides[CODES, slot] : slides[CODES, slot + 1]]
        if bound < 0 or 2 * len(codes) < len(query.codes) or rules_out_slide(query, codes, bound, scratch):
            continue
        runs = all_runs[slides[RUNS, slot] : slides[RUNS, slot + 1]]
        shape = slides[ROWS, slot], slides[COLUMNS, slot]
        window = min(query.rows, shape[0]), min(query.columns, shape[1])
        bounds = bound_patches(query, codes, runs, shape, window, bound)
        height, width = patch_side(window[0]), patch_side(window[1])
        most_bits = min(bound, 128.0) * len(query.codes) + 0.5
        first, run, tile = count, 0, 0
        for band in range(len(bounds)):
            left, right = shape[1], 0
            for patch in range(bounds.shape[1]):
                if bounds[band, patch] <= most_bits:
                    left, right = min(left, patch * width), (patch + 1) * width
            if right == 0:
                continue
            top = band * height
            while run < len(runs) and runs[run, 0] < top:
                tile += np.int64(runs[run, 2]) - np.int64(runs[run, 1])
                run += 1
            end = min(top + height + window[0] - 1, shape[0]), min(right + window[1] - 1, shape[1])
            piece, tissue = _unpack(codes[tile:], runs[run:], (top, left), end)
            distances = window_distances(query, piece, tissue, window)
            if query.scheme:
                proposals += keep_proposed(query, piece, tissue, window, distances, (number, top, left))
            windows = _with_room(windows, count, distances.size)
            for row in range(distances.shape[0]):
                for column in range(distances.shape[1]):
                    if distances[row, column] <= min(own_limit, 128.0):
                        windows[count, 0], windows[count, 5] = number, distances[row, column]
                        windows[count, 1], windows[count, 2] = top + row, left + column
                        windows[count, 3], windows[count, 4] = window
                        count += 1
        count = _take_greedily(windows, first, count, query.per_slide)
    return windows[:count], proposals


@step
def _unpack(
    codes: NDArray[np.uint64], runs: NDArray[np.uint16], start: tuple[int, int], end: tuple[int, int]
) -> tuple[Grid, Grid]:
    """The codes and tissue of a rectangle of cells. The runs must begin no higher than it does."""
    shape = end[0] - start[0], end[1] - start[1]
    piece, tissue, tile = np.zeros(shape, np.int64), np.zeros(shape, np.int64), 0
    for run in range(len(runs)):
        row, first, stop = np.int64(runs[run, 0]), np.int64(runs[run, 1]), np.int64(runs[run, 2])
        if row >= end[0]:
            break
        for column in range(max(first, start[1]), min(stop, end[1])):
            piece[row - start[0], column - start[1]] = codes[tile + column - first]
            tissue[row - start[0], column - start[1]] = 1
        tile += stop - first
    return piece, tissue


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
    """Of one slide's windows, in row-major order, move the hits to the front and return their end."""
    hit = np.empty(_FIELDS, np.float64)
    for taken in range(first, first + most):
        if taken == end:
            break
        best = taken
        for index in range(taken, end):
            best = index if windows[index, 5] < windows[best, 5] else best
        for field in range(_FIELDS):
            hit[field] = windows[best, field]
            for index in range(best, taken, -1):
                windows[index, field] = windows[index - 1, field]
            windows[taken, field] = hit[field]
        kept = taken + 1
        for index in range(taken + 1, end):
            if abs(windows[index, 1] - hit[1]) >= hit[3] or abs(windows[index, 2] - hit[2]) >= hit[4]:
                for field in range(_FIELDS):
                    windows[kept, field] = windows[index, field]
                kept += 1
        end = kept
    return min(end, first + most)
