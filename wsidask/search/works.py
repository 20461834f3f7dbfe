"""What a search asks of the shards, wherever they are. How they are shared out changes no answer."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from wsidask.search.blocks import Codes, to_blocks
from wsidask.search.estimates import Estimates, Reading, estimate
from wsidask.search.probes import probes_of
from wsidask.search.query import BOX_COLUMNS, BOX_ROWS, KernelQuery, prepare
from wsidask.search.ranking import OWN_ADVANTAGE
from wsidask.search.request import Eligible, Request
from wsidask.search.scan import scan
from wsidask.search.shard import ROUGH_SAMPLE_TILES, Part
from wsidask.search.threads import map_on_threads
from wsidask.search.top import Limit, Row
from wsidask.search.whole import SAMPLE_TILES, compare_slides


class OverShards(Protocol):
    """Calls `work(parts, patients, threads)` so that it meets each shard once, and gives the results."""

    def __call__[T](
        self, work: Callable[[Sequence[Part], Any, int], T], eligible: Eligible, /
    ) -> list[T]: ...


class Works:
    """The works of one request. Only the request travels to a worker, which prepares it again."""

    def __init__(self, request: Request) -> None:
        self.request = request

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.request,)

    @cached_property
    def query(self) -> KernelQuery:
        return prepare(self.request)

    @cached_property
    def probes(self) -> tuple[Codes, bool]:
        return probes_of(self.query.codes)

    @cached_property
    def reading(self) -> Reading:
        query = self.query
        sides = query.shapes[:, [BOX_ROWS, BOX_COLUMNS]].max(axis=0).tolist()
        bin_rows, bin_columns = (math.ceil(side / 2) for side in sides)
        return Reading(
            probes=self.probes[0],
            table=query.tables[0],
            used=query.used[0],
            bin_cells=(bin_rows, bin_columns),
            window_bins=(min(sides[0], 2), min(sides[1], 2)),
            tiles_per_list=min(len(query.codes) ** 2 / 4, 4),
            rough=self.request.rough,
        )

    def rank(
        self, k: int, limit: Limit, parts: Sequence[Part], _: object, threads: int
    ) -> tuple[list[Row], int]:
        """The best k hits within the limit, and the number of windows proposed."""
        return scan(self.query, k, limit, parts, threads)

    def estimate(self, effort: float, parts: Sequence[Part], _: object, threads: int) -> Estimates:
        reading = self.reading
        estimates = map_on_threads(lambda part: estimate(part, reading, effort), parts, threads)
        return np.concatenate([np.empty((0, 3)), *estimates])


class WholeSlideWorks(Works):
    """The same for a whole slide as the query. A smaller sample of each slide's tiles gives the estimate."""

    @cached_property
    def codes(self) -> Codes:
        return to_blocks(self.request.query)[0]

    def rank(
        self, k: int, limit: Limit, parts: Sequence[Part], _: object, threads: int
    ) -> tuple[list[Row], int]:
        table = compare_slides(self.codes, SAMPLE_TILES, parts, threads)
        own = self.request.own.slide if self.request.own else -1
        best = table[np.lexsort([table[:, 0], table[:, 0] != own, table[:, 3]])[:k]].tolist()
        return [
            (bits - OWN_ADVANTAGE * (slide == own), slide, 0, 0, 0, rows, columns, bits)
            for slide, rows, columns, bits in best
        ], len(table)

    def estimate(self, effort: float, parts: Sequence[Part], _: object, threads: int) -> Estimates:
        table = compare_slides(self.codes, ROUGH_SAMPLE_TILES, parts, threads)
        return np.stack([table[:, 0], table[:, 3], np.zeros(len(table))], axis=1)
