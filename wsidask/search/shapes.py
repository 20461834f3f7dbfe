"""The shapes of a query's windows: its own rectangle, and for a long query the same at other angles.

Directions are in degrees clockwise from the grid's rows, as seen on a screen.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsidask.matrix import CodeMatrix

_LEAST_ASPECT = 2


class Extent(NamedTuple):
    """The size of a query in cells, and the direction of its long side."""

    length: float
    width: float
    direction: float


class WindowShape(NamedTuple):
    """A window's cells: copies of one rectangle, which do not overlap, at some offsets from its corner."""

    angle: float  # by which the query is turned
    rectangle: tuple[int, int]
    offsets: NDArray[np.int64]  # [copy] -> row, column

    @property
    def box(self) -> tuple[int, int]:
        """The rows and columns that the window spans."""
        rows, columns = (self.offsets.max(axis=0) + self.rectangle).tolist()
        return rows, columns

    @property
    def mask(self) -> NDArray[np.bool_]:
        """Which cells of the box belong to the window."""
        mask = np.zeros(self.box, bool)
        for row, column in self.offsets.tolist():
            mask[row : row + self.rectangle[0], column : column + self.rectangle[1]] = True
        return mask


def extent_of(query: CodeMatrix) -> Extent:
    """The query's rectangle if that is long. Otherwise the rectangle that has its tissue's second moments."""
    rows, columns = query.shape
    if max(rows, columns) >= _LEAST_ASPECT * min(rows, columns):
        return Extent(max(rows, columns), min(rows, columns), 90.0 * (rows > columns))
    variances, axes = np.linalg.eigh(np.cov(query.tissue.nonzero(), bias=True))
    width, length = np.sqrt(12 * variances + 1).round(6).tolist()
    return Extent(length, width, round(math.degrees(math.atan2(*axes[:, 1])), 6) % 180)


def window_shapes(query: CodeMatrix, turn: bool) -> list[WindowShape]:
    """The query's own rectangle, then the turned windows. None has more cells than the first."""
    shapes = [WindowShape(0.0, query.shape, np.zeros((1, 2), np.int64))]
    if not turn or (query.shape[0] == query.shape[1] and query.tissue.all()):
        return shapes
    length, width, own = extent_of(query)
    if length < _LEAST_ASPECT * width:
        return shapes
    # The thinner the query, the sooner its ends leave a window that is turned a little too far.
    step = 180 / (4 if length < 3 * width else 8 if length < 8 * width else 12)
    area = min(round(length * width), query.tissue.size)
    for direction in np.arange(0, 180, step).tolist():
        angle = (direction - own) % 180
        if min(angle, 180 - angle) >= step / 2:
            shapes.append(WindowShape(angle, *_band(length, width, direction, area)))
    return shapes


def outline(query: CodeMatrix, hit: np.void) -> NDArray[np.float64]:
    """The four corners of a hit, each as (column, row) in cells of its slide's grid."""
    length, width, direction = float(hit["columns"]), float(hit["rows"]), 0.0
    centre = np.array([hit["column"] + length / 2, hit["row"] + width / 2])
    if hit["angle"]:
        length, width, direction = extent_of(query)
    radians = math.radians(direction + hit["angle"])
    axes = np.array([[math.cos(radians), math.sin(radians)], [-math.sin(radians), math.cos(radians)]])
    corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * (length / 2, width / 2)
    turned: NDArray[np.float64] = centre + corners @ axes
    return turned.round(9)


def _band(
    length: float, width: float, direction: float, area: int
) -> tuple[tuple[int, int], NDArray[np.int64]]:
    """A turned rectangle of at most `area` cells, as one run in each row or column that it crosses."""
    down, across = math.sin(math.radians(direction)), math.cos(math.radians(direction))
    steep = abs(down) > abs(across) - 1e-9
    along, slope = (abs(down), across / down) if steep else (abs(across), down / across)
    run = max(round(width / along), 1)
    steps = np.arange(max(min(round(length * along), area // run), 1))
    drift = np.floor(steps * slope + 0.5 + 1e-9).astype(np.int64)
    if not drift.any():
        return (len(steps), run) if steep else (run, len(steps)), np.zeros((1, 2), np.int64)
    offsets = np.stack([steps, drift - drift.min()], axis=1)
    return ((1, run), offsets) if steep else ((run, 1), offsets[:, ::-1].copy())
