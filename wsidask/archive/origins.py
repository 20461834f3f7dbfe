"""Putting first the place that a picture was taken from, whatever its codes say."""

from collections import Counter
from dataclasses import replace

import numpy as np

from wsidask.archive.eligibility import Scope
from wsidask.archive.finding import read_matrices
from wsidask.archive.hits import Ranking
from wsidask.archive.options import Search
from wsidask.archive.version import Version
from wsidask.matrix import Window
from wsidask.queries.query import Query
from wsidask.search import distance_map

_WINDOW = ["row", "column", "rows", "columns"]


def origin_first(source: Version, query: Query, options: Search, scope: Scope, ranking: Ranking) -> Ranking:
    """With the query's origin ahead of the others, less those that then overlap it or exceed a cap.

    Only the default distance is helped in this way. The others give the paper's ranking.
    """
    hits = ranking.found.hits
    if (
        not (query.origin and len(hits))
        or options.distance != "near"
        or ranking.route in ("whole", "c1", "c2")
    ):
        return ranking
    (entry, window), slide = query.origin, source.number(query.origin[0])
    if not scope.eligible[slide] or not (codes := read_matrices(source, [slide])[slide][window.slices]).tiles:
        return ranking
    first = np.zeros(1, hits.dtype)
    first[["slide", *_WINDOW]] = (slide, *window)
    first["distance"] = distance_map(codes, query.matrix)[query.matrix.tissue].mean(dtype=np.float64)
    hits = np.concatenate([first, hits])
    caps = [
        (hits["slide"], options.per_slide),
        *((cap.groups[hits["slide"]], cap.most) for cap in scope.caps),
    ]
    kept, counts = list[int](), Counter[tuple[int, int]]()
    for place, hit in enumerate(hits):
        groups = [(n, int(groups[place])) for n, (groups, _) in enumerate(caps) if groups[place] >= 0]
        overlaps = place and hit["slide"] == slide and _overlap(Window(*hit[_WINDOW].item()), window)
        if not overlaps and all(counts[group] < caps[group[0]][1] for group in groups):
            counts.update(groups)
            kept.append(place)
    columns = {name: [None, *values] for name, values in ranking.columns.items()}
    ranking = replace(ranking, found=replace(ranking.found, hits=hits), columns=columns)
    return ranking.taking(kept[: options.k]).noting(
        f"The picture was taken from {entry.slide_id}: hit 1 shows the very same tissue."
    )


def _overlap(one: Window, other: Window) -> bool:
    return all(a.start < b.stop and b.start < a.stop for a, b in zip(one.slices, other.slices, strict=True))
