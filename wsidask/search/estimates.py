"""Reading a shard's posting lists, to estimate the best distance that each slide has to offer."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsidask.search.bits import (
    LANES,
    hamming,
    integer,
    kernel,
    load,
    minimum,
    prefetch,
    step,
    store,
    total,
)
from wsidask.search.blocks import Codes, Numbers
from wsidask.search.lists import PostingLists
from wsidask.search.selection import PLACE, PLACE_DEPTH, Chosen, nearest
from wsidask.search.shard import COLUMNS, Part

SLIDE, ESTIMATE, DEPTH = range(3)
type Estimates = NDArray[np.float64]
"""A row for each slide in which tiles were found. DEPTH is the part of the reading that first showed one."""

UNSEEN_BITS = 24
"""Stands in for a query code's distance when no tile found is nearer."""
BINS = 64  # a side of the table of bins. A slide with more wraps around it, which can only lower an estimate
_OUTLIER_EFFORT = 2


class Reading(NamedTuple):
    """What to read for one query."""

    probes: Codes
    table: NDArray[np.uint8]  # the Hamming table of a fair sample of the query's codes
    used: NDArray[np.uint8]  # 255 in the lanes that the sample fills
    bin_cells: tuple[int, int]
    window_bins: tuple[int, int]
    tiles_per_list: float  # how many tiles to keep, for each list that is read
    rough: bool


def estimate(part: Part, reading: Reading, effort: float) -> Estimates:
    """The estimates for one shard. Where its lists cannot give any, all slides get one that no hit can beat.

    That is so if it has none, or if a probe is crowded: more copies of one code are near it than can be kept.
    """
    shard = part.shard
    if shard.lists is not None:
        estimates, read, crowded = _estimate(
            shard.lists, reading, effort, shard.first_cells, shard.slides, part.slides
        )
        shard.check_lists(read)
        if reading.rough or not crowded:
            return estimates
    slides = part.slides[part.slides >= 0]
    return np.stack([slides, np.full(len(slides), -np.inf), np.zeros(len(slides))], axis=1)


@kernel
def _estimate(
    lists: PostingLists,
    reading: Reading,
    effort: float,
    first_cells: Numbers,
    slides: Numbers,
    numbers: NDArray[np.int32],
) -> tuple[Estimates, Numbers, bool]:
    """Also the lists read, and whether a probe is crowded. One call, as handing over the GIL is slow."""
    read, found, crowded = np.empty((0, 2), np.float64), np.empty((0, 2), np.float64), False
    wanted = math.ceil(effort * math.sqrt(len(lists.list_centroids)) * reading.tiles_per_list)
    for probe in range(len(reading.probes)):
        chosen = nearest_lists(lists, reading.probes[probe], effort)
        tiles = nearest(lists.posting_codes, lists.list_offsets, chosen, reading.probes[probe], wanted)
        read, found = _joined(read, chosen), _joined(found, tiles)
        crowded |= _is_crowded(lists.posting_codes, tiles)
    estimates = _best_windows(lists, reading, found, first_cells, slides, numbers)
    return estimates, read[:, PLACE].astype(np.int64), crowded


@step
def nearest_lists(lists: PostingLists, probe: Codes, effort: float) -> Chosen:
    """In each tier, the effort times the square root of its lists: finer lists need a smaller share read.

    They are sought in twice the square root of that many coarse clusters.
    """
    chosen, tier = np.empty((0, 2), np.float64), np.zeros((1, 2), np.float64)
    for number in range(len(lists.tier_offsets) - 1):
        first, end = lists.tier_offsets[number], lists.tier_offsets[number + 1]
        count = effort * math.sqrt(lists.coarse_offsets[end] - lists.coarse_offsets[first])
        count *= _OUTLIER_EFFORT if number else 1
        tier[0, PLACE] = number
        coarse = nearest(
            lists.coarse_centroids, lists.tier_offsets, tier, probe, math.ceil(2 * math.sqrt(count))
        )
        for index in range(len(coarse)):
            coarse[index, PLACE_DEPTH] *= coarse[index, PLACE_DEPTH]  # as their number grows with a root
        chosen = _joined(
            chosen, nearest(lists.list_centroids, lists.coarse_offsets, coarse, probe, math.ceil(count))
        )
    return chosen


