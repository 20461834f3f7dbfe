"""The score of one ranked list. `right` says, best hit first, which hits are of the query's class."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

_RESAMPLES = 1000


def average_precision(right: ArrayLike) -> float:
    """The mean of the precisions at the ranks of the right hits; 0 if there is none."""
    ranks = np.flatnonzero(right) + 1
    return float(np.mean(np.arange(1, len(ranks) + 1) / ranks)) if len(ranks) else 0.0


def chance_average_precision(chance: float, hits: int) -> float:
    """What `average_precision` is expected to be when each of some hits is right by this chance."""
    if hits < 2:
        return chance * hits
    harmonic, any_right = float(np.sum(1 / np.arange(1, hits + 1))), 1 - (1 - chance) ** hits
    # With m right hits in random order it is (H + (m - 1)(n - H) / (n - 1)) / n, which is linear in m.
    return (harmonic * any_right + (hits * chance - any_right) * (hits - harmonic) / (hits - 1)) / hits


def vote[Label: Hashable](labels: Iterable[Label]) -> Label | None:
    """The commonest label. Of tied ones, that with the best hit."""
    return next((label for label, _ in Counter(labels).most_common(1)), None)


def precision_recall(
    right: Sequence[bool], slides: Sequence[Hashable], relevant_slides: int, depth: int
) -> NDArray[np.float64]:
    """Precision, and the share of the relevant slides that have a right hit, after 1 to `depth` hits.

    A list that ends early keeps its last values.
    """
    if not len(right):
        return np.zeros((2, depth))
    found, recalled = set(), []
    for is_right, slide in zip(right, slides, strict=True):
        if is_right:
            found.add(slide)
        recalled.append(len(found) / relevant_slides)
    curve = np.array([np.cumsum(right) / np.arange(1, len(right) + 1), recalled])
    return curve[:, np.minimum(np.arange(depth), len(right) - 1)]


def index_recall(index_distances: Iterable[float], scan_distances: Sequence[float]) -> float:
    """The share of the scan's hits that the index matches, one for one, at the same distance."""
    return (Counter(index_distances) & Counter(scan_distances)).total() / len(scan_distances)


def bootstrap_intervals(scores: ArrayLike, patients: ArrayLike) -> list[tuple[float | None, float | None]]:
    """The 95% interval of each column's mean, from drawing whole patients with replacement.

    `scores` has a row a query. One patient's queries are alike, so drawing queries would be too sure.
    """
    rows, (distinct, patient) = np.asarray(scores, float), np.unique(patients, return_inverse=True)
    if (count := len(distinct)) < 2:
        return [(None, None)] * rows.shape[1]
    sums = np.zeros((count, rows.shape[1]))
    np.add.at(sums, patient, rows)
    drawn = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    means = drawn @ sums / (drawn @ np.bincount(patient))[:, None]
    return [(low, high) for low, high in np.quantile(means, [0.025, 0.975], axis=0).T.tolist()]
