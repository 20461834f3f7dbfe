"""The code matrix: a slide or a query as one binary code a tile."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wsidask.errors import InputError


class Window(NamedTuple):
    """A rectangle of grid cells."""

    row: int
    column: int
    rows: int
    columns: int

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.row, self.row + self.rows), slice(self.column, self.column + self.columns)

    def box(self, cell_px: float) -> tuple[float, float, float, float]:
        """Left, top, width and height in pixels, on a grid of cells of this side."""
        return self.column * cell_px, self.row * cell_px, self.columns * cell_px, self.rows * cell_px


@dataclass(frozen=True, init=False, eq=False)
class CodeMatrix:
    """A grid of 64-bit codes, and which of its cells are tissue. Codes of other cells mean nothing."""

    codes: NDArray[np.uint64]
    tissue: NDArray[np.bool_]

    def __init__(self, codes: ArrayLike, tissue: ArrayLike | None = None) -> None:
        codes = np.asarray(codes)
        tissue = np.ones(codes.shape, bool) if tissue is None else np.asarray(tissue, bool)
        if codes.ndim != 2 or codes.dtype.kind not in "iu":
            raise InputError(f"codes must be a 2-D array of uint64, not {codes.ndim}-D {codes.dtype}")
        if tissue.shape != codes.shape:
            raise InputError(f"tissue has shape {tissue.shape} but codes has shape {codes.shape}")
        object.__setattr__(self, "codes", codes.astype(np.uint64, copy=False))
        object.__setattr__(self, "tissue", tissue)

    @classmethod
    def scatter(cls, tissue: NDArray[np.bool_], codes: NDArray[np.uint64]) -> CodeMatrix:
        """Place the tissue cells' codes, given in row-major order, on their grid."""
        grid = np.zeros(tissue.shape, np.uint64)
        grid[tissue] = codes
        return cls(grid, tissue)

    @property
    def shape(self) -> tuple[int, int]:
        return self.codes.shape[0], self.codes.shape[1]

    @property
    def tiles(self) -> int:
        """The number of tissue cells."""
        return int(np.count_nonzero(self.tissue))

    def bits(self) -> NDArray[np.uint8]:
        """A row of 64 zeros and ones for each tissue cell, in row-major order, lowest bit first."""
        octets = self.codes[self.tissue].astype("<u8").view(np.uint8).reshape(-1, 8)
        return np.unpackbits(octets, axis=1, bitorder="little")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        """The grid of codes, with zeros where there is no tissue."""
        return np.asarray(np.where(self.tissue, self.codes, np.uint64(0)), dtype)

    def __getitem__(self, cells: tuple[slice, slice]) -> CodeMatrix:
        return CodeMatrix(self.codes[cells], self.tissue[cells])

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, CodeMatrix)
            and np.array_equal(self.tissue, other.tissue)
            and np.array_equal(self.codes[self.tissue], other.codes[other.tissue])
        )


def grid_shape(width_px: int, height_px: int, cell_px: float) -> tuple[int, int]:
    """Rows and columns of whole cells."""
    return int(height_px / cell_px + 1e-6), int(width_px / cell_px + 1e-6)


def bounding_window(cells: NDArray[np.bool_]) -> Window:
    """The smallest window that holds all the cells that are set."""
    rows, columns = np.flatnonzero(cells.any(1)).tolist(), np.flatnonzero(cells.any(0)).tolist()
    return Window(rows[0], columns[0], rows[-1] - rows[0] + 1, columns[-1] - columns[0] + 1)
