"""The exact routes: every window, or those that C1 or C2 proposes."""

from collections.abc import Sequence

import numpy as np

from wsidask.search.bits import brief
from wsidask.search.blocks import Numbers
from wsidask.search.query import prepare
from wsidask.search.ranking import Windows, rank_slides
from wsidask.search.request import Request
from wsidask.search.shard import CODES, COLUMNS, ROWS, Part, Shard
from wsidask.search.table import count_matches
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
        batches: list[tuple[Part, Numbers]] = []
        for part in parts:
            slots = part.eligible(self.fewest_tiles)[0]
            if self.query.scheme:
                slots = slots[self._shared_codes(part.shard)[slots] > 0]
            else:
                self.count_windows(part.shard, slots)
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

    def count_windows(self, shard: Shard, slots: Numbers) -> None:
        self.top.count(_windows(shard.slides, slots, self.query.rows, self.query.columns))

    def _shared_codes(self, shard: Shard) -> Numbers:
        """How many of the query's codes each slide holds."""
        table, codes = shard.arrays.table, shard.arrays.codes
        counts, *read = count_matches(
            table, codes, shard.slides[CODES], np.unique(self.query.codes), 2**32, 0
        )
        shard.check_look_up(*read)
        return counts


@brief
def _windows(slides: Numbers, slots: Numbers, rows: int, columns: int) -> int:
    count = 0
    for slot in slots:
        count += max(slides[ROWS, slot] - rows + 1, 1) * max(slides[COLUMNS, slot] - columns + 1, 1)
    return count
