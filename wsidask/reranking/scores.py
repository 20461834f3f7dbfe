"""From embeddings or features to the order of candidates."""

import numpy as np
from numpy.typing import NDArray

from wsidask.encoding.encoder import Features

type Scores = NDArray[np.float64]

FEEDBACK, QUERY_WEIGHT = 10, 0.5
"""How many of the best candidates join the query, and its weight against their mean."""
CODES_WEIGHT = 0.75


def unit(rows: Features) -> Features:
    """Rows of length 1. A row of zeros stays."""
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), np.float32(1e-30)))


def fused_scores(query: Features, candidates: Features, distances: Scores) -> Scores:
    """The cosine with the query less some of the codes' distance, each in standard deviations.

    The cosine is then taken again, with a query that has moved towards the best candidates (Rocchio 1971).
    """
    first = _standard(candidates @ query) - CODES_WEIGHT * _standard(distances)
    best = candidates[np.argsort(-first, kind="stable")[: min(FEEDBACK, len(candidates) // 4)]]
    moved = QUERY_WEIGHT * query + best.mean(0) if len(best) else query
    return _standard(candidates @ moved) - CODES_WEIGHT * _standard(distances)


def near_cosine(query: Features, window: Features) -> float:
    """The mean, over the query's tiles, of each one's greatest cosine with a tile of the window."""
    return float((unit(query) @ unit(window).T).max(1).mean())


def order_by(scores: Scores) -> NDArray[np.intp]:
    """The candidates' places, highest score first. One whose score is NaN keeps the place that it has."""
    order, scored = np.arange(len(scores)), np.flatnonzero(~np.isnan(scores))
    order[scored] = scored[np.argsort(-scores[scored], kind="stable")]
    return order


def evenly[T: np.generic](items: NDArray[T], most: int) -> NDArray[T]:
    """At most so many of the items, from the middles of equal runs."""
    count = min(most, len(items))
    return items[(2 * np.arange(count) + 1) * len(items) // (2 * max(count, 1))]


def _standard(values: NDArray[np.floating]) -> Scores:
    return np.asarray((values - values.mean()) / (values.std() + 1e-9), np.float64)
