"""Valid polygons from the outlines that people draw."""

from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray

from wsidask.errors import InputError

type Shape = shapely.Polygon | shapely.MultiPolygon
type Points = NDArray[np.float64]

MAX_COORDINATE_PX = 1e8
MAX_DEPTH = 32
TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"


class Drawn(NamedTuple):
    """A region as its file gives it. The shape is empty for a point or a line."""

    name: str | None
    label: str | None
    shape: Shape
    cropped: bool = False


def checked(coordinates: ArrayLike) -> Points:
    given = np.asarray(coordinates, np.float64)
    points: Points = given[:, [0, 1]] if given.size else np.empty((0, 2))
    if not (np.abs(points) <= MAX_COORDINATE_PX).all():
        raise InputError(f"a coordinate is not a number of pixels up to {MAX_COORDINATE_PX:,.0f}")
    return points


def rectangle(points: Points) -> Points:
    """A rectangle's outline, whether it is given by two opposite corners or by all four in any order."""
    if len(points) > 4:  # Real ImageScope files also mark freehand outlines as rectangles.
        return points
    hull = shapely.MultiPoint(points).convex_hull
    return np.asarray(shapely.get_coordinates(hull.envelope if len(points) == 2 else hull))


def ellipse(centre: Points, half_axes: Points) -> Points:
    """The outline of an ellipse, from the two vectors that lead from its centre along its axes."""
    angles = np.linspace(0, 2 * np.pi, 128, endpoint=False)
    return np.asarray(centre + np.stack([np.cos(angles), np.sin(angles)], 1) @ half_axes)


def spline(points: Points) -> Points:
    """The closed centripetal Catmull-Rom curve through points, which is the kind that ASAP draws."""
    points = np.compress((points != np.roll(points, 1, axis=0)).any(axis=1), points, axis=0)
    if len(points) < 3:
        return points
    ahead = np.roll(points, -1, axis=0) - points
    span = np.sqrt(np.linalg.norm(ahead, axis=1, keepdims=True))
    behind, last_span = np.roll(ahead, 1, axis=0), np.roll(span, 1, axis=0)
    velocity = behind / last_span + ahead / span - (behind + ahead) / (last_span + span)
    leaving, arriving = span * velocity, span * np.roll(velocity, -1, axis=0)
    t = np.linspace(0, 1, 8, endpoint=False)[:, None, None]
    curve = points + t**2 * (3 - 2 * t) * ahead + t * (1 - t) * ((1 - t) * leaving - t * arriving)
    return np.asarray(curve.swapaxes(0, 1).reshape(-1, 2))


def enclosed(outline: ArrayLike) -> Shape:
    """All that an outline encloses, even if it crosses itself or overshoots its start."""
    points = checked(outline)
    if len(points) < 3:
        return shapely.Polygon()
    repaired = shapely.make_valid(shapely.Polygon(points), method="structure", keep_collapsed=False)
    # The repair can leave parts that share an edge.
    return union_of(list(shapely.get_parts(repaired)))


def union_of(shapes: list[Any], less: list[Any] | None = None) -> Shape:
    union = shapes[0] if len(shapes) == 1 else shapely.union_all(shapes)
    if less:
        union = union.difference(shapely.union_all(less))
    return union if isinstance(union, shapely.Polygon | shapely.MultiPolygon) else shapely.Polygon()
