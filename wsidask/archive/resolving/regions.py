"""A region as a query: the cells of its grid where they fit the region, and else its own pixels."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from wsidask.archive.version import Version
from wsidask.catalogue.entry import Entry
from wsidask.errors import InputError, WsidaskError
from wsidask.matrix import CodeMatrix, bounding_window, grid_shape
from wsidask.queries.query import Query
from wsidask.queries.scales import finer_advice, suitable, tile_um, too_coarse
from wsidask.recipe import Recipe
from wsidask.region import Region
from wsidask.search import MAX_QUERY_TILES

if TYPE_CHECKING:
    from wsidask.slides import Slide

_FITTING = 0.5
"""Cells stand for a region if they cover this share of it, and it covers this share of them."""
_OTHER_TISSUE = 0.2
"""Cells that cover less of a region than this never stand for it."""
_ALWAYS_FITTING_CELLS = 1024


class MarkedSlide(NamedTuple):
    """The slide that a region lies on."""

    width_px: int
    height_px: int
    origin_px: tuple[int, int]
    mpp: float | None
    open_slide: Callable[[], Slide]
    own: Entry | None
    patient: str | None
    stored: Entry | None = None
    """The entry whose stored codes are this slide's."""

    @classmethod
    def indexed(cls, source: Version, entry: Entry) -> Self:
        opener = partial(source.open_slide, entry)
        return cls(
            entry.width_px, entry.height_px, entry.origin_px, entry.mpp, opener, entry, entry.patient, entry
        )


def searchable(source: Version, tile_mpp: float | None) -> list[Recipe]:
    """The scale that is asked for, or else those that have codes, the main one first."""
    versions = [source.at(scale) for scale in ([tile_mpp] if tile_mpp else source.scales)]
    return [version.recipe for version in versions if version.snapshot.segments] or [versions[0].recipe]


def of_region(source: Version, slide: MarkedSlide, region: Region, tile_mpp: float | None) -> Query:
    """At the most suitable scale at which it has no more tiles than a query may."""
    region = replace(region.on(slide.origin_px), opener=slide.open_slide)
    recipes, whole = searchable(source, tile_mpp), region.bounds is None
    if slide.stored and (whole or not slide.mpp or slide.stored.imported):
        recipes = [r for r in recipes if _has_codes(source.at(r.tile_mpp), slide.stored)] or recipes
    elif slide.mpp:
        side_um = min(region.box(slide.width_px, slide.height_px)[2:]) * slide.mpp
        if not (fitting := suitable(recipes, slide.mpp, side_um)):
            raise too_coarse(recipes, slide.mpp)
        recipes = fitting
    for recipe in recipes:
        marked = Query.blank(
            region,
            mpp=slide.mpp,
            own=slide.own,
            patient=slide.patient,
            whole=whole,
            name=region.name,
            tile_mpp=recipe.tile_mpp,
            open_slide=slide.open_slide,
        )
        query = _with_codes(source.at(recipe.tile_mpp), slide, marked)
        if whole or query.matrix.tiles <= MAX_QUERY_TILES:
            break
    return query


def _with_codes(source: Version, slide: MarkedSlide, query: Query) -> Query:
    region, size = query.given, (slide.width_px, slide.height_px)
    stored = None
    if slide.stored and (query.whole or not slide.mpp or _has_codes(source, slide.stored)):
        stored = source.snapshot.matrix(slide.stored)
    cell_px = (
        source.cell_px(slide.stored) if stored and slide.stored else source.recipe.cell_px(slide.mpp or 1)
    )
    shape = stored.shape if stored else grid_shape(*size, cell_px)
    if not all(shape) or (slide.stored and not stored):
        return _from_pixels(source, query, size)
    inside = region.cells(*size, shape, cell_px)
    covered, filled = (1.0, 1.0) if query.whole else _overlap(region, size, inside, cell_px)
    fits, window = min(covered, filled) >= _FITTING, bounding_window(inside)
    if stored:
        matrix = CodeMatrix(stored.codes, stored.tissue & inside)[window.slices]
        on_grid = replace(query, matrix=matrix, box=window.box(cell_px), window=window)
    elif fits:
        from wsidask.archive.resolving.pixel_codes import read_cells

        on_grid = read_cells(source, query, inside)
    else:
        return _from_pixels(source, query, size)
    if fits and (on_grid.matrix.tiles or covered > 1 - _OTHER_TISSUE):
        return on_grid
    try:
        return replace(_from_pixels(source, query, size), window=window if covered >= _FITTING else None)
    except WsidaskError as error:
        if covered < _OTHER_TISSUE:
            raise InputError(
                f"no stored tile covers the region, and its pixels cannot be read: {error}"
            ) from None
        box = ",".join(str(round(side)) for side in window.box(cell_px))
        note = f"The nearest tiles ({box}) were searched, as the region's own pixels cannot be read: {error}."
        if (side_um := min(region.box(*size)[2:]) / cell_px * tile_um(source.recipe)) < tile_um(
            source.recipe
        ) / 2:
            note += f" {finer_advice(source.recipe, slide.mpp, side_um)}"
        return replace(on_grid, notes=(note,))


def _from_pixels(source: Version, query: Query, size: tuple[int, int]) -> Query:
    from wsidask.archive.resolving.pixel_codes import read_region

    return read_region(source, query, query.given.box(*size))


def _has_codes(source: Version, entry: Entry) -> bool:
    return bool(entry.coding(source.snapshot.scale).key)


def _overlap(
    region: Region, size: tuple[int, int], inside: NDArray[np.bool_], cell_px: float
) -> tuple[float, float]:
    """The share of a region that its cells cover, and the share of the cells that it covers."""
    if (count := np.count_nonzero(inside)) > _ALWAYS_FITTING_CELLS:
        return 1.0, 1.0
    x, y, width, height = region.box(*size)
    tops, lefts = (cells * cell_px for cells in inside.nonzero())
    if region.polygon is None:
        across = np.minimum(lefts + cell_px, x + width) - np.maximum(lefts, x)
        down = np.minimum(tops + cell_px, y + height) - np.maximum(tops, y)
        shared, area = across.clip(0) @ down.clip(0), width * height
    else:
        import shapely

        polygon = shapely.make_valid(region.polygon) & shapely.box(x, y, x + width, y + height)
        cells = shapely.union_all(shapely.box(lefts, tops, lefts + cell_px, tops + cell_px))
        shared, area = (polygon & cells).area, polygon.area
    return float(shared / (area or 1)), float(shared / (count * cell_px**2))
