"""The steps of one search: who may answer, which windows are nearest, and the hits that they make."""

from dataclasses import replace
from functools import partial

import numpy as np

from wsidask.archive.hits import WEAK, Hits, Ranking
from wsidask.archive.options import Search
from wsidask.archive.ranking.calibration import strengths
from wsidask.archive.ranking.eligibility import Scope, scope_of
from wsidask.archive.ranking.origins import origin_first
from wsidask.archive.ranking.unhashed import keep_surest
from wsidask.archive.version import Version
from wsidask.errors import InputError
from wsidask.queries.query import Query
from wsidask.queries.strength import Size
from wsidask.search import ROUTES, Place, Request


def run_search(source: Version, query: Query, options: Search) -> Hits:
    """The hits of a resolved query, at the scale that its codes belong to."""
    source = source.at(query.tile_mpp)
    scope = scope_of(source, options, query)
    rank = partial(_rank_unhashed, source, query)
    if options.rerank:
        from wsidask.archive.ranking.reranking import reranked

        rank = partial(reranked, source, query, rank=partial(rank_windows, source, query))
    ranking = origin_first(source, query, options, scope, rank)
    ranking = with_strength(source, query, options, ranking)
    return Hits(source, query, options, ranking.noting(*query.notes, *scope.notes))


def _rank_unhashed(source: Version, query: Query, options: Search, scope: Scope) -> Ranking:
    return keep_surest(source, query, options, lambda longer: rank_windows(source, query, longer, scope))


def rank_windows(source: Version, query: Query, options: Search, scope: Scope) -> Ranking:
    """The `options.k` windows nearest to the query, by the route that is asked for or that suits."""
    asked = options.proposals or source.recipe.proposals
    if asked not in ("auto", *ROUTES):
        raise InputError(f"unknown proposals {asked!r}; choose from auto, {', '.join(ROUTES)}")
    request = Request(
        route=asked,
        query=query.matrix,
        k=options.k,
        distance=options.distance,
        per_slide=options.per_slide,
        caps=scope.caps,
        effort=options.effort,
        sample=options.sample,
        whole=options.whole or query.whole,
        turn=options.turn,
        own=Place(source.number(query.own), *query.window[:2]) if query.own and query.window else None,
    )
    found = source.search(request, scope.eligible)
    route = "whole" if request.whole else found.route
    if len(found.hits) or not scope.eligible.any():
        return Ranking(found, route)
    if route in ("c1", "c2") and not found.proposals:
        why = "Exact look-up found no proposals: no tile has a code of the query's. Try --proposals auto."
    else:
        why = "No window has half as many tissue tiles as the query. Mark a smaller region."
    return Ranking(found, route, (why,))


def with_strength(source: Version, query: Query, options: Search, ranking: Ranking) -> Ranking:
    """With each window's strength as its first further column, less the windows that are too weak."""
    distances, whole = ranking.found.hits["distance"], options.whole or query.whole
    size = None if whole else Size.of(query.matrix, options.turn)
    values = (
        strengths(source, size, "near" if whole else options.distance, distances) if len(distances) else []
    )
    ranking = replace(ranking, columns={"strength": values, **ranking.columns})
    kept = np.flatnonzero(np.array(values) >= options.min_strength).tolist()
    if len(kept) < len(values):
        return ranking.taking(kept).noting(
            f"{len(values) - len(kept):,} of {len(values):,} hits were left out, "
            f"being weaker than {options.min_strength:g}."
        )
    if values and max(values) < WEAK and not query.foreign:
        weak = f"Nothing matches well: over {1 - WEAK:.0%} of the archive's own regions find a closer hit."
        return replace(ranking, notes=(*ranking.notes, weak))
    return ranking
