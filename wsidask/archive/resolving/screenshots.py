"""A screenshot as a query: its viewport, its magnification, and the offset at which it is cut."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from wsidask.archive.resolving.magnification import Probe, Prober
from wsidask.archive.resolving.pixel_codes import read_box
from wsidask.archive.resolving.regions import searchable
from wsidask.archive.resolving.source_match import Origin, best_offset, find_origin
from wsidask.archive.version import Version
from wsidask.errors import InputError
from wsidask.matrix import Window, grid_shape
from wsidask.queries.canvas import Offset
from wsidask.queries.query import Box, Query
from wsidask.queries.scales import finer_advice, suitable, too_coarse
from wsidask.queries.viewport import View, viewport
from wsidask.recipe import Recipe
from wsidask.slides import Pixels, image_slide

_MAGNIFICATIONS = [2 ** (step / 4) for step in range(-8, 9)]
"""In µm/px, by quarter octaves from 40x to 2.5x."""
_SLIPS = [2 ** (step / 2) for step in (-4, -3, -2, -1, 1, 2, 3, 4)]
"""Factors by which a given resolution may be wrong."""
_SAME_MAGNIFICATION, _OTHER_MAGNIFICATION = 1.015, 1.15
_FAR_BETTER = 0.55


class _Finding(NamedTuple):
    """What trying a picture against the archive has shown."""

    mpp: float
    probe: Probe | None = None
    """At that resolution. A picture that shows no stain has none."""
    origin: Origin | None = None
    notes: tuple[str, ...] = ()


def of_screenshot(
    source: Version, query: Query, rgb: Pixels, tile_mpp: float | None, doubt_mpp: bool
) -> Query:
    """The query with its codes. Its resolution is found if it has none, and checked if it is in doubt."""
    recipes, given = searchable(source, tile_mpp), query.mpp
    view = _usable_view(rgb, recipes, given) if given else viewport(rgb)
    prober = Prober(source, recipes, rgb, view)
    mpp, probe, origin, notes = _check_mpp(prober, given, doubt_mpp) if given else _find_mpp(prober)
    source = source.at((suitable(recipes, mpp, min(view[2:]) * mpp) or recipes)[0].tile_mpp)
    query = replace(query, mpp=mpp, mpp_found=not given, tile_mpp=source.recipe.tile_mpp, notes=notes)
    offset = None
    if origin:
        offset = _offset_of(origin, source, view, mpp)
    elif probe and probe.unread:
        offset = best_offset(probe, view)
    read = partial(read_box, source, query, image_slide(rgb), view, in_archive=bool(origin))
    if not (cut := read(offset)).matrix.tiles and offset:
        cut = read()
    return replace(cut, origin=(origin.entry, _window_of(origin, source, cut))) if origin and cut.box else cut


def _usable_view(rgb: Pixels, recipes: list[Recipe], mpp: float) -> View:
    """The viewport; or all of a picture so small that what seemed a bar may be part of it."""
    for view in viewport(rgb), (0, 0, rgb.shape[1], rgb.shape[0]):
        if not (fitting := suitable(recipes, mpp, side_um := min(view[2:]) * mpp)):
            raise too_coarse(recipes, mpp)
        if min(view[2:]) >= (least := fitting[0].cell_px(mpp) / 2):
            return view
    raise InputError(
        f"the image is {view[2]} x {view[3]} px, but at {mpp:g} µm/px a query needs at least "
        f"{math.ceil(least)} px a side, which is half a tile. {finer_advice(fitting[0], mpp, side_um)}"
    )


def _find_mpp(prober: Prober) -> _Finding:
    if not (probes := prober.ranked(_MAGNIFICATIONS)):
        mpp = prober.fallback_mpp()
        return _Finding(mpp, notes=(f"No magnification could be found, so {_in_words(mpp)} was assumed.",))
    if not (origin := find_origin(probes)):
        probes = list(filter(prober.answerable, probes)) or probes
    mpp = _likeliest(probes, origin)
    estimate = (
        f"The picture looks most like {_in_words(mpp)}. That is an estimate: give --mpp if you know it."
    )
    return _Finding(mpp, probes[0], origin, (f"The picture is {_in_words(mpp)}." if origin else estimate,))


def _check_mpp(prober: Prober, mpp: float, doubt: bool) -> _Finding:
    """At the resolution that was given, with a note if another matches far better."""
    if not (probes := prober.ranked([mpp])):
        return _Finding(mpp)
    probe, origin = probes[0], find_origin(probes)
    slips = (0.5, 2.0) if probe.canvas.model.slow else _SLIPS
    if doubt and not origin and (rivals := prober.ranked([mpp * slip for slip in slips])):
        origin = find_origin(rivals, thorough=False)
        probes = rivals if rivals[0].misfit <= _FAR_BETTER * probe.misfit else probes
    if _ratio(better := _likeliest(probes, origin), mpp) < _OTHER_MAGNIFICATION:
        return _Finding(mpp, probe, origin)
    note = (
        f"Another scale matches far better: {_in_words(better)}, and not the {mpp:g} µm/px that was given. "
        f"Search again with --mpp {better:g}, or with none."
    )
    return _Finding(mpp, probe, origin, (note,))


def _likeliest(probes: list[Probe], origin: Origin | None) -> float:
    """The resolution that the origin shows, or else the first probe's, to three digits."""
    mpp = origin.mpp if origin else probes[0].mpp
    nearest = min(_MAGNIFICATIONS, key=partial(_ratio, mpp))
    return float(f"{nearest if _ratio(nearest, mpp) < _SAME_MAGNIFICATION else mpp:.3g}")


def _offset_of(origin: Origin, source: Version, view: View, mpp: float) -> Offset:
    """Where the lines of the origin's grid cross the viewport, near its centre."""
    cell_px = source.cell_px(origin.entry)
    crossing = np.round(origin.on_slide(_centre(view)) / cell_px) * cell_px
    cells = (origin.in_picture(crossing) - view[:2]) / source.recipe.cell_px(mpp)
    # Landmarks place a picture to about a pixel, which is no reason to leave a crop's own corner.
    across, down = np.where(np.abs(cells - cells.round()) < 0.02, 0, cells % 1).tolist()
    return down, across


def _window_of(origin: Origin, source: Version, query: Query) -> Window:
    """The window of the query's shape, lying as the picture does, that is nearest to where it was taken."""
    assert query.box
    entry, cell_px = origin.entry, source.cell_px(origin.entry)
    grid = np.array(grid_shape(entry.width_px, entry.height_px, cell_px))
    shape = np.minimum(query.matrix.shape[:: -1 if origin.sideways else 1], grid)
    centre = origin.on_slide(_centre(query.box))[::-1] / cell_px
    return Window(
        *np.clip(np.round(centre - shape / 2).astype(int), 0, grid - shape).tolist(), *shape.tolist()
    )


def _centre(box: Box) -> tuple[float, float]:
    return box[0] + box[2] / 2, box[1] + box[3] / 2


def _ratio(one: float, other: float) -> float:
    return max(one / other, other / one)


def _in_words(mpp: float) -> str:
    return f"{mpp:g} µm/px (about {10 / mpp:.2g}x)"
