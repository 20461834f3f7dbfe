"""Queries that must be encoded first: images, and regions of slides that are not in the archive."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from wsidask.archive.version import Version
from wsidask.catalogue.entry import Entry
from wsidask.errors import InputError, SlideError
from wsidask.ingest.encode import encode_cells
from wsidask.matrix import CodeMatrix, Window
from wsidask.queries.query import Query
from wsidask.region import Region, bounding_window, grid_shape
from wsidask.search import MAX_QUERY_TILES
from wsidask.slides import Slide, Tiling, digest, image_slide, open_slide, stat
from wsidask.slides.tiling import MAX_ENLARGEMENT
from wsidask.storage import Location, public_url
from wsidask.tables import barcode_patient, feature_names

type Image = Location | NDArray[np.uint8]


def of_image(source: Version, image: Image, mpp: float | None) -> Query:
    if hasattr(image, "__array_interface__"):
        rgb = np.asarray(image)
        return replace(
            _of_picture(source, image_slide(rgb), rgb, mpp, None), open_slide=partial(image_slide, rgb)
        )
    if not isinstance(image, str) and not hasattr(image, "__fspath__"):
        raise InputError(
            f"a query is a Region, a CodeMatrix, an RGB array or a file, not {type(image).__name__}"
        )
    try:
        with open_slide(image, source.slide_options) as slide:
            query = _of_picture(source, slide, image, mpp, _own(source, public_url(image)))
        return replace(query, open_slide=partial(open_slide, image, source.slide_options))
    except SlideError as error:
        raise type(error)(f"{public_url(image)}: {error}") from None


def of_region(source: Version, region: Region, location: Location, mpp: float | None) -> Query:
    file = stat(location, source.slide_options)
    own = _own(source, file.url)
    if twins := [entry for entry in source.snapshot.entries if entry.size == file.size and not own]:
        content = digest(file, source.slide_options)
        own = next((entry for entry in twins if entry.digest == content), None)
    try:
        with open_slide(file, source.slide_options) as slide:
            mpp, region = _resolution(source, slide, mpp, own), region.on(slide.origin_px)
            size, cell_px = (slide.width_px, slide.height_px), source.recipe.cell_px(mpp)
            inside = region.cells(*size, grid_shape(*size, cell_px), cell_px)
            window = bounding_window(inside)
            matrix, notes = _encode(source, slide, mpp, window)
    except SlideError as error:
        raise type(error)(f"{file.url}: {error}") from None
    marked = CodeMatrix(matrix.codes, matrix.tissue & inside)[window.slices]
    patient = own.patient if own else barcode_patient(file.url.rpartition("/")[2])
    return Query(
        marked,
        region,
        mpp,
        own,
        patient,
        region.bounds is None,
        region.name,
        notes,
        box=(window.column * cell_px, window.row * cell_px, window.columns * cell_px, window.rows * cell_px),
        open_slide=partial(open_slide, file, source.slide_options),
    )


def _own(source: Version, url: str) -> Entry | None:
    """The slide at this URL, or the features that were imported for it."""
    imported = filter(None, map(source.snapshot.by_id.get, feature_names(url.rpartition("/")[2])))
    return next(iter(source.snapshot.names.exact(url)), None) or next(imported, None)


def _of_picture(source: Version, slide: Slide, image: Image, mpp: float | None, own: Entry | None) -> Query:
    mpp = _resolution(source, slide, mpp, own)
    cell_px, width, height = source.recipe.cell_px(mpp), slide.width_px, slide.height_px
    if (width // cell_px) * (height // cell_px) > MAX_QUERY_TILES:
        raise InputError(
            f"the image covers more than {MAX_QUERY_TILES:,} tiles; give it as --slide, with or without --box"
        )
    if min(width, height) < cell_px / 2:
        raise InputError(
            f"the image is {width} x {height} px, but at {mpp:g} µm/px a query needs "
            f"at least {math.ceil(cell_px / 2)} px a side, which is half a tile"
        )
    padding: tuple[str, ...] = ()
    if min(width, height) < int(cell_px):
        margins = [(0, max(math.ceil(cell_px) - side, 0)) for side in (height, width)]
        rgb = slide.read_region(0, 0, width, height, width, height)
        slide = image_slide(np.pad(rgb, [*margins, (0, 0)], mode="symmetric"))
        padding = ("The image is smaller than a tile, so it was mirrored to fill one.",)
    # A cell is seldom a whole number of pixels, so a crop of whole cells may fall short by a fraction of one.
    sides = slide.width_px, slide.height_px
    stretch = max(1, *((math.ceil((side + 1) / cell_px) - 1) * cell_px / side for side in sides))
    matrix, notes = _encode(source, slide, mpp * stretch, None)
    return Query(
        matrix,
        image,
        mpp,
        own,
        own.patient if own else None,
        notes=padding + notes,
        box=(0, 0, width, height),
    )


def _resolution(source: Version, slide: Slide, given: float | None, own: Entry | None) -> float:
    mpp = (own.mpp if own else None) or slide.mpp or given
    if mpp is None:
        raise InputError("the query states no resolution; give its µm/px with --mpp (mpp= in Python)")
    if mpp > (coarsest := MAX_ENLARGEMENT * source.recipe.tile_mpp):
        raise InputError(
            f"the query has {mpp:g} µm/px; take it at higher magnification, {coarsest:g} µm/px or finer"
        )
    return mpp


def _encode(
    source: Version, slide: Slide, mpp: float, window: Window | None
) -> tuple[CodeMatrix, tuple[str, ...]]:
    model = source.snapshot.model
    tiling = Tiling(slide, model.recipe, mpp, model.input_px, window)
    matrix = CodeMatrix.scatter(*encode_cells(model, tiling.shape, tiling.batches(), hashed=True))
    lost = int(tiling.tissue.sum()) - matrix.tiles
    if lost and not matrix.tiles:
        raise SlideError("every tissue tile of the query is damaged")
    return matrix, (f"{lost} tiles of the query are damaged and were left out.",) if lost else ()
