"""A query in the form that the ranking kernels read."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsidask.search.bits import LANES
from wsidask.search.blocks import Codes
from wsidask.search.request import DISTANCES, Request
from wsidask.search.summaries import summarise

NEAR, INTER_NEAR, AVERAGE, FAR, INTER_FAR = range(len(DISTANCES))
_BYTES = np.arange(256, dtype=np.uint8)[:, None]
_FEW_CODES = 6
_ALIGNMENT = 64
_ANY_SPREAD = 1e9


class Query(NamedTuple):
    codes: NDArray[np.uint64]  # of the tissue cells
    cells: NDArray[np.int64]  # their rows and columns
    rows: int
    columns: int
    distance: int
    tables: NDArray[np.uint8]  # [chunk of 32 codes, byte's place, byte's value, code] -> differing bits
    used: NDArray[np.uint8]  # [chunk, code] -> 255, or 0 where a chunk is padded with repeats
    pivots: NDArray[np.uint64]
    pivot_gaps: NDArray[np.uint8]  # [pivot, code] -> distance
    scheme: int  # 1 for C1, 2 for C2, otherwise 0
    sample: float
    per_slide: int
    # How many bits one code's distance may stray from the mean, if a slide may be judged by some chunks.
    spread: float = _ANY_SPREAD


def prepare(request: Request) -> Query:
    matrix = request.query
    codes = matrix.codes[matrix.tissue]
    chunks = -(-len(codes) // LANES)
    centre = summarise(codes, np.zeros(len(codes), np.int64), 1)[:, 0].copy()
    # Each chunk is a fair sample, from the most usual codes to the oddest, and the first is the fairest.
    lane = np.arange(0, chunks * LANES, chunks) + (np.arange(chunks)[:, None] + chunks // 2) % chunks
    ordered = codes[np.bitwise_count(codes ^ centre).argsort(kind="stable")]
    octets = ordered[lane % len(codes)].astype("<u8").view(np.uint8).reshape(chunks, LANES, 8)
    # A vector that straddles two cache lines takes twice as long to load.
    room = np.empty(chunks * 8 * 256 * LANES + _ALIGNMENT, np.uint8)
    tables = room[-room.ctypes.data % _ALIGNMENT :][: len(room) - _ALIGNMENT].reshape(chunks, 8, 256, LANES)
    np.bitwise_count(_BYTES ^ octets.transpose(0, 2, 1).copy()[:, :, None], out=tables)
    pivots = _pivots(codes, centre, request.route)
    return Query(
        codes=codes,
        cells=np.array(matrix.tissue.nonzero()),
        rows=matrix.shape[0],
        columns=matrix.shape[1],
        distance=DISTANCES.index(request.distance),
        tables=tables,
        used=(lane < len(codes)) * np.uint8(255),
        pivots=pivots,
        pivot_gaps=np.bitwise_count(pivots[:, None] ^ codes),
        scheme={"c1": 1, "c2": 2}.get(request.route, 0),
        sample=float(request.sample) if request.route == "c2" else 1.0,
        per_slide=int(min(request.per_slide, request.k)),
    )


def _pivots(codes: Codes, centre: Codes, route: str) -> Codes:
    """Codes whose distance to a slide is worth one pass over it, because it may rule the slide out."""
    if len(codes) <= _FEW_CODES:
        most_central_first: NDArray[np.int64] = np.bitwise_count(codes[:, None] ^ codes).sum(axis=1).argsort()
        return codes[most_central_first]
    return centre if route == "scan" else centre[:0]
