"""A screenshot as a query: its viewport, its magnification, and the offset at which it is cut."""

import math
from dataclasses import replace

import numpy as np

from wsidask.archive.magnification import Probe, Prober
from wsidask.archive.matching import Origin, best_offset, find_origin
from wsidask.archive.reading import read_box
from wsidask.archive.regions import searchable
from wsidask.archive.version import Version
from wsidask.errors import InputError
from wsidask.matrix import Window, grid_shape
from wsidask.queries.canvas import Offset
from wsidask.queries.query import Query
from wsidask.queries.scales import finer_advice, suitable, too_coarse
from wsidask.queries.viewport import viewport
from wsidask.slides import Pixels, image_slide

_MAGNIFICATIONS = [2 ** (step / 4) for step in range(-8, 9)]
"""In µm/px, by quarter octaves from 40x to 2.5x."""
_SLIPS = [2 ** (step / 2) for step in (-4, -3, -2, -1, 1, 2, 3, 4)]
"""Factors by which a given resolution may be wrong."""
_SAME_MAGNIFICATION, _OTHER_MAGNIFICATION = 1.015, 1.15
_FAR_BETTER = 0.55


def of_screenshot(
    source: Version, query: Query, rgb: Pixels, tile_mpp: float | None, doubt_mpp: bool
) -> Query:
    """The query with its codes. Its resolution is found if it has none, and checked if it is in doubt."""
    view, recipes, given = viewport(rgb), searchable(source, tile_mpp), query.mpp
    if given:
        if not (fitting := suitable(recipes, given, min(view[2:]) * given)):
            raise too_coarse(recipes, given)
        if min(view[2:]) < (least := fitting[0].cell_px(given) / 2):
            view = 0, 0, rgb.shape[1], rgb.shape[0]  # What seemed a bar may be part of so small a picture.
        if min(view[2:]) < least:
            raise InputError(
                f"the image is {view[2]} x {view[3]} px, but at {given:g} µm/px a query needs at least "
                f"{math.ceil(least)} px a side, which is half a tile. "
                + finer_advice(fitting[0], given, min(view[2:]) * given)
            )
    prober = Prober(source, recipes, rgb, view)
    probes = prober.ranked([given] if given else _MAGNIFICATIONS)
    origin = find_origin(probes) if probes else None
    rivals: list[Probe] = []
    if given and probes and doubt_mpp and not origin:
        slips = (0.5, 2.0) if probes[0].canvas.model.slow else _SLIPS
        rivals = prober.ranked([given * slip for slip in slips])
        origin = find_origin(rivals, thorough=False) if rivals else None
    mpp = given or _likeliest(probes, origin) or prober.fallback_mpp()
    notes = [_doubt(given, probes[0], rivals, origin)] if given and probes else []
    if not given and probes:
        notes = [f"The picture {'is' if origin else 'looks most like'} {_in_words(mpp)}."]
        notes[0] += "" if origin else " That is an estimate: give --mpp if you know better."

    source = source.at((suitable(recipes, mpp, min(view[2:]) * mpp) or [probes[0].source.recipe])[0].tile_mpp)
    query = replace(
        query, mpp=mpp, mpp_found=not given, tile_mpp=source.recipe.tile_mpp, notes=tuple(filter(None, notes))
    )
    offset = None
    if origin:
        offset = _offset_of(origin, source, view[:2], view[2:], mpp)
    elif probes and probes[0].unread:
        offset = best_offset(probes[0], view)
    cut = read_box(source, query, image_slide(rgb), view, offset, in_archive=bool(origin))
    if offset and not cut.matrix.tiles:
        cut = read_box(source, query, image_slide(rgb), view)
    return replace(cut, origin=(origin.entry, _window_of(origin, source, cut))) if origin and cut.box else cut


def _likeliest(probes: list[Probe], origin: Origin | None) -> float | None:
    if origin is None:
        return float(f"{probes[0].mpp:.3g}") if probes else None
    nearest = min(_MAGNIFICATIONS, key=lambda mpp: _ratio(mpp, origin.mpp))
    return float(f"{nearest if _ratio(nearest, origin.mpp) < _SAME_MAGNIFICATION else origin.mpp:.3g}")


def _doubt(given: float, probe: Probe, rivals: list[Probe], origin: Origin | None) -> str:
    """A note if another resolution than the one given matches far better."""
    better = _likeliest(rivals, origin)
    if better is None or _ratio(better, given) < _OTHER_MAGNIFICATION:
        return ""
    if not origin and rivals[0].misfit > _FAR_BETTER * probe.misfit:
        return ""
    return (
        f"Another scale matches far better: {_in_words(better)}, and not the {given:g} µm/px that was given. "
        f"Search again with --mpp {better:g}, or with none."
    )


def _offset_of(
    origin: Origin, source: Version, corner: tuple[int, int], size: tuple[int, int], mpp: float
) -> Offset:
    """Where the lines of the origin's grid cross the viewport, near its centre."""
    cell_px = source.cell_px(origin.entry)
    crossing = np.round(origin.on_slide(np.add(corner, np.divide(size, 2))) / cell_px) * cell_px
    across, down = ((origin.in_picture(crossing) - corner) / source.recipe.cell_px(mpp)).tolist()
    # Landmarks place a picture to about a pixel, which is no reason to leave a crop's own corner.
    return tuple(0.0 if abs(cells - round(cells)) < 0.02 else cells % 1 for cells in (down, across))  # type: ignore[return-value]


def _window_of(origin: Origin, source: Version, query: Query) -> Window:
    """The window of the query's shape, lying as the picture does, that is nearest to where it was taken."""
    assert query.box
    entry, cell_px = origin.entry, source.cell_px(origin.entry)
    grid = np.array(grid_shape(entry.width_px, entry.height_px, cell_px))
    shape = np.minimum(query.matrix.shape[:: -1 if origin.sideways else 1], grid)
    centre = origin.on_slide(np.add(query.box[:2], np.divide(query.box[2:], 2)))[::-1] / cell_px
    return Window(
        *np.clip(np.round(centre - shape / 2).astype(int), 0, grid - shape).tolist(), *shape.tolist()
    )


def _ratio(one: float, other: float) -> float:
    return max(one / other, other / one)


def _in_words(mpp: float) -> str:
    return f"{mpp:g} µm/px (about {10 / mpp:.2g}x)"
