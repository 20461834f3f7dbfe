"""The steps of one search: who may answer, which windows are nearest, and the hits that they make."""

from dataclasses import replace

from wsidask.archive.eligibility import Scope, scope_of
from wsidask.archive.hits import Hits, Ranking
from wsidask.archive.options import Search
from wsidask.archive.options import SearchOptions as SearchOptions
from wsidask.archive.version import Version
from wsidask.errors import InputError
from wsidask.queries.query import Query
from wsidask.search import ROUTES, Found, Request, choose_route


def run_search(source: Version, query: Query, options: Search) -> Hits:
    """The hits of a resolved query, at the scale that its codes belong to."""
    source = source.at(query.tile_mpp)
    scope = scope_of(source, options, query)
    ranking = rank_windows(source, query, options, scope)
    return Hits(source, query, options, ranking.noting(*query.notes, *scope.notes))


def rank_windows(source: Version, query: Query, options: Search, scope: Scope) -> Ranking:
    """The `options.k` windows nearest to the query, by the route that is asked for or that suits."""
    asked = options.proposals or source.recipe.proposals
    if asked not in ("auto", *ROUTES):
        raise InputError(f"unknown proposals {asked!r}; choose from auto, {', '.join(ROUTES)}")
    tiles = source.snapshot.tiles
    request = Request(
        query=query.matrix,
        k=options.k,
        distance=options.distance,
        route="scan" if asked == "auto" else asked,
        per_slide=options.per_slide,
        per_patient=options.per_patient,
        effort=options.effort,
        sample=options.sample,
        whole=options.whole or query.whole,
        archive_tiles=int(tiles @ scope.eligible),
    )
    if asked == "auto":
        counts = {"tiles": int(tiles.sum()), "eligible_tiles": request.archive_tiles, "k": options.k}
        route = choose_route(query.matrix, options.distance, effort=options.effort, **counts)
        request = replace(request, route=route)
    found = source.search(request, scope.eligible)
    if asked == "auto" and request.route == "index" and len(found.hits) < options.k:
        request = replace(request, route="scan")
        found = source.search(request, scope.eligible)
    ranking = Ranking(found, "whole" if request.whole else request.route)
    return (
        ranking
        if len(found.hits) or not request.archive_tiles
        else ranking.noting(_why_empty(request, found))
    )


def _why_empty(request: Request, found: Found) -> str:
    if request.route in ("c1", "c2") and not found.proposals and not request.whole:
        return "Exact look-up found no proposals: no tile has a code of the query's. Try --proposals auto."
    return "No window has half as many tissue tiles as the query. Mark a smaller region."
