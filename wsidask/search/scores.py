"""How near a query slides and blocks look, going by their summaries alone. Lower scores are nearer."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsidask.search.bits import LANES, integer, least, load_first, popcount, prefetch, step
from wsidask.search.blocks import Codes, Numbers

type Scores = NDArray[np.uint16]

SCORES = 1400  # above every slide's score; a block's is below twice this
_FINENESS = 3
_ENOUGH = 200
_STRETCH = 128


class Groups(NamedTuple):
    """A query as a few groups of similar codes."""

    summaries: Codes
    weights: NDArray[np.float64]
    firm_cost: int


@step
def _score(majority: np.uint64, firm: np.uint64, group: tuple[np.uint64, np.uint64], firm_cost: int) -> int:
    """A group's firm bit costs 0 if a summary firmly agrees, 2 or 4 if it wavers, 6 if it firmly differs."""
    differing = majority ^ group[0]
    charged = (firm ^ np.uint64(-integer(firm_cost < 0))) & np.uint64(-integer(firm_cost != 0))
    return integer(
        4 * popcount(differing & group[1]) + 2 * popcount((differing ^ ~firm) & group[1]) + popcount(charged)
    )


@step
def order_slides(lists: Codes, offsets: Numbers, slots: Numbers, groups: Groups) -> tuple[Numbers, int]:
    """The slides by the score of their best list for each group, and how many come first for having none."""
    halves, sums = np.empty(len(lists) + LANES, np.uint8), np.zeros(len(slots), np.int64)
    for number in range(len(groups.weights)):
        group = groups.summaries[number, 0], groups.summaries[number, 1]
        for start in range(0, len(lists), _STRETCH):
            for word in range(0, 2 * _STRETCH, 8):
                prefetch(lists, 2 * (start + 2 * _STRETCH) + word)
            for row in range(np.uint64(start), np.uint64(min(start + _STRETCH, len(lists)))):
                halves[row] = _score(lists[row, 0], lists[row, 1], group, groups.firm_cost) >> 1
        weight = integer(2 * _FINENESS * 256 * groups.weights[number]) + 1
        for index in range(len(slots)):
            slot, best = np.uint64(slots[index]), -1
            for first in range(offsets[slot], offsets[slot + np.uint64(1)], LANES):
                lowest = least(load_first(halves, first, min(offsets[slot + np.uint64(1)] - first, LANES)))
                best = lowest if best < 0 else min(best, lowest)
            sums[index] += (best + 1) * weight
    places, order = np.zeros(SCORES + 1, np.int64), np.empty(len(slots), np.int64)
    for index in range(len(slots)):
        places[(sums[index] >> 8) + 1] += 1
    bare = places[1]
    for score in range(SCORES):
        places[score + 1] += places[score]
    for index in range(len(slots)):
        order[places[sums[index] >> 8]] = slots[index]
        places[sums[index] >> 8] += 1
    return order, bare


@step
def score_blocks(
    summaries: Codes, offsets: Numbers, slots: Numbers, groups: Groups, first: int, top: int
) -> tuple[Scores, Scores]:
    """Each slide's score with its best block for each group, and each block's.

    A block's is its slide's plus what the group that minds least would lose by taking that block instead.
    After the `first` slides their number doubles, until the later half adds none to the `top` few.
    """
    blocks = longest = 0
    for index in range(len(slots)):
        length = offsets[slots[index] + 1] - offsets[slots[index]]
        blocks, longest = blocks + length, max(longest, length)
    of_slides, of_blocks = np.empty(len(slots), np.uint16), np.empty(blocks, np.uint16)
    scores, done, end = np.empty(longest, np.uint16), 0, first
    for index in range(len(slots)):
        if index == end:
            if cut_off(of_slides[end // 2 : end], integer(1)) >= cut_off(of_slides[:end], top):
                return of_slides[:end], of_blocks[:done]
            end *= 2
        own = summaries[offsets[slots[index]] : offsets[slots[index] + 1]]
        following = slots[min(index + 1, len(slots) - 1)]
        for word in range(
            2 * offsets[following], 2 * min(offsets[following + 1], offsets[following] + 128), 8
        ):
            prefetch(summaries, word)
        losses, score = of_blocks[done : done + len(own)], 0.0
        for number in range(len(groups.weights)):
            group = groups.summaries[number, 0], groups.summaries[number, 1]
            for block in range(len(own)):
                scores[block] = _score(own[block, 0], own[block, 1], group, groups.firm_cost)
            best = np.uint16(SCORES)
            for block in range(len(own)):
                best = min(best, scores[block])
            for block in range(len(own)):
                loss = np.uint16((scores[block] - best) * _FINENESS)
                losses[block] = min(losses[block], loss) if number else loss
            score += _FINENESS * groups.weights[number] * best
        of_slides[index] = whole = np.uint16(score)
        for block in range(len(own)):
            losses[block] += whole
        done += len(own)
    return of_slides, of_blocks


@step
def cut_off(scores: Scores, count: int) -> int:
    """The lowest score that `count` of the scores do not exceed; for a large count, by a sample."""
    stride, counts = max(count // _ENOUGH, 1), np.zeros(2 * SCORES, np.int32)
    for index in range(0, len(scores), stride):
        counts[scores[index]] += stride
    score = 0
    while score < len(counts) - 1 and counts[score] < count:
        count -= counts[score]
        score += 1
    return score
