"""Ridge regression from the bits of marked tiles to 1 (like) and -1 (unlike).

A sample of the archive's own tiles stands in for all the tissue that nobody marked.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wsidask.concepts.classifier import BITS, MAX_WEIGHT, Classifier, Floats, signs
from wsidask.concepts.one_thread import one_thread
from wsidask.search.blocks import Codes

RIDGE = 50.0
_RANKING_RIDGE = 150.0
_SAMPLE_WEIGHT = 5.0  # The archive's sample counts as this many marks of one tile,
_SAMPLE_SHARE = 0.25  # plus this share of the unlike marks' weight.
_LEAST_VARIANCE = 0.5  # of the archive's: what one marked tile is taken to have, though it shows none
_UNSEEN_VARIANCE = 1.5  # of the marks' own, which the regression has partly fitted away
_MOST_CHANCE = 0.7  # the largest part of the gap between the two kinds that may be put down to chance
_TYPICAL_LOG_ODDS = 2.0  # of the score of a typical like tile


class Mark(NamedTuple):
    """The codes of one example, and whether it shows what is sought."""

    codes: Codes
    like: bool

    @property
    def weight(self) -> float:
        """A large mark counts for more than a small one, but its tiles are not independent."""
        return float(len(self.codes) ** 0.5)


class Moments(NamedTuple):
    """All that a ridge regression needs to know of some weighted tiles."""

    weight: float
    mean: Floats
    covariance: Floats

    @classmethod
    def of(cls, rows: Floats, weights: Floats) -> Moments:
        shares = weights / weights.sum()
        mean = shares @ rows
        return cls(float(weights.sum()), mean, (rows.T * shares) @ rows - np.outer(mean, mean))

    @classmethod
    def of_marks(cls, marks: Sequence[Mark]) -> Moments:
        codes = np.concatenate([np.empty(0, np.uint64), *(mark.codes for mark in marks)])
        sizes = np.array([len(mark.codes) for mark in marks], np.int64)
        return cls.of(signs(codes), np.repeat([mark.weight for mark in marks] / sizes, sizes))

    def joined(self, other: Moments) -> Moments:
        weight, gap = self.weight + other.weight, other.mean - self.mean
        share = other.weight / weight
        within = (1 - share) * self.covariance + share * other.covariance
        return Moments(weight, self.mean + share * gap, within + share * (1 - share) * np.outer(gap, gap))


class Background:
    """A sample of the archive's tiles."""

    @one_thread()
    def __init__(self, codes: Codes) -> None:
        self.rows = signs(codes)
        self.moments = Moments.of(self.rows, np.ones(len(codes)))

    def left_by(self, classifier: Classifier) -> Moments:
        """The tiles that a classifier does not take, or all if it takes all."""
        left = self.rows[classifier.distances_of_signs(self.rows) > classifier.limit]
        return Moments.of(left, np.ones(len(left))) if len(left) else self.moments


@one_thread()
def learn(marks: Sequence[Mark], background: Background) -> Classifier:
    """What tells the like marks from the others, and from the archive's tiles that do not resemble them."""
    like = Moments.of_marks([mark for mark in marks if mark.like])
    unlike = Moments.of_marks([mark for mark in marks if not mark.like])
    archive = background.moments
    first = _separate(like, Moments.of_marks([]), archive, archive)
    return _separate(like, unlike, background.left_by(first), archive)


def _separate(like: Moments, unlike: Moments, unmarked: Moments, archive: Moments) -> Classifier:
    """Both kinds weigh alike, however many marks each has. The limit lies midway between them."""
    others = unlike.joined(unmarked._replace(weight=_SAMPLE_WEIGHT + _SAMPLE_SHARE * unlike.weight))
    scatter = (like.weight + others.weight) * (like.covariance + others.covariance) / 2
    inverse = np.linalg.inv(scatter + RIDGE * np.eye(BITS))
    slopes = inverse @ (like.mean - others.mean)
    gap = float(slopes @ (like.mean - others.mean))

    def by_chance(marks: Moments, weight: float) -> float:
        """How much farther from the boundary the marks lie than new tiles of their kind will."""
        variance = _UNSEEN_VARIANCE * marks.weight * marks.covariance + _LEAST_VARIANCE * archive.covariance
        return min(float(np.sum(inverse * variance)) / weight**2, _MOST_CHANCE * gap)

    near = slopes @ like.mean - by_chance(like, like.weight)
    far = max(slopes @ others.mean + by_chance(unlike, others.weight), slopes @ unmarked.mean)
    return _rounded(slopes, float(near + far) / 2, gap / 2)


@one_thread()
def learn_ranking(marks: Sequence[Mark], background: Background) -> Classifier:
    """What puts tissue in order, from the most like the marks down. The archive's mean scores a half.

    The marks of a search all lie near its query, so they are measured from that mean and not from their own.
    """
    centre = background.moments.mean
    rows = np.array([signs(mark.codes).mean(0) for mark in marks]) - centre
    targets = np.array([1 if mark.like else -1 for mark in marks])
    slopes = np.linalg.solve(rows.T @ rows + _RANKING_RIDGE * np.eye(BITS), rows.T @ targets)
    return _rounded(slopes, float(slopes @ centre), 1.0)


def _rounded(slopes: Floats, middle: float, typical: float) -> Classifier:
    """With whole weights. slopes @ signs is `middle` on the boundary, and `typical` more for a like tile."""
    scale = MAX_WEIGHT / max(np.abs(slopes).max(), 1e-9)
    weights = np.rint(slopes * scale).astype(int)
    farthest = np.abs(weights).sum()
    limit = np.clip(np.ceil((farthest - middle * scale) / 2) - 1, -1, farthest)
    softness = max(float(typical * scale / 2 / _TYPICAL_LOG_ODDS), 1.0)
    return Classifier(tuple(weights.tolist()), int(limit), round(softness, 3))
