"""From what the user marked to a code matrix."""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from wsidask.archive.hits import Hit
from wsidask.archive.version import Version
from wsidask.catalogue.entry import Entry
from wsidask.errors import NotFoundError, NoTissueError
from wsidask.matrix import CodeMatrix
from wsidask.queries.query import Query
from wsidask.recipe import check_mpp
from wsidask.region import Region, bounding_window
from wsidask.storage import Location, redact

type Image = Location | NDArray[np.uint8]
type QueryLike = Region | Hit | CodeMatrix | Image


def resolve(
    source: Version, given: QueryLike, mpp: float | None = None, tile_mpp: float | None = None
) -> Query:
    """The codes of anything that a user marks, at the scale `tile_mpp` or else at the one that suits it."""
    check_mpp(mpp)
    if isinstance(given, Hit):
        given, tile_mpp = given.to_region(), tile_mpp or given.tile_mpp
    source = source.at(tile_mpp)
    if isinstance(given, CodeMatrix):
        query = Query(given, given)
    elif isinstance(given, Region):
        query = _of_region(source, given, mpp)
    elif (
        isinstance(given, str) and (entry := source.snapshot.by_id.get(given)) and not _is_file(source, given)
    ):
        query = _of_entry(source, entry, Region(given))
    else:
        from wsidask.archive.outside import of_image

        query = of_image(source, given, mpp)
    if not query.matrix.tiles:
        raise NoTissueError("the query holds no tissue, only glass; mark a region with tissue in it")
    return replace(query, tile_mpp=source.recipe.tile_mpp)


def _indexed(source: Version, slide: Location) -> Entry | None:
    """The slide's entry, or None for a file outside the archive, even one named like a slide in it."""
    if (entry := source.exact(slide)) or _is_file(source, slide):
        return entry
    try:
        return source.entry(slide)
    except NotFoundError:
        raise NotFoundError(f"{redact(str(slide))} is neither in the archive nor a file") from None


def _of_region(source: Version, region: Region, mpp: float | None) -> Query:
    entry = _indexed(source, region.slide)
    if entry and (entry.state != "failed" or mpp is None):
        return _of_entry(source, entry, region)
    from wsidask.archive.outside import of_region

    return of_region(source, region, entry.url if entry else region.slide, mpp)


def _of_entry(source: Version, entry: Entry, region: Region) -> Query:
    """A region of an indexed slide is cut from its stored codes, with no pixel read."""
    matrix, region = source.snapshot.matrix(entry), region.on(entry.origin_px)
    inside = region.cells(entry.width_px, entry.height_px, matrix.shape, source.cell_px(entry))
    window = bounding_window(inside)
    left, top, width, height = (
        cells * source.cell_px(entry) for cells in (window.column, window.row, window.columns, window.rows)
    )
    return Query(
        CodeMatrix(matrix.codes, matrix.tissue & inside)[window.slices],
        region,
        entry.mpp,
        entry,
        entry.patient,
        whole=region.bounds is None,
        name=region.name,
        box=(left, top, width, height),
        window=window,
        open_slide=partial(source.open_slide, entry),
    )


def _is_file(source: Version, location: Location) -> bool:
    from wsidask.slides import stat

    try:
        stat(location, source.slide_options)
    except NotFoundError:
        return False
    return True
