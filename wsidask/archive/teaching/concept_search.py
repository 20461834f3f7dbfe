"""Hits that a classifier finds: for a concept, for a query with marks, and as tiles to mark next."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wsidask.archive.concept import MAX_WINDOW_SIDE, Concept
from wsidask.archive.hits import Hits, Ranking
from wsidask.archive.options import Search
from wsidask.archive.ranking.eligibility import Scope, scope_of
from wsidask.archive.teaching.concept_fits import Applied, apply_concept, background_of
from wsidask.archive.teaching.marks import marked_cells, recall
from wsidask.archive.version import Version
from wsidask.archive.window_codes import window_codes
from wsidask.concepts.classifier import Classifier
from wsidask.concepts.shard_work import best_windows, cheapest
from wsidask.concepts.slide_kernels import WINDOW_FIELDS, Sought
from wsidask.concepts.suggestions import most_informative
from wsidask.errors import InputError
from wsidask.matrix import CodeMatrix
from wsidask.queries.query import Query
from wsidask.search import MAX_K, Found, capped
from wsidask.search.request import HIT

_CANDIDATES = 1000  # The tiles to mark are chosen from this many of the least certain,
_CANDIDATE_SHARE = 0.15  # or from this share of a small archive.
_MOST_SUGGESTED = 500
_FOR_QUERIES = ("distance", "proposals", "effort", "sample", "min_strength", "rerank")


def search_concept(source: Version, concept: Concept, options: Search) -> Hits:
    """The windows whose tiles score highest on average, other than those that were marked."""
    for name in _FOR_QUERIES:
        if getattr(options, name) != getattr(Search, name):
            raise InputError(f"--{name.replace('_', '-')} needs a query, and does not apply to a concept")
    if options.size is not None and options.size not in range(1, MAX_WINDOW_SIDE + 1):
        raise InputError(f"size must be a whole number from 1 to {MAX_WINDOW_SIDE}, not {options.size!r}")
    applied = apply_concept(source, concept, options.tile_mpp)
    source, concept = applied.source, applied.concept
    shape = (int(options.size), int(options.size)) if options.size else concept.window
    query = concept_query(applied, shape)
    scope = scope_of(source, options, query)
    marked = marked_cells(source, () if options.include_own else concept.examples)
    sought = seeking(concept.classifier, query.matrix, options, marked)
    found = find_windows(source, sought, options.k, scope)
    ranking = _scored(concept.classifier, found, found.hits["priority"], "concept")
    if weak := sum(score <= 0.5 for score in ranking.columns["score"]):
        ranking = ranking.noting(f"{weak} of the hits score 0.5 or less, so the concept does not take them.")
    return Hits(source, query, options, ranking.noting(*applied.notes, *scope.notes))


def suggest_tiles(source: Version, concept: Concept, options: Search) -> Hits:
    """Of the tiles nearest to the concept's limit, those whose marks would teach it most."""
    if not (isinstance(options.k, int | np.integer) and 1 <= options.k <= _MOST_SUGGESTED):
        raise InputError(f"k must be a whole number from 1 to {_MOST_SUGGESTED}, not {options.k!r}")
    applied = apply_concept(source, concept)
    source, concept, query = applied.source, applied.concept, concept_query(applied, (1, 1))
    scope, classifier = scope_of(source, options, query), concept.classifier
    tiles = source.snapshot.tiles[scope.eligible]
    count = max(min(_CANDIDATES, int(_CANDIDATE_SHARE * tiles.sum())), 3 * options.k)
    options = replace(options, per_slide=math.ceil(2 * count / max(len(tiles), 1)))
    sought = seeking(classifier, query.matrix, options, marked_cells(source, concept.examples))
    sought = sought._replace(target=max(classifier.limit, 0), shuffled=True)
    found = find_windows(source, sought, count, scope)
    codes = np.array([matrix.codes.item() for matrix in window_codes(source, found)], np.uint64)
    known = np.concatenate([codes[:0], *(one.mark.codes for one in recall(source, concept.examples))])
    patients = source.snapshot.patients[found.hits["slide"]].astype(np.int64)
    ranking = _scored(classifier, found, classifier.distances(codes), "suggested")
    scores = np.array(ranking.columns["score"])
    ranking = ranking.taking(
        most_informative(codes, scores, patients, known, background_of(source), options.k)
    )
    return Hits(source, query, options, ranking.noting(*applied.notes, *scope.notes))


def concept_query(applied: Applied, shape: tuple[int, int]) -> Query:
    """A concept in a query's place. Its matrix gives only the shape of a hit."""
    matrix = CodeMatrix(np.zeros(shape, np.uint64))
    return Query(matrix, applied.concept, name=applied.concept.name, tile_mpp=applied.source.recipe.tile_mpp)


def seeking(classifier: Classifier, query: CodeMatrix, options: Search, marked: NDArray[np.int64]) -> Sought:
    """Windows of the query's shape, with half as much tissue or more; or whole slides."""
    for name, value in ("k", options.k), ("per_slide", options.per_slide):
        if not (isinstance(value, int | np.integer) and 1 <= value <= MAX_K):
            raise InputError(f"{name} must be a whole number from 1 to {MAX_K:,}, not {value!r}")
    shape, fewest = ((2**31, 2**31), 1) if options.whole else (query.shape, (query.tiles + 1) // 2)
    return Sought(classifier.tables(), 0, np.array([shape]), fewest, int(options.per_slide), marked, False)


def find_windows(source: Version, sought: Sought, count: int, scope: Scope) -> Found:
    """The cheapest windows of the whole archive within the caps, exactly. Their priority is their cost."""

    def find(count: int, eligible: NDArray[np.bool_]) -> Found:
        windows = cheapest(source.over_shards(partial(best_windows, sought, count), eligible), count)
        hits = np.zeros(len(windows), HIT)
        for name, values in zip(WINDOW_FIELDS, windows.T, strict=True):
            hits[name] = values
        return Found(hits, int(source.snapshot.tiles @ eligible), exact=True)

    return capped(find, count, scope.caps, scope.eligible)


def _scored(classifier: Classifier, found: Found, distances: Any, route: str) -> Ranking:
    found.hits["distance"] = classifier.in_bits(distances)
    columns: dict[str, Sequence[Any]] = {
        "strength": [None] * len(found.hits),
        "score": classifier.scores(distances).tolist(),
    }
    return Ranking(found, route, columns=columns)
