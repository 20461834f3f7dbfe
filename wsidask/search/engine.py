"""One search, from a request to its hits. It decides here, and works wherever the shards are."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from wsidask.search.blocks import Numbers
from wsidask.search.caps import capped
from wsidask.search.index import search_index
from wsidask.search.request import Eligible, Found, Request
from wsidask.search.shard import Part
from wsidask.search.state import SearchState
from wsidask.search.works import OverShards, WholeSlideWorks, Works


def search(request: Request, eligible: Eligible, tiles: Numbers, over_shards: OverShards) -> Found:
    """The best hits among the eligible slides. `tiles` has each slide's number of tissue tiles."""
    caps = request.caps
    if caps:  # a slide can give no more than its group, and workers need not know the groups
        per_slide = min([request.per_slide, *(cap.most for cap in caps if cap.groups.min(initial=0) >= 0)])
        request = replace(request, per_slide=per_slide, caps=())
    works = WholeSlideWorks(request) if request.whole else Works(request)

    def find(k: int, among: Eligible) -> Found:
        state, route = SearchState(works, k, among, tiles, over_shards), request.route
        if route in ("auto", "index") and search_index(state):
            return state.found("index")
        state.rank_the_rest()
        return state.found(route if route in ("c1", "c2") and not request.whole else "scan")

    return capped(find, request.k, caps, eligible)


def search_parts(parts: Sequence[Part], request: Request, threads: int = 1) -> Found:
    """The best hits in some shards of this process."""
    tiles = np.zeros(max([part.slides.max(initial=0) for part in parts], default=0) + 1, np.int64)
    for shard, numbers in parts:
        tiles[numbers[numbers >= 0]] = shard.tiles[numbers >= 0]

    def over_shards[T](work: Callable[[Sequence[Part], Any, int], T], eligible: Eligible) -> list[T]:
        return [work([part.among(eligible) for part in parts], None, threads)]

    size = max([len(tiles), *(len(cap.groups) for cap in request.caps)])
    tiles = np.pad(tiles, (0, size - len(tiles)))
    return search(request, tiles > 0, tiles, over_shards)
