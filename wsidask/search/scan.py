"""Exact ranking of the eligible slides of some shards: every window, or those that C1 or C2 proposes."""

from collections.abc import Sequence

import numpy as np

from wsidask.search.blocks import Numbers
from wsidask.search.query import KernelQuery
from wsidask.search.ranking import rank_slides
from wsidask.search.shard import Part
from wsidask.search.threads import map_on_threads
from wsidask.search.top import Limit, Row, Top

_SMALLEST_BATCH_TILES = 2**16
_LARGEST_BATCH_TILES = 2**22
_THREADED_TILES = 2**18  # below this, a second thread costs more than it saves


def scan(
    query: KernelQuery, k: int, limit: Limit, parts: Sequence[Part], threads: int
) -> tuple[list[Row], int]:
    """The best k hits within the limit, and the number of windows proposed."""
    top, chosen = Top(k, limit), [(part, *part.eligible((len(query.codes) + 1) // 2)) for part in parts]
    all_tiles = sum(tiles for *_, tiles in chosen)
    size = min(max(all_tiles // (4 * threads), _SMALLEST_BATCH_TILES), _LARGEST_BATCH_TILES)
    batches: list[tuple[Part, Numbers]] = []
    for part, slots, tiles in chosen:
        if query.scheme and tiles:
            slots = np.intersect1d(slots, part.shard.holding(query.codes), assume_unique=True)
        if len(slots):
            split = _split(part, slots, size, not batches) if tiles > _SMALLEST_BATCH_TILES else [slots]
            batches += [(part, batch) for batch in split]

    def rank(batch: tuple[Part, Numbers]) -> None:
        (shard, numbers), slots = batch
        arrays = shard.slides, shard.of_slides("codes", slots), shard.of_slides("blocks", slots)
        windows, proposals = rank_slides(query, *arrays, slots, numbers, *top.limit)
        top.add(map(tuple, windows.tolist()), proposals)

    map_on_threads(rank, batches, threads if all_tiles * len(query.codes) > _THREADED_TILES else 1)
    return top.rows, top.proposals


def _split(part: Part, slots: Numbers, size: int, first: bool) -> list[Numbers]:
    """Even batches. The very first ones are small and double, so that the limit soon tightens."""
    tiles = part.shard.tiles[slots].cumsum()
    numbers = tiles // size
    if first:
        numbers += np.log2(np.clip(tiles, _SMALLEST_BATCH_TILES // 8, size)).astype(int)
    return np.split(slots, np.flatnonzero(np.diff(numbers)) + 1)
