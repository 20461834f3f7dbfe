"""Asking an archive's shards for windows and for code matrices, in this process or on workers."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wsidask.archive.version import Version
from wsidask.matrix import CodeMatrix
from wsidask.search import Found, Part, Request, choose_route

SEARCHES_AT_ONCE = 4
"""For many small searches, which spend much of their time waiting."""


def find(
    source: Version, eligible: NDArray[np.bool_], route: str = "auto", **asked: Any
) -> tuple[Found, str]:
    """What a request finds, and the route that ran."""
    tiles = source.snapshot.tiles
    request = Request(
        route="scan" if route == "auto" else route, archive_tiles=int(tiles @ eligible), **asked
    )
    if route == "auto":
        counts = {"tiles": int(tiles.sum()), "eligible_tiles": request.archive_tiles, "k": request.k}
        chosen = choose_route(request.query, request.distance, effort=request.effort, **counts)
        request = replace(request, route=chosen)
    found = source.search(request, eligible)
    if route == "auto" and request.route == "index" and len(found.hits) < request.k:
        request = replace(request, route="scan")
        found = source.search(request, eligible)
    return found, "whole" if request.whole else request.route


def only(source: Version, slides: Collection[int]) -> NDArray[np.bool_]:
    """Flags that make just these slides eligible."""
    eligible = np.zeros(len(source.snapshot.tiles), bool)
    eligible[list(slides)] = True
    return eligible


def read_matrices(source: Version, slides: Collection[int]) -> dict[int, CodeMatrix]:
    """The code matrices of these slides, by number, from wherever their shards are held."""
    shares = source.over_shards(_matrices, only(source, slides))
    return {number: matrix for share in shares for number, matrix in share.items()}


def _matrices(parts: Sequence[Part], *_: object) -> dict[int, CodeMatrix]:
    return {
        int(part.slides[slot]): part.shard.matrix(slot)
        for part in parts
        for slot in np.flatnonzero(part.slides >= 0).tolist()
    }
