"""A search whose best candidates are put in order by a model, or by the features behind their codes."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched, chain

import numpy as np
from numpy.typing import NDArray

from wsidask.archive.hits import Ranking
from wsidask.archive.options import Search
from wsidask.archive.ranking.eligibility import Scope
from wsidask.archive.ranking.embeddings import embed_regions
from wsidask.archive.ranking.unhashed import finest_distances
from wsidask.archive.version import Version
from wsidask.encoding.encoder import Features
from wsidask.errors import InputError, NotFoundError, SlideError
from wsidask.matrix import Window
from wsidask.progress import counted, query_progress
from wsidask.queries.query import Query
from wsidask.reranking.scores import Scores, evenly, fused_scores, order_by
from wsidask.reranking.stored import MOST_TILES, Cells, FeatureSource, Scoring
from wsidask.search import MAX_K, Cap, Found, capped

FEATURES = "features"
FEWEST_CANDIDATES = 60
"""A model orders so many, or twice the hits if that is more."""
_FIRST_DEPTH, _DEEPER = 500, 4
_MOST_ROWS, _MOST_QUERY_TILES = 2**18, 256
"""Of features, for all of a search's candidates and for its query."""

type Rank = Callable[[Search, Scope], Ranking]
"""The codes' ranking of the query's windows."""
type _Place = tuple[int, Window]


def reranked(source: Version, query: Query, options: Search, scope: Scope, rank: Rank) -> Ranking:
    """The `options.k` best windows, with the columns `similarity` and `reranked`."""
    if not (isinstance(options.k, int | np.integer) and 1 <= options.k <= MAX_K):
        return rank(options, scope)  # Which refuses it.
    if options.rerank == FEATURES:
        ranking, similarity, order = _by_features(source, query, options, scope, rank)
        cause, judge = "have no features that can be read", "the cosine of their features"
    else:
        ranking, similarity, order = _by_model(source, query, options, scope, rank)
        cause, judge = "have no pixels that can be read", f"{options.rerank} and their codes together"
    unscored = np.isnan(similarity)
    columns = {
        "similarity": [None if math.isnan(value) else value for value in similarity.tolist()],
        "reranked": (~unscored).tolist(),
    }
    notes = [f"{counted(len(similarity), 'candidate')} put in order by {judge}."] * bool(len(order))
    if count := np.count_nonzero(unscored[order]):
        notes.append(f"Hits that {cause} ({count:,}) keep the place that their codes gave them.")
    found = replace(ranking.found, exact=False)
    return replace(ranking, found=found, columns=columns).taking(order.tolist()).noting(*notes)


def _by_model(
    source: Version, query: Query, options: Search, scope: Scope, rank: Rank
) -> tuple[Ranking, Scores, NDArray[np.intp]]:
    if not (query.open_slide and query.box):
        raise InputError("re-ranking by a model needs the query's pixels, and codes or features have none")
    reranker = source.embeddings.reranker(str(options.rerank))
    longer = max(FEWEST_CANDIDATES, 2 * options.k) * max(options.effort, 1)
    ranking = rank(replace(options, k=max(int(min(longer, MAX_K)), options.k)), scope)
    similarity, scores = np.full((2, len(ranking.found.hits)), np.nan)
    if len(scores):
        asked, candidates = embed_regions(source, reranker, query, _places(ranking))
        if (read := ~np.isnan(candidates[:, 0])).any():
            similarity = (candidates @ asked).astype(np.float64)
            distances = finest_distances(source, query, options, ranking.found)
            scores[read] = fused_scores(asked, candidates[read], distances[read])
    return ranking, similarity, order_by(scores)[: options.k]


def _by_features(
    source: Version, query: Query, options: Search, scope: Scope, rank: Rank
) -> tuple[Ranking, Scores, NDArray[np.intp]]:
    """Go deeper into the codes' ranking until the best windows no longer come from its far end.

    The caps are widened as much as the list is, and are applied again to the new order.
    """
    features = FeatureSource(source.snapshot.objects, source.snapshot.scale, source.slide_options)
    if not any(map(features.has, source.snapshot.entries)):
        raise InputError("this store keeps no features; index it with --keep-features, or --rerank a model")
    asked = _query_features(features, query)
    deepest = min(max(_MOST_ROWS // min(query.matrix.tissue.size, MOST_TILES), 2 * options.k), MAX_K)
    depth, known = max(_FIRST_DEPTH, 4 * options.k) * max(options.effort, 1), dict[_Place, float]()
    while True:
        depth = max(int(min(depth, deepest)), options.k)
        wider = math.ceil(depth / options.k)
        caps = tuple(cap._replace(most=cap.most * wider) for cap in scope.caps)
        longer = replace(options, k=depth, per_slide=options.per_slide * wider, per_patient=None)
        ranking = rank(longer, scope._replace(caps=caps))
        places, before = _places(ranking), set(known)
        known |= _cosines(source, features, asked, [place for place in places if place not in known])
        scores = np.array([known[place] for place in places], np.float64)
        order = _within_caps(ranking.found, order_by(scores), options, scope)
        if depth >= deepest or all(places[chosen] in before for chosen in order):
            return ranking, scores, order
        depth *= _DEEPER


def _within_caps(found: Found, order: NDArray[np.intp], options: Search, scope: Scope) -> NDArray[np.intp]:
    """The first k places of an order that keep to the caps on slides and on their groups."""
    hits = found.hits[order]
    hits["priority"] = np.arange(len(hits))

    def first(count: int, eligible: NDArray[np.bool_]) -> Found:
        return replace(found, hits=hits[eligible[hits["slide"]]][:count])

    by_slide = Cap(np.arange(len(scope.eligible), dtype=np.int32), options.per_slide)
    kept = capped(first, options.k, (by_slide, *scope.caps), scope.eligible)
    return order[kept.hits["priority"].astype(np.intp)]


def _query_features(features: FeatureSource, query: Query) -> Features:
    rows = query.features
    if rows is None:
        if not (query.own and query.window):
            raise InputError("--rerank features needs the query's features, and a code matrix has none")
        try:
            (rows,) = features.read(query.own, [Cells(query.window, query.matrix.tissue)])
        except (SlideError, NotFoundError) as error:
            raise InputError(f"the features of {query.own.slide_id} cannot be read: {error}") from None
    return evenly(rows, _MOST_QUERY_TILES)


def _cosines(
    source: Version, features: FeatureSource, asked: Features, places: Sequence[_Place]
) -> dict[_Place, float]:
    windows = defaultdict(list)
    for slide, window in places:
        windows[slide].append(window)
    slides = [(source.snapshot.entries[slide], some) for slide, some in windows.items()]
    runs = batched(slides, min(len(slides) // 16 + 1, 64), strict=False)
    with query_progress("Re-ranking", len(places), "windows") as advance:
        scores = source.run(map(partial(Scoring, features, asked), runs), lambda done: advance(len(done)))
    return dict(
        zip(((slide, w) for slide, some in windows.items() for w in some), chain(*scores), strict=True)
    )


def _places(ranking: Ranking) -> list[_Place]:
    fields = ranking.found.hits[["slide", "row", "column", "rows", "columns"]]
    return [(slide, Window(*window)) for slide, *window in fields.tolist()]
