"""Regions of an archive that are like a query in size, and how a hit compares with their best hits."""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wsidask.matrix import CodeMatrix
from wsidask.search.shapes import extent_of, window_shapes

_MOST_TILES = 64
"""A distance is a mean over the query's tiles, so a sample of this many stands for a larger region."""
_PLACES_TRIED = 32


class Size(NamedTuple):
    """A class of queries that get hits equally easily. Each figure is 1, 2, 3, 4, 6, 8, 12, 16 and so on."""

    rows: int
    columns: int
    tiles: int
    turned: bool

    @classmethod
    def of(cls, query: CodeMatrix, turn: bool) -> Self:
        turned = len(window_shapes(query, turn)) > 1
        rows, columns = sorted(map(_rounded, extent_of(query)[:2] if turned else query.shape))
        return cls(rows, columns, min(_rounded(query.tiles, rows * columns), _MOST_TILES), turned)

    def draw(self, slide: CodeMatrix, random: np.random.Generator) -> CodeMatrix:
        """A region of this size at a random place on a slide's tissue."""
        shape = np.minimum(random.permutation([self.rows, self.columns]), slide.shape)
        cells = np.argwhere(slide.tissue)
        corners = random.choice(cells, _PLACES_TRIED) - random.integers(shape, size=(_PLACES_TRIED, 2))
        regions = (
            slide[row : row + shape[0], column : column + shape[1]]
            for row, column in np.clip(corners, 0, slide.shape - shape).tolist()
        )
        enough = max(self.tiles, shape.prod() // 2 * (self.tiles == _MOST_TILES))
        region = max(regions, key=lambda region: min(region.tiles, enough))
        kept = np.zeros(region.shape, bool)
        kept.flat[random.permutation(np.flatnonzero(region.tissue))[: self.tiles]] = True
        return CodeMatrix(region.codes, kept)


def share_farther(best_distances: NDArray[np.float64], distances: ArrayLike) -> NDArray[np.float64]:
    """For each distance, the share of the sorted `best_distances` that exceed it.

    Nothing is closer than equal codes, so they get 1 even where the archive's regions all have duplicates.
    """
    nearer = np.searchsorted(best_distances, np.asarray(distances), side="right")
    return np.where(np.equal(distances, 0), 1, 1 - nearer / len(best_distances))


def _rounded(count: float, most: float = math.inf) -> int:
    """The nearest power of two or one and a half times one; or `most`, if that is nearer or less."""
    power = 2 ** max(math.floor(math.log2(count)), 0)
    steps = min(most, power), min(most, power * 3 // 2), min(most, 2 * power)
    return int(min(steps, key=lambda step: abs(math.log(step / count))))
