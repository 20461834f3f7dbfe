"""A search that learns from the hits that a user has marked as like or unlike."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from wsidask.archive.concept import Concept
from wsidask.archive.hits import Hits, Ranking
from wsidask.archive.options import Search
from wsidask.archive.ranking.eligibility import scope_of
from wsidask.archive.ranking.steps import run_search, with_strength
from wsidask.archive.resolving.resolver import QueryLike, resolve
from wsidask.archive.teaching.concept_fits import background_of
from wsidask.archive.teaching.concept_search import find_windows, search_concept, seeking
from wsidask.archive.teaching.marks import marked_cells, marks_of, resolve_examples
from wsidask.archive.version import Version
from wsidask.archive.window_codes import window_codes
from wsidask.concepts.neighbours import spread_marks
from wsidask.concepts.regression import Mark, learn_ranking
from wsidask.errors import InputError
from wsidask.matrix import CodeMatrix
from wsidask.queries.query import Query
from wsidask.search import Found, Part, Request, Shard, pack, search_parts
from wsidask.search.shapes import window_shapes

_CANDIDATES = 200
_MOST_CANDIDATES = 500
"""Spreading the marks takes time by the square of this, so a longer list keeps the classifier's order."""


def answer(
    source: Version,
    given: QueryLike | Concept,
    options: Search,
    like: Sequence[Any],
    unlike: Sequence[Any],
    mpp: float | None,
) -> Hits:
    """The hits of a concept, of a query with marks, or of a query alone."""
    if isinstance(given, Concept):
        if like or unlike:
            raise InputError("marks refine a query; to add them to a concept, learn it with --concept")
        return search_concept(source, given, options)
    if options.size is not None:
        raise InputError("--size is for a concept; the hits of a query have its size")
    query = resolve(source, given, mpp, options.tile_mpp)
    if (like or unlike) and options.rerank:
        raise InputError("marks and --rerank each put the hits in order; give one or the other")
    if like or unlike:
        return _refine(source, query, options, like, unlike, mpp)
    return run_search(source, query, options)


def _refine(
    source: Version,
    query: Query,
    options: Search,
    like: Sequence[Any],
    unlike: Sequence[Any],
    mpp: float | None,
) -> Hits:
    """The query counts as a like mark. A classifier picks candidates, and the marks spread among those."""
    source = source.at(query.tile_mpp)
    options = replace(options, whole=options.whole or query.whole)
    slide = query.own.slide_id if query.own else getattr(query.given, "slide", None)
    resolved = resolve_examples(source, like, unlike, mpp=mpp, tile_mpp=source.recipe.tile_mpp, slide=slide)
    marked = marks_of(source, resolved)
    marks = [Mark(query.matrix.codes[query.matrix.tissue], True), *(one.mark for one in marked)]
    classifier = learn_ranking(marks, background_of(source))

    sought = seeking(classifier, query.matrix, options, marked_cells(source, (one.example for one in marked)))
    if not options.whole:
        sought = sought._replace(shapes=_shapes(query.matrix, options.turn))
    scope = scope_of(source, options, query)
    scope = scope._replace(eligible=scope.eligible & (source.snapshot.tiles >= sought.fewest_tiles))
    found = find_windows(source, sought, max(options.k, _CANDIDATES), scope)
    windows, scores = window_codes(source, found), classifier.scores(found.hits["priority"])
    if 0 < len(windows) <= _MOST_CANDIDATES:
        scores = spread_marks(marks, [window.codes[window.tissue] for window in windows], scores)
    best = np.argsort(-scores, kind="stable")[: options.k]

    hits = _nearest_within(query.matrix, options, [windows[place] for place in best])
    places = best[hits["slide"]]
    hits["slide"] = found.hits["slide"][places]
    for side in "row", "column":
        hits[side] += found.hits[side][places]
    columns = {"score": scores[places].clip(0, 1).tolist()}
    ranking = Ranking(Found(hits, found.proposals), "refined", (*query.notes, *scope.notes), columns)
    return Hits(source, query, options, with_strength(source, query, options, ranking))


def _shapes(query: CodeMatrix, turn: bool) -> Any:
    """The query's shape; and if it is long, the same upright, and a square that holds it at a slant."""
    rows, columns = query.shape
    slanted = math.ceil((rows + columns) / math.sqrt(2))
    turned = {(columns, rows), (slanted, slanted)} if len(window_shapes(query, turn)) > 1 else set()
    return np.array([query.shape, *sorted(turned - {query.shape})])


def _nearest_within(query: CodeMatrix, options: Search, windows: Sequence[CodeMatrix]) -> Any:
    """The query's best match in each window, by the paper's distance. Its `slide` is the window's place."""
    request = Request(
        query=query,
        k=max(len(windows), 1),
        distance=options.distance,
        per_slide=1,
        whole=options.whole,
        turn=options.turn,
        route="scan",
    )
    numbers = np.arange(len(windows), dtype=np.int32)
    return np.sort(search_parts([Part(Shard(pack(windows)), numbers)], request).hits, order="slide")
