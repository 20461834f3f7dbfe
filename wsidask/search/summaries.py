"""Summaries of groups of codes. A summary is two words: each bit's majority, and whether that bit is firm."""

import numpy as np

from wsidask.search.bits import integer, kernel, popcount, step
from wsidask.search.blocks import MASK, Blocks, Codes, Numbers

_LIST_TILES = 512
_MAX_LISTS = 256
_FEWEST_TILES = 32
_FEWEST_PER_BLOCK = 2.5
_FIRM_SHARE = 0.8


def summarise_slide(codes: Codes, blocks: Blocks) -> tuple[Codes, Codes]:
    """The summaries of a slide's blocks and of its lists (groups of similar blocks).

    A tiny or scattered slide has no summaries: they would take more room than its codes.
    """
    if len(codes) < max(_FEWEST_TILES, _FEWEST_PER_BLOCK * len(blocks)):
        return np.empty((0, 2), np.uint64), np.empty((0, 2), np.uint64)
    sizes = np.bitwise_count(blocks[:, MASK]).astype(np.int64)
    summaries = summarise(codes, np.arange(len(blocks)).repeat(sizes), len(blocks))
    majorities = summaries[:, 0].copy()
    labels, groups = cluster(majorities, min(2 + len(codes) // _LIST_TILES, _MAX_LISTS), 0)
    lists = summarise(codes, labels.repeat(sizes), groups)
    return summaries, lists


@kernel
def summarise(codes: Codes, labels: Numbers, groups: int) -> Codes:
    """The summary of each group of codes."""
    ones, sizes = np.zeros((groups, 32), np.int64), np.zeros(groups, np.int64)
    for index in range(len(codes)):
        code, label = integer(codes[index]), np.uint64(labels[index])
        sizes[label] += 1
        for bit in range(32):  # each word counts two bits, 32 apart
            ones[label, bit] += (code >> bit) & 0x100000001
    summaries = np.empty((groups, 2), np.uint64)
    for group in range(groups):
        size = sizes[group]
        odd = integer(size * (1 - _FIRM_SHARE))
        majority = firm = 0
        for bit in range(64):
            count = (ones[group, bit & 31] >> (bit & 32)) & 0xFFFFFFFF
            majority |= integer(2 * count > size) << bit
            firm |= integer(min(count, size - count) <= odd) << bit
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
    groups = integer(1)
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
