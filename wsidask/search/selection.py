"""Choosing the codes nearest to a probe, at any level of the index: coarse clusters, lists or tiles."""

import numpy as np
from numpy.typing import NDArray

from wsidask.search.bits import LANES, integer, lanes_within, load, lowest_bit, popcount, prefetch, step
from wsidask.search.blocks import Codes, Numbers

PLACE, PLACE_DEPTH = range(2)
type Chosen = NDArray[np.float64]
"""A row for each chosen code: its place in its array, and the part of the effort that reaches it."""

_HIGHEST_SCORE = 128
_RANGES_AHEAD, _LINES_PER_VECTOR = 3, 5


@step
def nearest(codes: Codes, offsets: NDArray[np.uint32], ranges: Chosen, probe: Codes, wanted: int) -> Chosen:
    """The `wanted` codes with the lowest score in some ranges between offsets; the first of equals.

    depth = the code's rank over `wanted`, or its range's depth if that is greater. Ties share a mean rank.
    """
    starts, ends = np.empty(len(ranges), np.int64), np.zeros(len(ranges) + 1, np.int64)
    for number in range(len(ranges)):  # where each range starts in `codes`, and ends in `scores`
        own = integer(ranges[number, PLACE])
        starts[number] = offsets[own]
        ends[number + 1] = ends[number] + integer(offsets[own + 1]) - starts[number]
    scores, limit, too_low = _scores(codes, starts, ends, probe), _HIGHEST_SCORE, -1
    within, below = ends[-1], 0  # how many scores are at most the limit, and at most `too_low`
    while limit - too_low > 1:
        middle, count = (limit + too_low) // 2, 0
        for vector in range(len(scores) // LANES):
            count += popcount(lanes_within(load(scores, vector), middle))
        limit, within, too_low, below = (
            (middle, count, too_low, below) if count >= wanted else (limit, within, middle, count)
        )
    chosen, counts = np.empty((min(wanted, within), 2), np.float64), np.zeros(limit + 1, np.int64)
    own_scores, ties, count, number = np.empty(len(chosen), np.uint8), wanted - below, 0, 0
    for vector in range(len(scores) // LANES):
        lanes = lanes_within(load(scores, vector), limit)
        while lanes:
            index, lanes = vector * LANES + lowest_bit(lanes), lanes & (lanes - np.uint64(1))
            counts[scores[index]] += 1
            if scores[index] < limit or counts[limit] <= ties:
                while index >= ends[number + 1]:
                    number += 1
                chosen[count, PLACE] = starts[number] + index - ends[number]
                chosen[count, PLACE_DEPTH], own_scores[count] = ranges[number, PLACE_DEPTH], scores[index]
                count += 1
    ranks, before = np.empty(limit + 1, np.float64), 0
    for score in range(limit + 1):
        ranks[score] = (before + counts[score] / 2) / wanted
        before += counts[score]
    for index in range(count):
        chosen[index, PLACE_DEPTH] = max(chosen[index, PLACE_DEPTH], ranks[own_scores[index]])
    return chosen


@step
def _scores(codes: Codes, starts: Numbers, ends: Numbers, probe: Codes) -> NDArray[np.uint8]:
    """The scores of the ranges' codes, one after another, then 255 to the end of a vector.

    score = the bits in which a code differs from the probe's, each counted once for each mask that has it.
    """
    scores = np.empty((ends[-1] // LANES + 2) * LANES, np.uint8)
    centre, first_mask, second_mask = probe[0], probe[1], probe[2]
    ahead, ahead_end, coming = 0, 0, 0  # prefetching runs some way ahead, at the pace of the scoring
    for number in range(len(starts)):
        shift = starts[number] - ends[number]
        for first in range(ends[number], ends[number + 1], LANES):
            for _ in range(_LINES_PER_VECTOR if coming < number + _RANGES_AHEAD + 2 else 0):
                if ahead >= ahead_end and coming < len(starts):
                    ahead, ahead_end = starts[coming], starts[coming] + ends[coming + 1] - ends[coming]
                    coming += 1
                prefetch(codes, ahead)
                ahead += 8
            place, index = np.uint64(first + shift), np.uint64(first)
            if first + shift + LANES <= len(codes):  # a fixed count is quicker, and the excess is overwritten
                for lane in range(np.uint64(LANES)):
                    differing = codes[place + lane] ^ centre
                    scores[index + lane] = popcount(differing & first_mask) + popcount(
                        differing & second_mask
                    )
            else:
                for lane in range(np.uint64(len(codes)) - place):
                    differing = codes[place + lane] ^ centre
                    scores[index + lane] = popcount(differing & first_mask) + popcount(
                        differing & second_mask
                    )
    scores[ends[-1] :] = 255
    return scores
