"""Cutting all of a picture, or of a box on a slide, into tiles at any offset."""

import math
from dataclasses import dataclass, field
from itertools import batched, product
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from wsidask.encoding import Model
from wsidask.matrix import CodeMatrix
from wsidask.queries.query import Box
from wsidask.slides import Pixels, Slide, Tiling, image_slide

type Offset = tuple[float, float]
"""Where a grid's lines lie, down and across from the top left, in tiles."""

_SPARE = 1 / 32
"""Of a tile. So few pixels past whole tiles are no reason to move the tiles off a crop's own corner."""
_UNCOVERED = 0.25
"""The part of a tile by which a side may exceed whole tiles before it gets one more."""
_BLANK_DEVIATION, _BLANK_BRIGHTNESS = 6, 190
_BATCH = 64


class Cut(NamedTuple):
    """One way to tile a canvas."""

    matrix: CodeMatrix
    features: NDArray[np.float32]
    """A row for each tissue cell."""


@dataclass(eq=False)
class Canvas:
    """Pixels at the resolution at which a model takes tiles. No tile is encoded twice."""

    pixels: Pixels
    model: Model
    downsample: float
    """How many pixels of the picture or slide make one of these."""
    _features: dict[tuple[int, int], NDArray[np.float32]] = field(default_factory=dict)

    @classmethod
    def read(cls, slide: Slide, box: Box, mpp: float, model: Model) -> Self:
        """A box of a slide of this resolution. If narrower than a tile, it is mirrored to fill one."""
        side = model.input_px
        downsample = model.recipe.cell_px(mpp) / side
        # Within 1% of a power of two, indexing does not interpolate either, as that changes the texture.
        if abs(downsample / (whole := 2.0 ** round(math.log2(downsample))) - 1) <= 0.01:
            downsample = whole
        width, height = (max(1, int(length / downsample + 1e-6)) for length in box[2:])
        pixels = slide.read_region(box[0], box[1], width * downsample, height * downsample, width, height)
        margins = [(0, max(side - length, 0)) for length in (height, width)]
        return cls(np.pad(pixels, [*margins, (0, 0)], mode="symmetric"), model, downsample)

    def corners(self, offset: Offset | None = None) -> tuple[list[int], list[int]]:
        """The tiles' tops and lefts. With no offset they are spread evenly from edge to edge.

        With one they lie on its grid, except that a tile which would cross an edge is moved inside.
        """
        side, axes = self.model.input_px, []
        for axis, length in enumerate(self.pixels.shape[:2]):
            if offset is None and length % side < _SPARE * side:
                length -= length % side
            count = max(1, math.ceil(length / side - _UNCOVERED))
            centred = (length / side - count) / 2
            if offset is not None:
                starts = (offset[axis] + round(centred - offset[axis]) + np.arange(count)) * side
            else:
                starts = np.linspace(0, length - side, count) if count > 1 else np.array([centred * side])
            axes.append(np.clip(starts, 0, length - side).round().astype(int).tolist())
        return axes[0], axes[1]

    def filled(self, offset: Offset | None = None) -> NDArray[np.bool_]:
        """Which tiles show anything at all."""
        tops, lefts = self.corners(offset)
        return np.array([[not _blank(self._tile(top, left)) for left in lefts] for top in tops])

    def mostly_blank(self) -> bool:
        """Whether most of it is as bright and even as glass, whatever specks or slivers lie on that."""
        green = self.pixels[::2, ::2, 1]
        ground = np.median(green)
        return bool(ground > _BLANK_BRIGHTNESS and np.median(np.abs(green - ground)) < _BLANK_DEVIATION)

    def tissue(self, offset: Offset | None = None) -> NDArray[np.bool_]:
        """Which tiles are tissue by the store's mask. With no mask: all that are not blank, if any."""
        recipe, side = self.model.recipe, self.model.input_px
        if recipe.mask == "none":
            filled = self.filled(offset)
            return filled if filled.any() else ~filled
        tops, lefts = (np.add.outer(starts, np.arange(side)).ravel() for starts in self.corners(offset))
        mosaic = image_slide(self.pixels.take(tops, 0).take(lefts, 1))
        return Tiling(mosaic, recipe, recipe.tile_px * recipe.tile_mpp / side, side).tissue

    def cut(self, wanted: NDArray[np.bool_], offset: Offset | None = None) -> Cut:
        """Encode the wanted tiles, of which there must be one."""
        corners = [at for at, flag in zip(product(*self.corners(offset)), wanted.flat, strict=True) if flag]
        for batch in batched(set(corners) - self._features.keys(), _BATCH, strict=False):
            rows = self.model.features(np.stack([self._tile(*corner) for corner in batch]))
            self._features.update(zip(batch, rows, strict=True))
        features = np.stack([self._features[corner] for corner in corners])
        return Cut(CodeMatrix.scatter(wanted, self.model.hash(features)), features)

    def _tile(self, top: int, left: int) -> Pixels:
        return self.pixels[top : top + self.model.input_px, left : left + self.model.input_px]


def _blank(tile: Pixels) -> bool:
    green = tile[::2, ::2, 1]
    return bool(green.std() < _BLANK_DEVIATION and green.mean() > _BLANK_BRIGHTNESS)
