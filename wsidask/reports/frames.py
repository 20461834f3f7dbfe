"""How a region is laid out as a picture: as its box or, if it is long and thin, folded into rows."""

import math
from typing import NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray

THIN = 3
"""A region at least this many times as long as it is wide is folded."""
MAX_ROWS = 16
ROW_GAP = 0.06
"""Between the rows of a folded picture, as a share of a row's height."""

type Ring = tuple[tuple[float, float], ...]
type Outline = tuple[Ring, ...]
"""Closed rings of x, y in level-0 pixels. A ring inside another is a hole."""


class Box(NamedTuple):
    """In level-0 pixels."""

    x: float
    y: float
    width: float
    height: float

    @property
    def ring(self) -> Ring:
        right, bottom = self.x + self.width, self.y + self.height
        return (self.x, self.y), (right, self.y), (right, bottom), (self.x, bottom)


class Strip(NamedTuple):
    """A long rectangle at any angle, in level-0 pixels."""

    x: float
    y: float
    """Its centre."""
    length: float
    width: float
    degrees: float
    """From the x axis to its long side, clockwise on the screen."""

    @property
    def rows(self) -> int:
        """Into how many pieces it is cut, so that they stack to about a square."""
        return min(MAX_ROWS, max(1, round(math.sqrt(self.length / self.width))))

    @property
    def folded(self) -> tuple[float, float]:
        """The width and height of the stacked pieces."""
        return self.length / self.rows, self.width * (self.rows + ROW_GAP * (self.rows - 1))


class Frame(NamedTuple):
    """A region of a slide, and the way to picture it."""

    box: Box
    mpp: float | None = None
    outline: Outline = ()
    """The region's shape, if it does not fill its box."""
    strip: Strip | None = None

    @classmethod
    def around(cls, box: Box, mpp: float | None, outline: Outline = ()) -> Self:
        """The frame of a region, which is a strip if the region is thin."""
        points = np.array([point for ring in outline or [box.ring] for point in ring], np.float64)
        (x, y), sides, degrees = cv2.minAreaRect((points - box[:2]).astype(np.float32))
        if not max(sides) >= (THIN - 0.01) * min(sides) > 0:
            return cls(box, mpp, outline)
        degrees = 90 - (90 - round(degrees + 90 * (sides[1] > sides[0]), 2)) % 180
        measures = (round(value, 1) for value in (box.x + x, box.y + y, max(sides), min(sides)))
        return cls(box, mpp, outline, Strip(*measures, degrees))  # type: ignore[call-arg]

    @property
    def size(self) -> tuple[float, float]:
        """The picture's width and height, in level-0 pixels."""
        return self.strip.folded if self.strip else (self.box.width, self.box.height)

    @property
    def scale_bar(self) -> tuple[str, float] | None:
        """A round length and its share of the picture's width, which is at most a half."""
        if not self.mpp:
            return None
        width_um = self.size[0] * self.mpp
        decade = 10 ** math.floor(math.log10(width_um / 2))
        length_um = decade * next((step for step in (5, 2) if step * decade <= width_um / 2), 1)
        return f"{length_um / 1000:g} mm" if length_um >= 1000 else f"{length_um:g} µm", length_um / width_um


def outline_of(cells: NDArray[np.bool_], box: Box) -> Outline:
    """The edge of the marked cells of a grid that covers a box. Empty if they fill it."""
    if cells.all() or not cells.any():
        return ()
    import shapely

    steps = np.diff(np.pad(cells, [(0, 0), (1, 1)]).astype(np.int8))
    (rows, starts), stops = np.nonzero(steps > 0), np.nonzero(steps < 0)[1]
    shape = shapely.union_all(shapely.box(starts, rows, stops, rows + 1)).simplify(0)
    cell_px = np.divide(box[2:], cells.shape[::-1])
    return tuple(
        tuple(map(tuple, (shapely.get_coordinates(ring)[:-1] * cell_px + box[:2]).round().tolist()))
        for ring in shapely.get_rings(shapely.get_parts(shape))
    )
