"""A part of a slide as requests spell it, and the limits on what they may hold."""

from typing import Annotated, Any, Self

import msgspec
import shapely
from msgspec import Meta

from wsidask.annotations import MAX_COORDINATE_PX
from wsidask.archive.hits import Hit
from wsidask.region import Region
from wsidask.reports.frames import Box, Frame
from wsidask.reports.report import slanted_outline
from wsidask.storage import Location

MAX_VERTICES = 10_000

type Coordinate = Annotated[float, Meta(ge=-MAX_COORDINATE_PX, le=MAX_COORDINATE_PX)]
type Side = Annotated[float, Meta(gt=0, le=MAX_COORDINATE_PX)]
type Resolution = Annotated[float, Meta(ge=0.01, le=1000)]
type Sides = tuple[Coordinate, Coordinate, Side, Side]
type Polygon = Annotated[
    tuple[tuple[Coordinate, Coordinate], ...], Meta(min_length=3, max_length=MAX_VERTICES)
]


class Place(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A box or a polygon in level-0 pixels or, with neither, a whole slide."""

    slide: str
    box: Sides | None = None
    polygon: Polygon | None = None
    snapshot: bool = False
    """Take the whole of an outside file as a picture of one field, and not as a slide."""
    mpp: Resolution | None = None
    """For an outside file that states no resolution."""

    @classmethod
    def of(cls, hit: Hit) -> Self:
        if outline := slanted_outline(hit):
            return cls(hit.slide_id, polygon=outline)
        return cls(hit.slide_id, (hit.x, hit.y, hit.width, hit.height))

    def region(self, location: Location) -> Region:
        polygon = None
        if self.polygon:  # A hand-drawn outline may cross itself.
            polygon = shapely.make_valid(shapely.Polygon(self.polygon), method="structure")
        x, y, width, height = self.box or (None,) * 4
        return Region(location, x, y, width, height, polygon)

    def frame(self, extent: Box, mpp: float | None) -> Frame:
        """How to picture it as it was drawn, on a slide of this extent and stated resolution."""
        mpp = mpp or self.mpp
        if not (bounds := self.region(self.slide).bounds):
            return Frame(extent, mpp)
        left, top, right, bottom = bounds
        box = Box(left, top, right - left, bottom - top)
        return Frame.around(box, mpp, (self.polygon,) if self.polygon else ())


def described(frame: Frame) -> dict[str, Any]:
    """What a page needs to draw a frame."""
    rows = frame.strip.rows if frame.strip else 1
    return frame._asdict() | {"size": frame.size, "rows": rows, "scale_bar": frame.scale_bar}
