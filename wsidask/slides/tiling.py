"""A slide cut into tiles of one physical size."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsidask.errors import SlideSetupError
from wsidask.matrix import Window, grid_shape
from wsidask.recipe import MAX_ENLARGEMENT, Recipe
from wsidask.slides.mask import MIN_TISSUE_SHARE, tissue_cells
from wsidask.slides.rgb import Pixels, resample
from wsidask.slides.slide import Slide

MAX_CELLS = 1 << 24
BATCH_BYTES = 4 << 20
CROPS_PER_CLUSTER = 8
MAX_CLUSTERS = 24
"""Each costs a request."""

_CELLS_PER_READ = 1 << 15
_PART = Recipe()
"""A cell that is a whole number of this recipe's cells across is judged by those, its parts."""

type Masks = dict[float, NDArray[np.bool_]]
"""Which cells are tissue, by a cell's side in microns."""


class Estimate(NamedTuple):
    tiles: int
    bytes: int


class Tiling:
    """The grid of a recipe on a slide. Nothing is read until the tissue or the tiles are asked for.

    Tilings of one whole slide that are given the same `masks` share the work of finding its tissue.
    """

    def __init__(
        self,
        slide: Slide,
        recipe: Recipe,
        mpp: float | None,
        input_px: int,
        window: Window | None = None,
        masks: Masks | None = None,
    ) -> None:
        if mpp is None and slide.mpp_doubt:
            raise SlideSetupError(
                f"the file's {slide.claimed_mpp:.3g} µm/px is implausible: {slide.mpp_doubt}; "
                "give the right figure with --mpp"
            )
        if mpp is None:
            raise SlideSetupError("the file states no plausible resolution; give it with --mpp")
        if not 0 < mpp < math.inf:
            raise SlideSetupError(f"a resolution must be a positive number, not {mpp}; check --mpp")
        if mpp > MAX_ENLARGEMENT * recipe.tile_mpp:
            raise SlideSetupError(
                f"the scan's {mpp:.3g} µm/px is more than {MAX_ENLARGEMENT} times coarser than the tiles' "
                f"{recipe.tile_mpp:.3g} µm/px; it needs a store with a larger --tile-mpp"
            )
        self._slide, self._recipe, self._input_px = slide, recipe, input_px
        self._mpp, self._masks = mpp, {} if masks is None else masks
        self._cell_px, self._cell_um = recipe.cell_px(mpp), recipe.tile_px * recipe.tile_mpp
        rows, columns = grid_shape(slide.width_px, slide.height_px, self._cell_px)
        if rows * columns > MAX_CELLS:
            raise SlideSetupError(f"at {mpp:.3g} µm/px the slide has over {MAX_CELLS:,} tiles; check --mpp")
        self.shape, self._whole = (rows, columns), window is None
        top, left, height, width = window or (0, 0, rows, columns)
        bottom, right, top, left = (
            min(top + height, rows),
            min(left + width, columns),
            max(top, 0),
            max(left, 0),
        )
        self._window = Window(top, left, max(0, bottom - top), max(0, right - left))
        self._view = slide.views(self._cell_px / input_px)[0]
        self._steps = [self._cell_px / downsample for downsample in self._view.downsample]
        # A cell within 1% of the size wanted is cut to it: interpolating would change its texture more.
        self._sides = [
            min(size, input_px if abs(step / input_px - 1) <= 0.01 else max(1, round(step)))
            for step, size in zip(self._steps, self._view.size, strict=True)
        ]

    @property
    def tissue(self) -> NDArray[np.bool_]:
        if self._cell_um not in self._masks:
            tissue = np.zeros(self.shape, bool)
            if self._window.rows and self._window.columns:
                tissue[self._window.slices] = self._find_tissue()
            self._masks[self._cell_um] = tissue
        return self._masks[self._cell_um]

    def batches(self) -> Iterator[tuple[NDArray[np.int64], Pixels]]:
        """The tissue cells' flat indices with their tiles. A cell that touches damaged data is left out."""
        cells = np.flatnonzero(self.tissue)
        for first in range(0, len(cells), _CELLS_PER_READ):
            some = cells[first : first + _CELLS_PER_READ]
            rows, columns = np.divmod(some, self.shape[1])
            for numbers, tiles in self._tiles(self._corners(columns, 0), self._corners(rows, 1)):
                yield some[numbers], tiles

    def sample(self, n: int, seed: int) -> Pixels:
        """Up to `n` distinct crops of tissue, in clusters that lie within half a cell of a tissue cell."""
        cells = np.flatnonzero(self.tissue)
        crops = [np.empty((0, self._input_px, self._input_px, 3), np.uint8)]
        if n > 0 and len(cells):
            random = np.random.default_rng(seed)
            centres = random.choice(
                cells, min(len(cells), -(-n // CROPS_PER_CLUSTER), MAX_CLUSTERS), replace=False
            )
            places = np.array(np.divmod(np.resize(centres, 8 * n), self.shape[1]))
            rows, columns = places + random.uniform(-0.5, 0.5, places.shape)
            corners = np.c_[self._corners(rows, 1), self._corners(columns, 0)]
            order = np.argsort(self._tissue_share(rows, columns) < 0.7, kind="stable")
            distinct = np.sort(np.unique(corners[order] @ [1 << 32, 1], return_index=True)[1])[:n]
            tops, lefts = np.array(sorted(corners[order[distinct]].tolist())).T
            crops += [tiles for _, tiles in self._tiles(lefts, tops)]
        return np.concatenate(crops)

    def estimate(self) -> Estimate:
        """Roughly the tissue tiles and the bytes of a full run, from headers: glass compresses far better."""
        density, cells = self._bytes_per_pixel(), self._window.rows * self._window.columns
        if density is None or not cells:
            return Estimate(cells, self._slide.size_bytes if cells else 0)
        tissue = density > 0
        if self._recipe.mask == "auto" and tissue.any():
            glass, dense = np.percentile(density[tissue], [5, 99.5])
            if dense > 2.5 * glass:
                tissue = density > glass + 0.25 * (dense - glass)
        level_pixels = self._steps[0] * self._steps[1] * self._view.shrink**2
        return Estimate(int(tissue.sum()), round(density[tissue].sum() * level_pixels))

    def _find_tissue(self) -> NDArray[np.bool_]:
        """Which cells of the window are tissue."""
        window, auto = self._window, self._recipe.mask == "auto"
        parts, rest = divmod(self._cell_um, _PART.tile_px * _PART.tile_mpp)
        if auto and parts > 1 and not rest and self._mpp <= MAX_ENLARGEMENT * _PART.tile_mpp:
            return self._share_of_parts(int(parts)) >= MIN_TISSUE_SHARE
        density = self._bytes_per_pixel()
        stored = np.ones((window.rows, window.columns), bool) if density is None else density > 0
        return tissue_cells(self._slide, window, stored, self._cell_px, self._cell_um) if auto else stored

    def _share_of_parts(self, parts: int) -> NDArray[np.float64]:
        """For each cell of the window, the share of its `parts` x `parts` smaller cells that are tissue."""
        window = Window(*(parts * cells for cells in self._window))
        finer = Tiling(
            self._slide, _PART, self._mpp, self._input_px, None if self._whole else window, self._masks
        )
        tissue = np.pad(finer.tissue, (0, 1), "edge")[
            window.slices
        ]  # Rounding may cost the finer grid a cell.
        return np.asarray(tissue.reshape(self._window.rows, parts, -1, parts).mean(axis=(1, 3)))

    def _bytes_per_pixel(self) -> NDArray[np.float64] | None:
        """At the centre of each cell of the window."""
        (row, column, rows, columns), level = self._window, self._view.level
        xs = np.arange(column + 0.5, column + columns) * (self._cell_px / level.downsample[0])
        ys = np.arange(row + 0.5, row + rows) * (self._cell_px / level.downsample[1])
        return level.bytes_per_pixel(
            np.minimum(xs.astype(np.int64), level.width_px - 1),
            np.minimum(ys.astype(np.int64), level.height_px - 1),
        )

    def _tissue_share(self, rows: NDArray[np.float64], columns: NDArray[np.float64]) -> NDArray[np.float64]:
        """How much of a cell-sized crop at each fractional place lies on tissue cells."""
        tissue, top, left = np.pad(self.tissue, 1, "edge"), np.floor(rows), np.floor(columns)
        down, across, row, column = rows - top, columns - left, top.astype(int) + 1, left.astype(int) + 1
        upper = tissue[row, column] * (1 - across) + tissue[row, column + 1] * across
        lower = tissue[row + 1, column] * (1 - across) + tissue[row + 1, column + 1] * across
        return np.asarray(upper * (1 - down) + lower * down)

    def _corners(self, cells: NDArray[np.int64] | NDArray[np.float64], axis: int) -> NDArray[np.int64]:
        """Along one axis, the view's first pixel for cells at these places."""
        step, side = self._steps[axis], self._sides[axis]
        corners = (cells * step + ((step - side) / 2 + 0.5)).astype(np.int64)
        return np.maximum(np.minimum(corners, self._view.size[axis] - side), 0)

    def _tiles(self, lefts: NDArray[np.int64], tops: NDArray[np.int64]) -> Iterator[tuple[list[int], Pixels]]:
        (width, height), side = self._sides, self._input_px
        boxes = [(x, y, x + width, y + height) for x, y in zip(lefts.tolist(), tops.tolist(), strict=True)]
        patches, size = self._view.read(boxes), max(1, BATCH_BYTES // (3 * side * side))
        for first in range(0, len(boxes), size):
            batch = range(first, min(first + size, len(boxes)))
            tiles, numbers = np.empty((len(batch), side, side, 3), np.uint8), list[int]()
            for number, patch in zip(batch, patches, strict=False):
                if patch.damaged is None:
                    tiles[len(numbers)] = resample(patch.pixels, side, side)
                    numbers.append(number)
            if numbers:
                yield numbers, tiles[: len(numbers)]
