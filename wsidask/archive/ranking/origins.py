"""Putting first the place that a picture was taken from, whatever its codes say."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wsidask.archive.hits import Ranking
from wsidask.archive.matrices import read_matrices
from wsidask.archive.options import Search
from wsidask.archive.ranking.eligibility import Scope
from wsidask.archive.version import Version
from wsidask.matrix import Window
from wsidask.queries.query import Query
from wsidask.search import MAX_K, Cap, distance_map

_WINDOW = ["row", "column", "rows", "columns"]
_SPARE = 4
"""As many windows as can overlap one of their size."""


def origin_first(
    source: Version, query: Query, options: Search, scope: Scope, rank: Callable[[Search, Scope], Ranking]
) -> Ranking:
    """What `rank` gives, behind the query's origin if that is eligible, and less the windows that overlap it.

    Only a default search is helped in this way. Other distances and proposals give the paper's ranking.
    """
    plain = options.distance == "near" and (options.proposals or source.recipe.proposals) not in ("c1", "c2")
    if not (query.origin and plain) or options.whole:
        return rank(options, scope)
    (entry, window), slide = query.origin, source.number(query.origin[0])
    if not scope.eligible[slide] or not (codes := read_matrices(source, [slide])[slide][window.slices]).tiles:
        return rank(options, scope)

    longer = replace(
        options, k=max(min(options.k + _SPARE, MAX_K), options.k), per_slide=options.per_slide + _SPARE
    )
    caps = []
    for groups, most in scope.caps:
        own = groups == groups[slide]
        caps += [Cap(np.where(own, -1, groups), most), Cap(np.where(own, groups, -1), most + _SPARE)]
    ranking = rank(longer, scope._replace(caps=tuple(caps)))
    first = np.zeros(1, ranking.found.hits.dtype)
    first[["slide", *_WINDOW]] = (slide, *window)
    first["distance"] = distance_map(codes, query.matrix)[query.matrix.tissue].mean(dtype=np.float64)
    hits = np.concatenate([first, ranking.found.hits])
    columns = {name: [None, *values] for name, values in ranking.columns.items()}
    ranking = replace(ranking, found=replace(ranking.found, hits=hits), columns=columns)
    return ranking.taking(_within_limits(hits, options.per_slide, scope.caps)[: options.k]).noting(
        f"The picture was taken from {entry.slide_id}: hit 1 shows the very same tissue."
    )


def _within_limits(hits: NDArray[Any], per_slide: int, caps: tuple[Cap, ...]) -> list[int]:
    """The places of the hits that neither overlap the first nor exceed a cap."""
    slides, windows = hits["slide"], [Window(*window) for window in hits[_WINDOW].tolist()]
    limits = [(slides, per_slide), *((groups[slides], most) for groups, most in caps)]
    kept, counts = list[int](), Counter[tuple[int, int]]()
    for place, window in enumerate(windows):
        own = [(n, int(groups[place])) for n, (groups, _) in enumerate(limits) if groups[place] >= 0]
        overlaps = place and slides[place] == slides[0] and _overlap(window, windows[0])
        if not overlaps and all(counts[n, group] < limits[n][1] for n, group in own):
            counts.update(own)
            kept.append(place)
    return kept


def _overlap(one: Window, other: Window) -> bool:
    return all(a.start < b.stop and b.start < a.stop for a, b in zip(one.slices, other.slices, strict=True))