@step
def _is_crowded(codes: Codes, tiles: Chosen) -> bool:
    """Whether a quarter of the tiles repeat a code, in a tie that may have been cut: one over half deep."""
    repeats = 0
    for tile in range(1, len(tiles)):
        if tiles[tile, PLACE_DEPTH] > 0.5:
            repeats += codes[integer(tiles[tile, PLACE])] == codes[integer(tiles[tile - 1, PLACE])]
    return 4 * repeats > len(tiles)


@step
def _joined(first: Chosen, second: Chosen) -> Chosen:
    both = np.empty((len(first) + len(second), 2), np.float64)
    for index in range(len(both)):
        for column in range(2):
            both[index, column] = (
                first[index, column] if index < len(first) else second[index - len(first), column]
            )
    return both


@step
def _best_windows(
    lists: PostingLists,
    reading: Reading,
    chosen: Chosen,
    first_cells: Numbers,
    slides: Numbers,
    numbers: NDArray[np.int32],
) -> Estimates:
    """A slide's estimate: the least `near` distance of a window of bins, over the tiles found in it alone."""
    postings, depths = np.empty(len(chosen), np.int64), chosen[:, PLACE_DEPTH]
    for index in range(len(postings)):
        postings[index] = chosen[index, PLACE]
        prefetch(lists.posting_cells, postings[index])
    last, before = np.full(len(numbers), -1, np.int32), np.empty(len(postings), np.int64)
    slots, cells, found = np.empty(len(postings), np.int64), np.empty(len(postings), np.int64), 0
    for index in range(len(postings)):  # chain together the tiles of each slide
        cell, slot, span = integer(lists.posting_cells[postings[index]]), 0, len(numbers)
        while span > 1:
            slot += (span >> 1) * (first_cells[np.uint64(slot + (span >> 1))] <= cell)
            span -= span >> 1
        if numbers[slot] >= 0:
            slots[found] = slot
            found += last[slot] < 0
            cells[index], before[index], last[slot] = cell - first_cells[slot], last[slot], index
    unseen = np.empty(LANES, np.uint8)
    for lane in range(LANES):
        unseen[lane] = min(reading.used[lane], UNSEEN_BITS)
    estimates, codes = np.empty((found, 3), np.float64), total(load(reading.used, 0)) // 255
    owners, shallowest = np.zeros(BINS * BINS, np.int32), np.empty(BINS * BINS, np.float32)
    vectors = np.empty(BINS * BINS * LANES, np.uint8)
    for number in range(found):
        slot, lowest, depth = slots[number], 1 << 30, 0.0
        index, columns = integer(last[slot]), max(slides[COLUMNS, slot], 1)
        while index >= 0:
            distances = minimum(hamming(reading.table, lists.posting_codes[postings[index]]), load(unseen, 0))
            row = integer(np.uint64(cells[index]) // np.uint64(columns))
            column = integer(np.uint32(cells[index] - row * columns) // np.uint32(reading.bin_cells[1]))
            row = integer(np.uint32(row) // np.uint32(reading.bin_cells[0]))
            for top in range(row, row + reading.window_bins[0]):
                for left in range(column, column + reading.window_bins[1]):
                    window, nearest, own = (
                        (top & BINS - 1) * BINS + (left & BINS - 1),
                        distances,
                        depths[index],
                    )
                    if owners[window] == number + 1:
                        nearest, own = minimum(nearest, load(vectors, window)), min(own, shallowest[window])
                    store(vectors, window, nearest)
                    owners[window], shallowest[window], bits = number + 1, own, total(nearest)
                    if bits < lowest or (bits == lowest and own < depth):
                        lowest, depth = bits, own
            index = before[index]
        estimates[number, SLIDE], estimates[number, ESTIMATE] = numbers[slot], lowest / codes
        estimates[number, DEPTH] = depth
    return estimates
