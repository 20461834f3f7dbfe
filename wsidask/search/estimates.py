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
    popcount,
    prefetch,
    step,
    store,
    total,
)
from wsidask.search.blocks import Codes, Numbers
from wsidask.search.lists import PostingLists
from wsidask.search.shard import COLUMNS, Part

SLIDE, ESTIMATE, DEPTH = range(3)
type Estimates = NDArray[np.float64]
"""A row for each slide in which tiles were found. DEPTH is the part of the reading that first showed one."""

UNSEEN_BITS = 24
"""Stands in for a query code's distance when no tile found is nearer."""
BINS = 64  # a side of the table of bins. A slide with more wraps around it, which can only lower an estimate
_SCORES = 129
_LISTS_AHEAD = 2


class Reading(NamedTuple):
    """What to read for one query."""

    probes: Codes
    table: NDArray[np.uint8]  # the Hamming table of a fair sample of the query's codes
    used: NDArray[np.uint8]  # 255 in the lanes that the sample fills
    bin_cells: tuple[int, int]
    window_bins: tuple[int, int]
    tiles_per_list: float  # how many tiles to keep, for each list that is read


def quotas(lists: PostingLists, effort: float, tiles_per_list: float) -> tuple[int, int, int]:
    """How many coarse clusters, lists and tiles each probe takes. Finer lists need a smaller share read."""
    count = effort * math.sqrt(len(lists.list_centroids))
    return math.ceil(2 * math.sqrt(count)), math.ceil(count), math.ceil(count * tiles_per_list)


def estimate(part: Part, reading: Reading, effort: float) -> Estimates:
    """The estimates for one shard. Where it has no lists, all slides get one that no hit can beat."""
    shard = part.shard
    if shard.lists is None:
        slides = part.slides[part.slides >= 0]
        return np.stack([slides, np.full(len(slides), -np.inf), np.zeros(len(slides))], axis=1)
    wanted = quotas(shard.lists, effort, reading.tiles_per_list)
    estimates, read = _estimate(shard.lists, reading, wanted, shard.first_cells, shard.slides, part.slides)
    shard.check_lists(read)
    return estimates


@kernel
def _estimate(
    lists: PostingLists,
    reading: Reading,
    wanted: tuple[int, int, int],
    first_cells: Numbers,
    slides: Numbers,
    numbers: NDArray[np.int32],
) -> tuple[Estimates, Numbers]:
    """The estimates, and the lists that were read. It is one call, as handing over the GIL costs more."""
    most_lists, most_tiles = min(wanted[1], len(lists.list_centroids)), min(wanted[2], len(lists.posting_codes))
    probes, count, lists_read = len(reading.probes), 0, 0
    read, postings = np.empty(probes * most_lists, np.int64), np.empty(probes * most_tiles, np.int64)
    depths = np.empty(len(postings), np.float64)
    everything = np.zeros(2, np.uint32)
    everything[1] = len(lists.coarse_centroids)
    for number in range(probes):
        probe, chosen, depth = reading.probes[number], np.zeros(1, np.int64), np.zeros(1, np.float64)
        chosen, depth = _nearest(lists.coarse_centroids, _ranges(everything, chosen), depth, probe, wanted[0])
        for index in range(len(depth)):
            depth[index] *= depth[index]  # this quota grows with the square root of the effort
        ranges = _ranges(lists.coarse_offsets, chosen)
        chosen, depth = _nearest(lists.list_centroids, ranges, depth, probe, wanted[1])
        for index in range(len(chosen)):
            read[lists_read + index] = chosen[index]
        lists_read += len(chosen)
        chosen, depth = _nearest(lists.posting_codes, _ranges(lists.list_offsets, chosen), depth, probe, wanted[2])
        for index in range(len(chosen)):
            prefetch(lists.posting_cells, chosen[index])
            postings[count + index], depths[count + index] = chosen[index], depth[index]
        count += len(chosen)
    estimates = _best_windows(lists, reading, postings[:count], depths, first_cells, slides, numbers)
    return estimates, read[:lists_read]


@step
def _ranges(offsets: NDArray[np.uint32], chosen: Numbers) -> Numbers:
    ranges = np.empty((len(chosen), 2), np.int64)
    for index in range(len(chosen)):
        ranges[index, 0], ranges[index, 1] = offsets[chosen[index]], offsets[chosen[index] + 1]
    return ranges


@step
def _nearest(
    codes: Codes, ranges: Numbers, range_depths: NDArray[np.float64], probe: Codes, wanted: int
) -> tuple[Numbers, NDArray[np.float64]]:
    """The places of the `wanted` codes in these ranges with the lowest score; the first of equals.

    score = the bits in which a code differs from the probe's, counted once for each mask that holds them.
    A code's depth is its rank over `wanted`, or its range's depth if that is greater. Ties share a rank.
    """
    centre, first_mask, second_mask = probe[0], probe[1], probe[2]
    room = 4 * min(wanted, len(codes)) + 64
    kept, counts = np.empty(room, np.int64), np.zeros(_SCORES, np.int64)
    limit, below, count = _SCORES - 1, 0, 0  # `below` counts the scores under the limit
    for number in range(len(ranges)):
        if number + _LISTS_AHEAD < len(ranges):
            ahead = ranges[number + _LISTS_AHEAD]
            for place in range(ahead[0], min(ahead[1], ahead[0] + 384), 8):
                prefetch(codes, place)
        for place in range(np.uint64(ranges[number, 0]), np.uint64(ranges[number, 1])):
            differing = codes[place] ^ centre
            score = popcount(differing & first_mask) + popcount(differing & second_mask)
            if score > limit:
                continue
            counts[score] += 1
            below += score < limit
            if score < limit or below + counts[limit] <= wanted:
                if count == room:
                    count = _drop_beyond(kept, count, limit, wanted - below)
                kept[count] = number << 40 | integer(place) << 8 | score
                count += 1
            while below >= wanted:
                limit -= 1
                below -= counts[limit]
    count = _drop_beyond(kept, count, limit, wanted - below)
    ranks, before = np.empty(limit + 1, np.float64), 0
    for score in range(limit + 1):
        ranks[score] = (before + counts[score] / 2) / wanted
        before += counts[score]
    depths = np.empty(count, np.float64)
    for index in range(count):
        depths[index] = max(ranks[kept[index] & 255], range_depths[kept[index] >> 40])
        kept[index] = kept[index] >> 8 & 0xFFFFFFFF
    return kept[:count], depths


@step
def _drop_beyond(kept: Numbers, count: int, limit: int, ties: int) -> int:
    """Keep the entries whose score is under the limit, and the first `ties` at it."""
    left = 0
    for index in range(count):
        score = kept[index] & 255
        ties -= score == limit
        kept[left] = kept[index]
        left += (score < limit) | ((score == limit) & (ties >= 0))
    return left


@step
def _best_windows(
    lists: PostingLists,
    reading: Reading,
    postings: Numbers,
    depths: NDArray[np.float64],
    first_cells: Numbers,
    slides: Numbers,
    numbers: NDArray[np.int32],
) -> Estimates:
    """A slide's estimate: the least `near` distance of a window of bins, over the tiles found in it alone."""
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
            row, column = cells[index] // columns, cells[index] % columns
            row, column = row // reading.bin_cells[0], column // reading.bin_cells[1]
            for top in range(row, row + reading.window_bins[0]):
                for left in range(column, column + reading.window_bins[1]):
                    window, nearest, own = top % BINS * BINS + left % BINS, distances, depths[index]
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
