"""Summaries of groups of codes. A summary is two words: each bit's majority, and whether that bit is firm."""

import numpy as np
from numpy.typing import NDArray

from wsidask.search.bits import kernel, popcount, step

BLOCK_TILES = 16
BAND_ROWS = 4
_LIST_TILES = 512
_MAX_LISTS = 256
_FEWEST_TILES = 2 * BLOCK_TILES
_FIRM_SHARE = 0.8

Codes = NDArray[np.uint64]
Numbers = NDArray[np.int64]


def summarise_slide(codes: Codes, runs: NDArray[np.uint16]) -> tuple[Codes, Codes]:
    """The summaries of a slide's blocks (neighbouring tiles) and lists (similar blocks). None if it is tiny."""
    if len(codes) < _FEWEST_TILES:
        return np.empty((0, 2), np.uint64), np.empty((0, 2), np.uint64)
    block_of_tile = _cut_blocks(runs, len(codes))
    blocks = summarise(codes, block_of_tile, len(codes) // BLOCK_TILES)
    list_of_block, lists = cluster(blocks[:, 0].copy(), min(2 + len(codes) // _LIST_TILES, _MAX_LISTS), 0)
    return blocks, summarise(codes, list_of_block[block_of_tile], lists)


@kernel
def _cut_blocks(runs: NDArray[np.uint16], tiles: int) -> Numbers:
    """Number the tiles column by column along each band of rows, and cut that order into blocks."""
    blocks = np.empty(tiles, np.int64)
    first = tile = 0
    while first < len(runs):
        end, width = first, 0
        while end < len(runs) and runs[end, 0] // BAND_ROWS == runs[first, 0] // BAND_ROWS:
            width = max(width, np.int64(runs[end, 2]))
            end += 1
        places = np.zeros(width + 1, np.int64)
        places[0] = tile
        for run in range(first, end):
            for column in range(np.int64(runs[run, 1]), np.int64(runs[run, 2])):
                places[column + 1] += 1
        for column in range(width):
            places[column + 1] += places[column]
        for run in range(first, end):
            for column in range(np.int64(runs[run, 1]), np.int64(runs[run, 2])):
                blocks[tile] = min(places[column] // BLOCK_TILES, tiles // BLOCK_TILES - 1)
                places[column] += 1
                tile += 1
        first = end
    return blocks


@kernel
def summarise(codes: Codes, labels: Numbers, groups: int) -> Codes:
    """The summary of each group of codes."""
    ones, sizes = np.zeros((groups, 32), np.int64), np.zeros(groups, np.int64)
    for index in range(len(codes)):
        code, label = np.int64(codes[index]), np.uint64(labels[index])
        sizes[label] += 1
        for bit in range(32):  # each word counts two bits, 32 apart
            ones[label, bit] += (code >> bit) & 0x100000001
    summaries = np.empty((groups, 2), np.uint64)
    for group in range(groups):
        size = sizes[group]
        odd = np.int64(size * (1 - _FIRM_SHARE))
        majority = firm = 0
        for bit in range(64):
            count = (ones[group, bit & 31] >> (bit & 32)) & 0xFFFFFFFF
            majority |= np.int64(2 * count > size) << bit
            firm |= np.int64(min(count, size - count) <= odd) << bit
        summaries[group, 0], summaries[group, 1] = majority, firm
    return summaries


@step
def _draw_nearer(codes: Codes, centre: np.uint64, label: int, labels: Numbers, gaps: Numbers) -> None:
    for index in range(len(codes)):
        gap = popcount(codes[index] ^ centre)
        labels[index] = label if gap < gaps[index] else labels[index]
        gaps[index] = min(gap, gaps[index])


@kernel
def cluster(codes: Codes, most: int, radius: int) -> tuple[Numbers, int]:
    """Label codes with at most `most` groups, adding groups while a code lies beyond `radius` of them all."""
    labels, gaps = np.zeros(len(codes), np.int64), np.zeros(len(codes), np.int64)
    groups = np.int64(1)
    for turn in range(3):
        centres = summarise(codes, labels, groups)
        gaps[:] = 65
        for group in range(groups):
            _draw_nearer(codes, centres[group, 0], group, labels, gaps)
        while turn == 0 and groups < most:
            farthest = 0
            for index in range(len(codes)):
                farthest = index if gaps[index] > gaps[farthest] else farthest
            if gaps[farthest] <= radius:
                break
            _draw_nearer(codes, codes[farthest], groups, labels, gaps)
            groups += 1
        renamed, groups = np.zeros(groups, np.int64), 0
        for index in range(len(codes)):
            if renamed[labels[index]] == 0:
                groups += 1
                renamed[labels[index]] = groups
            labels[index] = renamed[labels[index]] - 1
    return labels, groups
