"""A query in the form that the ranking kernels read."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsidask.search.bits import LANES, hamming_tables
from wsidask.search.blocks import SIDE, Codes, Numbers
from wsidask.search.request import DISTANCES, Request
from wsidask.search.shapes import WindowShape, window_shapes

NEAR, INTER_NEAR, AVERAGE, FAR, INTER_FAR = range(len(DISTANCES))
# Columns of `shapes`. The last two are a shape's first rows in `offsets` and in `reached`.
RECTANGLE_ROWS, RECTANGLE_COLUMNS, BOX_ROWS, BOX_COLUMNS, OFFSETS, REACHED = range(6)


class KernelQuery(NamedTuple):
    codes: Codes  # of the tissue cells
    cells: Numbers  # their rows and columns
    distance: int
    tables: NDArray[np.uint8]  # the codes' Hamming tables, in chunks of 32
    used: NDArray[np.uint8]  # [chunk, code] -> 255, or 0 where a chunk is padded with repeats
    shapes: Numbers  # a row for each window shape, and one that ends the last
    angles: NDArray[np.float64]
    offsets: Numbers  # of each copy of a shape's rectangle
    reached: Numbers  # the blocks that a shape's windows may touch, from the block in which they start
    scheme: int  # 1 for C1, 2 for C2, otherwise 0
    sample: float
    per_slide: int
    own: tuple[int, int, int]


def prepare(request: Request) -> KernelQuery:
    matrix, scheme = request.query, {"c1": 1, "c2": 2}.get(request.route, 0)
    codes = matrix.codes[matrix.tissue]
    chunks = -(-len(codes) // LANES)
    lanes = np.arange(chunks * LANES).reshape(chunks, LANES)
    # Steps of the golden ratio spread each chunk evenly over the query, so the first is a fair sample of it.
    order = np.argsort(np.arange(len(codes)) * 0.618034 % 1)
    shapes = window_shapes(matrix, request.turn and not scheme)
    reached = [_blocks_reached(shape) if len(shapes) > 1 else shape.offsets for shape in shapes]
    rows, offset, block = [], 0, 0
    for shape, blocks in zip(shapes, reached, strict=True):
        rows.append([*shape.rectangle, *shape.box, offset, block])
        offset, block = offset + len(shape.offsets), block + len(blocks)
    slide, row, column = request.own or (-1, 0, 0)
    return KernelQuery(
        codes=codes,
        cells=np.array(matrix.tissue.nonzero()),
        distance=DISTANCES.index(request.distance),
        tables=hamming_tables(codes[order]),
        used=(lanes < len(codes)) * np.uint8(255),
        shapes=np.array([*rows, [0, 0, 0, 0, offset, block]], np.int64),
        angles=np.array([shape.angle for shape in shapes]),
        offsets=np.concatenate([shape.offsets for shape in shapes]),
        reached=np.concatenate(reached),
        scheme=scheme,
        sample=float(request.sample) if scheme == 2 else 1.0,
        per_slide=int(min(request.per_slide, 2**31)),
        own=(int(slide), int(row), int(column)),
    )


def _blocks_reached(shape: WindowShape) -> Numbers:
    rows, columns = shape.mask.nonzero()
    reached = np.zeros((rows.max() // SIDE + 2, columns.max() // SIDE + 2), bool)
    for down, across in np.ndindex(2, 2):  # a window starts in any of its first block's cells
        reached[(rows + down * (SIDE - 1)) // SIDE, (columns + across * (SIDE - 1)) // SIDE] = True
    return np.ascontiguousarray(np.argwhere(reached))
