"""Trying a picture at several resolutions, to see at which it is most like the archive's tissue."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from wsidask.archive.matrices import SEARCHES_AT_ONCE
from wsidask.archive.version import Version
from wsidask.errors import InputError
from wsidask.queries.canvas import Canvas, Offset
from wsidask.queries.query import Box
from wsidask.queries.registration import Landmarks
from wsidask.queries.scales import suitable
from wsidask.queries.viewport import View, coloured_detail
from wsidask.recipe import Recipe
from wsidask.search import Request
from wsidask.slides import Pixels, Slide, image_slide

CANDIDATES = 8
_PROBE_TILES = 2
_MOST_SEARCHED = 9
_OVERVIEW_PX = 64


@dataclass(eq=False)
class Probe:
    """The part of a picture that has most tissue, a few tiles wide, taken to have some resolution."""

    source: Version
    picture: Slide
    mpp: float
    box: Box
    canvas: Canvas
    unread: bool = False
    """Whether its best candidate's pixels could not be read."""

    def search(self, offset: Offset | None = None, eligible: NDArray[np.bool_] | None = None) -> NDArray[Any]:
        """The windows nearest to its tiles, cut at an offset."""
        matrix = self.canvas.cut(self._wanted, offset).matrix
        eligible = self.source.snapshot.tiles > 0 if eligible is None else eligible
        request = Request(query=matrix, k=CANDIDATES, per_slide=CANDIDATES, rough=True)
        return self.source.search(request, eligible).hits

    @cached_property
    def candidates(self) -> NDArray[Any]:
        return self.search()

    @cached_property
    def landmarks(self) -> Landmarks:
        return Landmarks.of(self.canvas.pixels)

    @cached_property
    def oddness(self) -> float:
        """How far its features lie from the archive's, where 1 is usual."""
        typicality = self.canvas.model.typicality
        return typicality.oddness(self.canvas.cut(self._wanted).features) if typicality else 1.0

    @cached_property
    def misfit(self) -> float:
        """Lower where the resolution is likelier. A probe of fewer tiles finds near windows more easily."""
        tiles = self.canvas.pixels[..., 0].size / self.canvas.model.input_px**2
        return float((self.candidates["distance"].mean() + 1) * self.oddness / tiles**0.15)

    @cached_property
    def _wanted(self) -> NDArray[np.bool_]:
        filled = self.canvas.filled()
        return filled if filled.any() else ~filled


class Prober:
    """Makes probes of one picture's viewport."""

    def __init__(self, source: Version, recipes: Sequence[Recipe], rgb: Pixels, view: View) -> None:
        self._source, self._recipes, self._picture, self._view = source, recipes, image_slide(rgb), view
        x, y, width, height = view
        self._step = max(width, height, _OVERVIEW_PX) / _OVERVIEW_PX
        size = max(round(width / self._step), 1), max(round(height / self._step), 1)
        detail = coloured_detail(rgb[y : y + height, x : x + width]).view(np.uint8) * 255
        self._detail = cv2.resize(detail, size, interpolation=cv2.INTER_AREA).astype(np.float32)

    def ranked(self, resolutions: Iterable[float]) -> list[Probe]:
        """A probe for each resolution that a scale serves, likeliest first, less the oddest."""
        if not self._detail.any():
            return []
        with ThreadPoolExecutor(SEARCHES_AT_ONCE) as pool:
            probes = list(filter(None, pool.map(self._probe, resolutions)))
            if all(probe.canvas.model.typicality for probe in probes):
                probes = sorted(probes, key=lambda probe: probe.oddness)[:_MOST_SEARCHED]
            list(pool.map(lambda probe: probe.candidates, probes))
        return sorted((probe for probe in probes if len(probe.candidates)), key=lambda probe: probe.misfit)

    def answerable(self, probe: Probe) -> bool:
        """Whether some slide has half as many tiles as the picture's stain fills at this resolution."""
        stained_px = np.count_nonzero(self._detail) * self._step**2
        tiles = stained_px / probe.source.recipe.cell_px(probe.mpp) ** 2
        return bool(tiles <= 2 * probe.source.snapshot.tiles.max())

    def fallback_mpp(self) -> float:
        """For a picture that shows no stain: the resolution of the first scale, if it fills half a tile."""
        recipe = self._recipes[0]
        if min(self._view[2:]) < recipe.tile_px / 2:
            raise InputError(
                "the image is too small, or shows too little, for its magnification to be found; "
                "give its µm/px with --mpp (mpp= in Python)"
            )
        return recipe.tile_mpp

    def _probe(self, mpp: float) -> Probe | None:
        side_px = min(self._view[2:])
        recipes = suitable(self._recipes, mpp, side_px * mpp)
        if not recipes or side_px < (cell_px := recipes[0].cell_px(mpp)) / 2:
            return None
        source, box = self._source.at(recipes[0].tile_mpp), self._richest(_PROBE_TILES * cell_px)
        probe = Probe(
            source, self._picture, mpp, box, Canvas.read(self._picture, box, mpp, source.snapshot.model)
        )
        _ = probe.oddness  # Encode on this thread.
        return probe

    def _richest(self, side_px: float) -> Box:
        """The square of the viewport, clipped to it, that holds most stained detail."""
        x, y, *size = self._view
        width, height = np.minimum(size, side_px).tolist()
        rows, columns = np.clip(
            np.round(np.divide((height, width), self._step)).astype(int), 1, self._detail.shape
        )
        sums = cv2.integral(self._detail)
        sums = (
            sums[rows:, columns:] - sums[:-rows, columns:] - sums[rows:, :-columns] + sums[:-rows, :-columns]
        )
        row, column = np.unravel_index(sums.argmax(), sums.shape)
        left, top = min(column * self._step, size[0] - width), min(row * self._step, size[1] - height)
        return x + int(left), y + int(top), width, height
