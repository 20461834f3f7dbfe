"""How far features lie from those that a model was fitted on."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from wsidask.encoding.encoder import Features

_AXES, _FOLDS, _MOST_ROWS = 32, 4, 4096


class Typicality(NamedTuple):
    """A Gaussian over tiles' features: its main axes, and a deviation for each feature in what they leave."""

    centre: Features
    axes: Features
    deviations: Features
    """Along each axis, then of each feature's remainder."""
    percentiles: Features
    """From the 0th to the 100th, of the distances of tiles whose slides were left out of the fit."""

    @classmethod
    def fit(cls, features: Features, slides: NDArray[np.int64]) -> Self | None:
        """From rows of features and each row's slide. None if they are too few or too alike to tell."""
        step = -(-len(features) // _MOST_ROWS)
        features, groups = features[::step], np.unique(slides[::step], return_inverse=True)[1]
        folds = groups % _FOLDS if groups.any() else np.arange(len(groups)) * _FOLDS // len(groups)
        if len(features) - np.bincount(folds).max() < _AXES or not features.std(0).any():
            return None
        left_out = [cls._of(features[folds != n]).distances(features[folds == n]) for n in np.unique(folds)]
        percentiles = np.percentile(np.concatenate(left_out), np.arange(101)).astype(np.float32)
        return cls._of(features)._replace(percentiles=percentiles)

    @classmethod
    def _of(cls, features: Features) -> Self:
        centre = features.mean(0)
        centred = features - centre
        count = min(_AXES, len(features) // 4, features.shape[1] // 2)
        axes = np.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, :count]
        variances = _split(centred, axes).var(0)
        deviations = np.sqrt(variances + 1e-3 * variances[count:].mean() + 1e-12)
        return cls(centre, axes, deviations, np.empty(0, np.float32))

    def distances(self, features: Features) -> Features:
        """Each row's squared Mahalanobis distance: the sum of its parts' squares, each in deviations."""
        return np.asarray(((_split(features - self.centre, self.axes) / self.deviations) ** 2).sum(1))

    def oddness(self, features: Features) -> float:
        """The rows' median distance, as a multiple of that of other slides' tissue."""
        return float(np.median(self.distances(features)) / max(self.percentiles[50], 1e-12))

    def most_oddness(self, tiles: int) -> float:
        """What tissue seldom exceeds. The median of several tiles strays less than one tile does."""
        seldom = self.percentiles[100 - 2 * min(tiles, 3)]
        return max(float(seldom / max(self.percentiles[50], 1e-12)), 3.5)


def _split(centred: Features, axes: Features) -> Features:
    along = centred @ axes
    return np.hstack([along, centred - along @ axes.T])
