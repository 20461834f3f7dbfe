"""A slide as blocks: the 4 x 4 squares of its grid that hold tissue."""

import numpy as np
from numpy.typing import NDArray

from wsidask.errors import InputError
from wsidask.matrix import CodeMatrix

SIDE = 4
MAX_SIDE = SIDE * 2**16

# Columns of a block. Bit 4 * row + column of the mask is set where that cell is tissue.
DOWN, ACROSS, MASK = range(3)

type Blocks = NDArray[np.uint16]
type Codes = NDArray[np.uint64]
type Numbers = NDArray[np.int64]


def to_blocks(matrix: CodeMatrix) -> tuple[Codes, Blocks]:
    """The tissue codes, block after block, and the blocks, in row-major order."""
    rows, columns = matrix.shape
    if max(rows, columns) > MAX_SIDE:
        raise InputError(f"a code matrix has shape {matrix.shape}, but a side may be at most {MAX_SIDE:,}")
    down, across = -(-rows // SIDE), -(-columns // SIDE)
    tissue = np.zeros((down * SIDE, across * SIDE), bool)
    tissue[:rows, :columns] = matrix.tissue
    # A row of a block is four bytes, so it moves as one number.
    cells = tissue.view(np.uint32).reshape(down, SIDE, across).transpose(0, 2, 1).copy().view(bool)
    masks = np.packbits(cells, bitorder="little").view("<u2")
    used = masks.nonzero()[0]
    blocks = np.zeros((len(used), 3), np.uint16)
    blocks[:, DOWN], blocks[:, ACROSS] = np.divmod(used, across)
    blocks[:, MASK] = masks[used]
    return matrix.codes.take(cell_numbers(blocks, columns)), blocks


def from_blocks(codes: Codes, blocks: Blocks, shape: tuple[int, int]) -> CodeMatrix:
    matrix = CodeMatrix(np.zeros(shape, np.uint64), np.zeros(shape, bool))
    cells = cell_numbers(blocks, shape[1])
    matrix.codes.put(cells, codes)
    matrix.tissue.put(cells, True)
    return matrix


def cell_numbers(blocks: Blocks, columns: int) -> Numbers:
    """Each tile's place in the flattened grid."""
    corners = SIDE * (blocks[:, DOWN].astype(np.int64) * columns + blocks[:, ACROSS])
    within = (np.arange(SIDE)[:, None] * columns + np.arange(SIDE)).ravel()
    tissue = np.unpackbits(blocks[:, MASK].astype("<u2").view(np.uint8), bitorder="little").view(bool)
    cells: Numbers = (corners[:, None] + within).ravel()[tissue]
    return cells
