"""Giving a query its codes by encoding pixels: the cells of a slide's grid, or all of a box."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product

import numpy as np
from numpy.typing import NDArray

from wsidask.archive.version import Version
from wsidask.errors import InputError, SlideError
from wsidask.matrix import CodeMatrix, bounding_window
from wsidask.progress import query_progress
from wsidask.queries.canvas import Canvas, Offset
from wsidask.queries.foreign import is_foreign
from wsidask.queries.query import Box, Query
from wsidask.queries.scales import finer_advice, tile_um
from wsidask.region import Region
from wsidask.slides import Pixels, Slide, Tiling

_SMALLEST = 1 / 8
"""Of a tile's side. Fewer pixels have no texture to speak of."""


def read_cells(source: Version, query: Query, inside: NDArray[np.bool_]) -> Query:
    """With the codes that indexing would give these cells of its slide."""
    opener, mpp = _readable(query)
    model, window = source.snapshot.model, bounding_window(inside)
    tissue, rows = np.zeros(inside.shape, bool), dict[int, NDArray[np.float32]]()
    with opener() as slide:
        tiling = Tiling(slide, model.recipe, mpp, model.input_px, window)
        count = int((tiling.tissue & inside).sum())
        with query_progress("Encoding the query", count, "tiles") as advance:
            for cells, tiles in tiling.batches():
                if (marked := inside.flat[cells]).any():
                    rows.update(zip(cells[marked].tolist(), model.features(tiles[marked]), strict=True))
                    advance(int(marked.sum()))
    lost = count - len(rows)
    if not rows:
        if lost:
            raise SlideError("every tissue tile of the query is damaged")
        return query
    tissue.flat[list(rows)] = True
    features = np.stack([rows[cell] for cell in sorted(rows)])
    query = replace(
        query,
        matrix=CodeMatrix.scatter(tissue[window.slices], model.hash(features)),
        features=features,
        box=window.box(model.recipe.cell_px(mpp)),
        notes=(f"{lost} tiles of the query are damaged and were left out.",) if lost else (),
    )
    return _judged(source, query, None)


def read_region(source: Version, query: Query, box: Box) -> Query:
    """With the codes of a box of its slide, which grows about its centre if it is all but a point."""
    opener, mpp = _readable(query)
    least = _SMALLEST * source.recipe.cell_px(mpp)
    with opener() as slide:
        width, height = min(max(box[2], least), slide.width_px), min(max(box[3], least), slide.height_px)
        x = min(max(box[0] + (box[2] - width) / 2, 0), slide.width_px - width)
        y = min(max(box[1] + (box[3] - height) / 2, 0), slide.height_px - height)
        return read_box(source, query, slide, (x, y, width, height))


def read_box(
    source: Version,
    query: Query,
    slide: Slide,
    box: Box,
    offset: Offset | None = None,
    *,
    in_archive: bool = False,
) -> Query:
    """With the codes of all the tissue in a box, cut at an offset or from edge to edge.

    Tissue that is known to be `in_archive` is never foreign.
    """
    assert query.mpp
    model, cell_px = source.snapshot.model, source.recipe.cell_px(query.mpp)
    canvas = Canvas.read(slide, box, query.mpp, model)
    tops, lefts = (np.array(starts) * cell_px / model.input_px for starts in canvas.corners(offset))
    wanted = canvas.tissue(offset)
    if isinstance(query.given, Region) and (polygon := query.given.polygon):
        import shapely

        x, y = np.array(list(product(box[1] + tops, box[0] + lefts))).T[::-1]
        areas = shapely.area(shapely.box(x, y, x + cell_px, y + cell_px) & shapely.make_valid(polygon))
        wanted = wanted & (areas >= areas.max() / 2).reshape(wanted.shape)
    # What the mask does not take for tissue is glass, unless it proves to be something else altogether.
    masked = wanted.any()
    if not masked and not (wanted := canvas.filled(offset) & (not isinstance(query.given, Region))).any():
        return query
    cut, (rows, columns) = canvas.cut(wanted, offset), bounding_window(wanted).slices
    left, top = lefts[columns][0], tops[rows][0]
    right, bottom = min(lefts[columns][-1] + cell_px, box[2]), min(tops[rows][-1] + cell_px, box[3])
    searched = float(box[0] + left), float(box[1] + top), float(right - left), float(bottom - top)
    notes = (*_mirroring(source, query.mpp, box), *query.notes)
    encoded = replace(
        query, matrix=cut.matrix[rows, columns], features=cut.features, box=searched, notes=notes
    )
    if not in_archive:
        encoded = _judged(source, encoded, canvas.pixels, not masked and not canvas.mostly_blank())
    return encoded if masked or encoded.foreign else query


def _readable(query: Query) -> tuple[Callable[[], Slide], float]:
    if query.open_slide is None or query.mpp is None:
        raise InputError("the store does not know the slide's resolution")
    return query.open_slide, query.mpp


def _mirroring(source: Version, mpp: float, box: Box) -> tuple[str, ...]:
    width_um, height_um, side_um = box[2] * mpp, box[3] * mpp, tile_um(source.recipe)
    if min(width_um, height_um) >= 0.99 * side_um:
        return ()
    note = (
        f"The query is {width_um:.0f} x {height_um:.0f} µm, and a tile is {side_um:.0f} µm, "
        "so its own pixels were mirrored to fill one."
    )
    if min(width_um, height_um) < side_um * 3 / 4:
        note += f" {finer_advice(source.recipe, mpp, min(width_um, height_um))}"
    return (note,)


def _judged(source: Version, query: Query, pixels: Pixels | None, no_slide: bool = False) -> Query:
    """With `foreign` decided. The tissue of an indexed slide never is.

    A picture that shows neither tissue nor glass is of `no_slide`, whatever its features.
    """
    assert query.features is not None
    snapshot, model = source.snapshot, source.snapshot.model
    if query.own:
        return query
    # Statistics that a scale has borrowed from another suit only a picture whose resolution they chose.
    borrowed = [scale for scale, fit in enumerate(snapshot.manifest.fits) if not fit.slides]
    by_features = query.mpp_found or snapshot.scale not in borrowed
    if no_slide or is_foreign(model, query.features, pixels, by_features, query.mpp_found):
        note = "The query is unlike all tissue that this archive was fitted on, so the hits mean little."
        return replace(query, foreign=True, notes=(note, *query.notes))
    if model.typicality is None:
        note = "This store's fit cannot tell whether a query is tissue at all. `wsidask refit` adds that."
        return replace(query, notes=(*query.notes, note))
    return query
