"""Choosing among a search's best windows by how sure the query is of each of its bits."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from wsidask.archive.hits import Ranking
from wsidask.archive.options import Search
from wsidask.archive.version import Version
from wsidask.archive.window_codes import window_codes
from wsidask.concepts.query_weights import weighted_near
from wsidask.queries.query import Query
from wsidask.search import Found

_SPARE = 3  # windows ranked for each that is kept; a longer list gains nothing
_FEWEST_RANKED = 20
_MOST_HITS = 200  # In a longer list, it matters little which windows come last.
_MOST_TILES = 256  # A larger query's chance bits cancel out.


def keep_surest(source: Version, query: Query, options: Search, rank: Callable[[Search], Ranking]) -> Ranking:
    """The k best of a longer ranking by the weighted distance, in that ranking's order.

    Only a query that was encoded just now has weights. The paper's other distances and routes get none.
    """
    if options.k not in range(1, _MOST_HITS + 1) or not _has_weights(source, query, options):
        return rank(options)
    ranking = rank(replace(options, k=max(_SPARE * options.k, _FEWEST_RANKED)))
    if len(hits := ranking.found.hits) <= options.k or hits["angle"].any():
        return ranking.taking(range(min(len(hits), options.k)))
    distances = finest_distances(source, query, options, ranking.found)
    return ranking.taking(np.sort(distances.argsort(kind="stable")[: options.k]).tolist())


def finest_distances(source: Version, query: Query, options: Search, found: Found) -> NDArray[np.float64]:
    """Each window's weighted distance if the query has weights, and else its plain one."""
    if query.features is None or not _has_weights(source, query, options) or found.hits["angle"].any():
        return np.asarray(found.hits["distance"])
    windows = [window.codes[window.tissue] for window in window_codes(source, found)]
    return weighted_near(source.snapshot.model.margins(query.features), windows)


def _has_weights(source: Version, query: Query, options: Search) -> bool:
    asked = options.proposals or source.recipe.proposals
    plain = options.distance == "near" and asked not in ("c1", "c2") and not (options.whole or query.whole)
    return plain and query.features is not None and query.matrix.tiles <= _MOST_TILES
