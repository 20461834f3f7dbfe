"""The squares of a region that a model is shown, and the tasks that read and embed them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from wsidask.encoding import Model, recipe_defaults
from wsidask.encoding.encoder import Features, Tiles
from wsidask.errors import InputError, NotFoundError, SlideError, StorageError
from wsidask.recipe import Recipe
from wsidask.reranking.scores import evenly, unit
from wsidask.slides import Slide

MOST_SQUARES = 4
"""For a query, and for each candidate of a model that is meant for one resolution."""
_WIDEST_CELLS = 4
"""Any other model sees one square of each candidate, which is at most so many tiles wide."""


class Square(NamedTuple):
    """In level-0 pixels."""

    x: int
    y: int
    side: int


class Reranker(NamedTuple):
    """A model, and what it is shown."""

    model: Model
    field_um: float | None
    """The side of the tiles that it was trained on, if it is a pathology model."""

    @classmethod
    def named(cls, name: str) -> Self:
        meant = recipe_defaults(name)
        model = Model.create(Recipe(encoder=name, tile_px=int(meant.get("tile_px", 256))))
        if model.learns_from_tiles or name == "imported":
            raise InputError(f"{name} cannot re-rank; give --rerank a pretrained model, or features")
        return cls(model, meant["tile_px"] * meant["tile_mpp"] if meant else None)

    @property
    def squares_a_candidate(self) -> int:
        return MOST_SQUARES if self.field_um else 1

    def side_cells(self, shape: tuple[int, int], cell_um: float) -> float:
        """The side of the squares for a query of this shape."""
        return min(*shape, self.field_um / cell_um if self.field_um else _WIDEST_CELLS)


def choose_squares(
    tissue: NDArray[np.bool_], corner: tuple[float, float], cell_px: float, side_cells: float, most: int
) -> list[Square]:
    """Of the squares of a grid that is centred on a window, some of those with most tissue, evenly spread."""
    side = min(side_cells, *tissue.shape)
    counts = np.floor(np.divide(tissue.shape, side) + 1e-6).astype(int)
    top, left = (np.array(tissue.shape) - counts * side) / 2
    covered = tissue[int(top) : tissue.shape[0] - int(top), int(left) : tissue.shape[1] - int(left)]
    shares = cv2.resize(covered.astype(np.float32), counts[::-1].tolist(), interpolation=cv2.INTER_AREA)
    rows, columns = evenly(np.argwhere(shares >= 0.9 * shares.max()), most).T
    xs, ys = corner[0] + (left + columns * side) * cell_px, corner[1] + (top + rows * side) * cell_px
    return [Square(round(x), round(y), max(round(side * cell_px), 1)) for x, y in zip(xs, ys, strict=True)]


def read_squares(slide: Slide, squares: Sequence[Square], side_px: int) -> Tiles:
    return np.array([slide.read_region(x, y, side, side, side_px, side_px) for x, y, side in squares])


def embed(model: Model, tiles: Tiles) -> list[Features]:
    """A vector of length 1 for each tile."""
    return list(unit(model.features(tiles)))


@dataclass(frozen=True, eq=False)
class Embedding:
    """A task that embeds squares of one slide. One that cannot be read gives None."""

    model: Model
    open_slide: Callable[[], Slide] = field(repr=False)
    squares: Sequence[Square]

    def __call__(self) -> Sequence[Features | None]:
        with suppress(SlideError, StorageError, NotFoundError), self.open_slide() as slide:
            tiles = read_squares(slide, self.squares, self.model.input_px)
            # What is damaged is read as pure white.
            return [
                None if (tile == 255).all() else row
                for tile, row in zip(tiles, embed(self.model, tiles), strict=True)
            ]
        return [None] * len(self.squares)
