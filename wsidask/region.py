"""A marked part of a slide, and the grid cells that it stands for."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from wsidask.errors import InputError, NoTissueError
from wsidask.lazy_types import Annotation, BaseGeometry, Slide
from wsidask.storage import Location, StorageOptions, redact


class SlideOpener(Protocol):
    def open_slide(self, slide: Location) -> Slide: ...


@dataclass(frozen=True, repr=False)
class Region:
    """A box or a polygon in level-0 pixels, or an annotation, on a slide. With none, the whole slide."""

    slide: Location
    """A slide's id in the archive, or the URL of any slide."""
    x: float | None = None
    y: float | None = None
    width: float | None = None
    height: float | None = None
    polygon: BaseGeometry | None = None
    name: str = ""
    annotation: Annotation | None = None
    opener: Callable[[], Slide] | None = field(default=None, compare=False, kw_only=True)
    """Opens its slide. An archive gives one to each region that it hands out."""

    def __post_init__(self) -> None:
        given = [side for side in (self.x, self.y, self.width, self.height) if side is not None]
        forms = bool(given) + (self.polygon is not None) + (self.annotation is not None)
        if 0 < len(given) < 4 or forms > 1:
            raise InputError("a region takes either x, y, width and height, or a polygon, or an annotation")
        if self.annotation is not None and not hasattr(self.annotation, "on"):
            raise InputError("a region's annotation must be one of those that read_annotations returns")
        if given and not (all(map(math.isfinite, given)) and min(given[2:]) > 0):
            raise InputError(f"a box needs finite sides above zero, not {','.join(map(str, given))}")
        if self.polygon is not None and not getattr(self.polygon, "area", 0) > 0:
            raise InputError("a region's polygon must be a Shapely geometry that encloses some area")

    def __repr__(self) -> str:
        return f"Region({redact(str(self.slide))!r}, bounds={self.bounds})"

    def __getstate__(self) -> dict[str, object]:
        """No archive, and so no credential, travels with it to another process."""
        return vars(self) | {"opener": None}

    def pixels(
        self,
        max_px: int = 1024,
        *,
        archive: SlideOpener | None = None,
        storage_options: StorageOptions | None = None,
    ) -> NDArray[np.uint8]:
        """Its bounding box as RGB, scaled down to at most `max_px` a side.

        A region that you made with a slide's id, and not with a file, needs the `archive` that has the slide.
        """
        from wsidask.slides import open_slide

        if archive is not None:
            slide = archive.open_slide(self.slide)
        else:
            slide = self.opener() if self.opener else open_slide(self.slide, storage_options)
        with slide:
            x, y, width, height = self.on(slide.origin_px).box(slide.width_px, slide.height_px)
            scale = min(1, max_px / max(width, height))
            return slide.read_region(
                x, y, width, height, *(max(round(side * scale), 1) for side in (width, height))
            )

    def on(self, origin_px: tuple[int, int]) -> Region:
        """With its annotation as a polygon, now that it is known where the slide's scanned area begins."""
        if self.annotation is None:
            return self
        return Region(
            self.slide,
            polygon=self.annotation.on(origin_px),
            name=self.name or self.annotation.name,
            opener=self.opener,
        )

    @property
    def bounds(self) -> tuple[float, float, float, float] | None:
        """Left, top, right and bottom; None for the whole slide."""
        if shape := self.annotation.shape if self.annotation else self.polygon:
            return shape.bounds
        if self.x is None or self.y is None or self.width is None or self.height is None:
            return None
        return self.x, self.y, self.x + self.width, self.y + self.height

    def box(self, width_px: int, height_px: int) -> tuple[float, float, float, float]:
        """Left, top, width and height of the part of its bounds that lies on a slide of this size."""
        left, top, right, bottom = self.bounds or (0, 0, width_px, height_px)
        if left >= width_px or top >= height_px or right <= 0 or bottom <= 0:
            raise NoTissueError(
                f"the region {left:g},{top:g},{right - left:g},{bottom - top:g} lies outside "
                f"{redact(str(self.slide))}, which is {width_px} x {height_px} px"
            )
        left, top = max(left, 0), max(top, 0)
        return left, top, min(right, width_px) - left, min(bottom, height_px) - top

    def cells(
        self, width_px: int, height_px: int, shape: tuple[int, int], cell_px: float
    ) -> NDArray[np.bool_]:
        """Which cells of the slide's grid have their centre inside. At least the nearest one does."""
        inside = np.zeros(shape, bool)
        left, top, width, height = self.box(width_px, height_px)
        right, bottom = left + width, top + height
        if not inside.size:
            raise InputError(f"{redact(str(self.slide))} is smaller than one tile of {cell_px:.0f} px")
        rows = _centred(top, bottom, cell_px, inside.shape[0])
        columns = _centred(left, right, cell_px, inside.shape[1])
        inside[rows, columns] = (
            True if self.polygon is None else _covered(self.polygon, rows, columns, cell_px)
        )
        return inside


def _centred(start_px: float, stop_px: float, cell_px: float, count: int) -> slice:
    start, stop = (min(max(math.ceil(edge / cell_px - 0.5), 0), count) for edge in (start_px, stop_px))
    if start == stop:
        start = min(max(int((start_px + stop_px) / 2 / cell_px), 0), count - 1)
    return slice(start, max(stop, start + 1))


def _covered(polygon: BaseGeometry, rows: slice, columns: slice, cell_px: float) -> NDArray[np.bool_]:
    import shapely

    y, x = (np.mgrid[rows, columns] + 0.5) * cell_px
    covered: NDArray[np.bool_] = shapely.intersects_xy(polygon, x, y)
    if not covered.any():
        point = shapely.point_on_surface(polygon)
        covered.flat[np.argmin(np.hypot(x - point.x, y - point.y))] = True
    return covered
