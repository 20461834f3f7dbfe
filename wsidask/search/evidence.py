"""How near a query slides look, going by the tiles of their most promising blocks."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsidask.search.bits import (
    LANES,
    hamming,
    highest,
    integer,
    load,
    minimum,
    popcount,
    prefetch,
    step,
    store,
    total,
)
from wsidask.search.blocks import ACROSS, DOWN, MASK, SIDE, Blocks, Codes, Numbers
from wsidask.search.bounds import reach
from wsidask.search.query import Query
from wsidask.search.scores import Scores
from wsidask.search.shard import BLOCKS, CODES, COLUMNS, ROWS

_LONGEST_REACH = 9
_BLOCKS_AHEAD = 12


class Sample(NamedTuple):
    """The first chunk of a query's codes, which stands for all of them."""

    first: np.uint64
    table: NDArray[np.uint8]
    used: NDArray[np.uint8]
    rows: int
    columns: int


def sample_of(query: Query) -> Sample:
    return Sample(query.codes[0], query.tables[0], query.used[0], query.rows, query.columns)


@step
def choose_blocks(
    slides: Numbers,
    blocks: Blocks,
    slots: Numbers,
    of_slides: Scores,
    of_blocks: Scores,
    cut: int,
    whole: int,
) -> tuple[Numbers, Numbers, Numbers]:
    """The blocks that score within the cut, and every block of the first `whole` slides.

    Returns rows of their first tile, end tile, row and column; the slides that have any; and their offsets.
    """
    room = 0
    for index in range(whole):
        room += slides[BLOCKS, slots[index] + 1] - slides[BLOCKS, slots[index]]
    others = of_blocks[room:]
    for block in range(len(others)):
        room += others[block] <= cut
    chosen, count = np.empty((4, room), np.int64), np.uint64(0)
    kept, offsets, done, slide = np.empty(len(slots), np.int64), np.zeros(len(slots) + 1, np.int64), 0, 0
    for index in range(len(slots)):
        first, end = slides[BLOCKS, slots[index]], slides[BLOCKS, slots[index] + 1]
        scores = of_blocks[done : done + end - first]
        done += end - first
        if index + 1 < len(slots) and of_slides[index + 1] <= cut:
            following = slots[index + 1]
            for word in range(3 * slides[BLOCKS, following], 3 * slides[BLOCKS, following + 1], 32):
                prefetch(blocks, word)
        if index >= whole and of_slides[index] > cut:
            continue
        slot, own, own_cut = slots[index], blocks[first:end], cut if index >= whole else 2**16
        tile, last = slides[CODES, slot], slides[CODES, slot + 1]
        bottom, right = slides[ROWS, slot] // SIDE, slides[COLUMNS, slot] // SIDE
        for block in range(len(own)):
            size = popcount(np.uint64(own[block, MASK]))
            if scores[block] <= own_cut:
                chosen[0, count], chosen[1, count] = min(tile, last), min(tile + size, last)
                chosen[2, count], chosen[3, count] = (
                    min(own[block, DOWN], bottom),
                    min(own[block, ACROSS], right),
                )
                count += np.uint64(1)
            tile += size
        kept[slide], offsets[slide + 1] = slot, count
        slide += 1
    return chosen, kept[:slide], offsets[: slide + 1]


@step
def weigh_evidence(sample: Sample, codes: Codes, chosen: Numbers, offsets: Numbers) -> NDArray[np.float64]:
    """An estimate of each slide's least nearest distance.

    The chosen blocks around each chosen block stand in for a window, twice: in a square that can hold any
    window, which is too hopeful, and in a square one block smaller, which is not hopeful enough.
    """
    height, width = min(reach(sample.rows), _LONGEST_REACH), min(reach(sample.columns), _LONGEST_REACH)
    down, across = (height - 1) // 2, (width - 1) // 2
    used = load(sample.used, 0)
    tiles = total(used) // 255
    rows = columns = most = 0
    for place in range(offsets[-1]):
        rows, columns = max(rows, chosen[2, place] + height), max(columns, chosen[3, place] + width)
    for slide in range(len(offsets) - 1):
        most = max(most, offsets[slide + 1] - offsets[slide])
    # The grid holds each block's vector's number. Vector 0 stands for the blocks that are not chosen.
    grid, vectors = np.zeros((rows, columns), np.uint32), np.empty((most + 1) * LANES, np.uint8)
    store(vectors, 0, highest())
    evidence = np.empty(len(offsets) - 1, np.float64)
    for slide in range(len(evidence)):
        first, count, best = offsets[slide], offsets[slide + 1] - offsets[slide], 1 << 60
        for place in range(first, first + count):
            ahead = min(place + _BLOCKS_AHEAD, offsets[-1] - 1)
            prefetch(codes, chosen[0, ahead])
            prefetch(codes, chosen[0, ahead] + 8)
            prefetch(codes, chosen[1, ahead] - 1)
            tile, end, closest = np.uint64(chosen[0, place]), np.uint64(chosen[1, place]), highest()
            while tiles == 1 and tile < end:
                best = min(best, 2 * popcount(codes[tile] ^ sample.first))
                tile += np.uint64(1)
            while tile < end:
                closest = minimum(closest, hamming(sample.table, codes[tile]))
                tile += np.uint64(1)
            store(vectors, place - first + 1, closest)
            grid[chosen[2, place] + down, chosen[3, place] + across] = place - first + 1
        for place in range(0 if tiles == 1 else count):
            top, left = np.uint64(chosen[2, first + place]), np.uint64(chosen[3, first + place])
            inner = outer = load(vectors, place + 1)
            for row in range(np.uint64(height)):
                for column in range(np.uint64(width)):
                    closest = load(vectors, integer(grid[top + row, left + column]))
                    outer = minimum(outer, closest)
                    if row < max(height - 1, 1) and column < max(width - 1, 1):
                        inner = minimum(inner, closest)
            best = min(best, total(minimum(inner, used)) + total(minimum(outer, used)))
        for place in range(first, first + count):
            grid[chosen[2, place] + down, chosen[3, place] + across] = 0
        evidence[slide] = best / (2 * tiles)
    return evidence
