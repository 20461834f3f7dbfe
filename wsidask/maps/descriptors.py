"""Equations 1 to 4 of Kovalev et al., on descriptors that sum to 1."""

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from wsidask.encoding import cooccurrence, histogram
from wsidask.errors import InputError

DESCRIPTORS = {"histogram": 256, "cooccurrence": 256 * 256}
"""The number of bins of each."""
GREATEST_DISTANCE = {"l1": 2, "l2": math.sqrt(2), "chi2": 2}


class Reference:
    """The descriptor of a query, which is the mean of its tiles'. Add them all before comparing."""

    def __init__(self, descriptor: str, metric: str) -> None:
        for what, name, known in (
            ("descriptor", descriptor, DESCRIPTORS),
            ("metric", metric, GREATEST_DISTANCE),
        ):
            if name not in known:
                raise InputError(f"unknown {what} {name!r}; choose from {', '.join(known)}")
        self._descriptor, self._metric = descriptor, metric
        self._sum = np.zeros(DESCRIPTORS[descriptor])

    def add(self, tile: NDArray[np.uint8]) -> None:
        bins, shares = self._describe(tile)
        self._sum[bins] += shares

    def similarity(self, tile: NDArray[np.uint8]) -> float:
        """Only the tile's own bins are visited: what the others add follows from the query alone."""
        bins, x = self._describe(tile)
        y = self._shares[bins]
        if self._metric == "l2":
            distance = math.sqrt(max(self._squares + np.sum(x * (x - 2 * y)), 0))
        else:
            terms = np.abs(x - y) if self._metric == "l1" else (x - y) ** 2 / (x + y)
            distance = terms.sum() + 1 - y.sum()
        return min(max(1 - distance / GREATEST_DISTANCE[self._metric], 0), 1)

    @cached_property
    def _shares(self) -> NDArray[np.float64]:
        return np.asarray(self._sum / self._sum.sum())

    @cached_property
    def _squares(self) -> float:
        return float(np.sum(self._shares**2))

    def _describe(self, tile: NDArray[np.uint8]) -> tuple[NDArray[np.integer], NDArray[np.float64]]:
        """The bins that are not empty, and their shares."""
        if self._descriptor == "cooccurrence":
            bins, shares = cooccurrence(tile)
            return bins, shares
        shares = histogram(tile)
        return np.flatnonzero(shares), shares[shares > 0]
