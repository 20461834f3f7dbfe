"""Choosing the codes nearest to a probe, at any level of the index: coarse clusters, lists or tiles."""

import numpy as np
from numpy.typing import NDArray

from wsidask.search.bits import integer, popcount, prefetch, step
from wsidask.search.blocks import Codes, Numbers

PLACE, PLACE_DEPTH = range(2)
type Chosen = NDArray[np.float64]
"""A row for each chosen code: its place in its array, and the part of the effort that reaches it."""

_SCORES = 129
_RANGES_AHEAD, _CODES_AHEAD = 2, 384


@step
def nearest(codes: Codes, offsets: NDArray[np.uint32], ranges: Chosen, probe: Codes, wanted: int) -> Chosen:
    """The `wanted` codes with the lowest score in some ranges between offsets; the first of equals.

    score = the bits in which a code differs from the probe's, each counted once for each mask that has it.
    depth = the code's rank over `wanted`, or its range's depth if that is greater. Ties share a mean rank.
    """
    centre, first_mask, second_mask = probe[0], probe[1], probe[2]
    room = 4 * min(wanted, len(codes)) + 64
    kept, counts = np.empty(room, np.int64), np.zeros(_SCORES, np.int64)
    limit, below, count = _SCORES - 1, 0, integer(0)  # `below` counts the scores under the limit
    for number in range(len(ranges)):
        if number + _RANGES_AHEAD < len(ranges):
            ahead = integer(ranges[number + _RANGES_AHEAD, PLACE])
            for place in range(offsets[ahead], min(offsets[ahead + 1], offsets[ahead] + _CODES_AHEAD), 8):
                prefetch(codes, integer(place))
        own = integer(ranges[number, PLACE])
        for place in range(np.uint64(offsets[own]), np.uint64(offsets[own + 1])):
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
    chosen = np.empty((count, 2), np.float64)
    for index in range(count):
        chosen[index, PLACE] = kept[index] >> 8 & 0xFFFFFFFF
        chosen[index, PLACE_DEPTH] = max(ranks[kept[index] & 255], ranges[kept[index] >> 40, PLACE_DEPTH])
    return chosen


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
