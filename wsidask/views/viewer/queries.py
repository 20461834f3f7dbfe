"""Searches as requests spell them, and their limits."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Semaphore
from typing import Annotated, cast

import msgspec
import shapely
from msgspec import Meta

from wsidask.annotations import MAX_COORDINATE_PX
from wsidask.archive.hits import Hits
from wsidask.archive.searching import SearchOptions
from wsidask.errors import InputError, SlideError
from wsidask.recipe import check_mpp
from wsidask.region import Region
from wsidask.reports.pictures import read, whole
from wsidask.reports.report import REPORT_PX
from wsidask.search import MAX_QUERY_TILES
from wsidask.slides import image_slide, open_slide
from wsidask.tables import parse_where
from wsidask.views.viewer.live import Live

MAX_K = 200
MAX_VERTICES = 10_000
MAX_UPLOAD_BYTES = 64 << 20
MAX_UPLOAD_PIXELS = 64_000_000
MAX_UPLOAD_TILES = 4096
LIMITS = {
    "k": MAX_K,
    "vertices": MAX_VERTICES,
    "region_tiles": MAX_QUERY_TILES,
    "upload_bytes": MAX_UPLOAD_BYTES,
    "upload_pixels": MAX_UPLOAD_PIXELS,
    "upload_tiles": MAX_UPLOAD_TILES,
}
_DECODING = Semaphore(2)

type Coordinate = Annotated[float, Meta(ge=-MAX_COORDINATE_PX, le=MAX_COORDINATE_PX)]
type Side = Annotated[float, Meta(gt=0, le=MAX_COORDINATE_PX)]
type Sides = tuple[Coordinate, Coordinate, Side, Side]
type Terms = Annotated[tuple[str, ...], Meta(max_length=100)]
type Count = Annotated[int, Meta(ge=1, le=MAX_K)]
type Ring = Annotated[list[tuple[Coordinate, Coordinate]], Meta(min_length=3, max_length=MAX_VERTICES)]


class Options(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    k: Count = 20
    distance: str = "near"
    proposals: str | None = None
    effort: Annotated[float, Meta(gt=0, le=100)] = 1.0
    where: Terms = ()
    include_own: bool = False
    per_slide: Count = 3
    per_patient: Count | None = None

    @property
    def keywords(self) -> SearchOptions:
        keywords = {name: getattr(self, name) for name in Options.__struct_fields__}
        return cast(SearchOptions, keywords | {"where": parse_where(self.where)})


class RegionQuery(Options, kw_only=True):
    slide: str
    box: Sides | None = None
    polygon: Ring | None = None

    def run(self, live: Live) -> Hits:
        polygon = None
        if self.polygon:  # A hand-drawn outline may cross itself.
            polygon = shapely.make_valid(shapely.Polygon(self.polygon), method="structure")
        x, y, width, height = self.box or (None,) * 4
        region = Region(live.entry(self.slide).slide_id, x, y, width, height, polygon)
        return live.archive.search(region, **self.keywords)


class ImageQuery(Options, kw_only=True):
    mpp: float | None = None

    def run(self, live: Live, upload: bytes) -> Hits:
        check_mpp(self.mpp)
        with _DECODING, TemporaryDirectory() as folder:
            file = Path(folder, "snapshot.bmp" if upload.startswith(b"BM") else "snapshot")
            file.write_bytes(upload)
            try:
                with open_slide(file) as slide:
                    extent, mpp = whole(slide), slide.mpp or self.mpp
                    if mpp is None:
                        raise InputError("the picture states no resolution; give its µm/px as mpp")
                    _check_size(slide.width_px, slide.height_px, live.archive.recipe.cell_px(mpp))
                    rgb = read(slide, extent, max(slide.width_px, slide.height_px))
            except SlideError as error:
                raise InputError(f"cannot read the picture: {error}") from None
            hits = live.archive.search(rgb, mpp=mpp, **self.keywords)
        # A kept search holds no more of the upload than its report shows.
        small = read(image_slide(rgb), extent, REPORT_PX)
        hits.query = replace(hits.query, given=small, mpp=mpp * extent.width / small.shape[1])
        return hits


def _check_size(width_px: int, height_px: int, cell_px: float) -> None:
    if width_px * height_px > MAX_UPLOAD_PIXELS:
        raise InputError(f"the picture has more than {MAX_UPLOAD_PIXELS:,} pixels; crop it")
    if max(1, width_px // cell_px) * max(1, height_px // cell_px) > MAX_UPLOAD_TILES:
        raise InputError(f"the picture covers more than {MAX_UPLOAD_TILES:,} tiles; check its resolution")
