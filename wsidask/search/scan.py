"""The exact routes: every window, or those that C1 or C2 proposes."""

from collections.abc import Sequence

import numpy as np

from wsidask.search.blocks import Numbers
from wsidask.search.proposals import Probes
from wsidask.search.query import prepare
from wsidask.search.ranking import Windows, rank_slides
from wsidask.search.request import Request
from wsidask.search.shard import ROWS, Part
from wsidask.search.team import Team
from wsidask.search.top import Top, hits_of

_SMALLEST_BATCH_TILES = 2**16
_LARGEST_BATCH_TILES = 2**22


class Scan:
    def __init__(self, request: Request, top: Top, team: Team) -> None:
        self.request, self.top, self.team = request, top, team
        self.query = prepare(request)
        self.fewest_tiles = (len(self.query.codes) + 1) // 2

    def search(self, parts: Sequence[Part]) -> None:
        probes = Probes(np.unique(self.query.codes), 2**32, 0) if self.query.scheme else None
        batches: list[tuple[Part, Numbers]] = []
        for part in parts:
            slots = part.eligible(self.fewest_tiles)[0]
            if probes:
                slots = slots[probes.matches(part.shard)[slots] > 0]
            else:
                self.count_windows(part.shard.slides[ROWS:].take(slots, axis=1))
            batches += [(part, batch) for batch in self.batches(part, slots, settled=bool(batches))]
        self.team.each(lambda batch: self.top.add(hits_of(self.rank(*batch, self.top.limit))), batches)

    def batches(self, part: Part, slots: Numbers, settled: bool) -> list[Numbers]:
        """Even batches; unless the limit is settled, the first ones are small so that it soon tightens."""
        size = self.request.archive_tiles // (4 * self.team.threads)
        size = min(max(size, _SMALLEST_BATCH_TILES), _LARGEST_BATCH_TILES)
        tiles = part.shard.tiles[slots].cumsum()
        numbers = tiles // size
        if not settled:
            numbers += np.log2(np.clip(tiles, _SMALLEST_BATCH_TILES // 8, size)).astype(int)
        return np.split(slots, np.flatnonzero(np.diff(numbers)) + 1) if len(slots) else []

    def rank(self, part: Part, slots: Numbers, limit: tuple[float, int]) -> Windows:
        shard, numbers = part.shard, part.slides[slots].astype(np.int64)
        arrays = shard.slides, shard.of_slides("codes", slots), shard.of_slides("blocks", slots)
        windows, proposals = rank_slides(self.query, *arrays, slots, numbers, *limit)
        self.top.count(proposals)
        return windows

    def count_windows(self, shapes: Numbers) -> None:
        down, across = np.maximum(shapes - [[self.query.rows - 1], [self.query.columns - 1]], 1)
        self.top.count(int(down @ across))
