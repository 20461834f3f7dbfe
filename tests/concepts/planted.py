"""Archives of bare codes, in which each tile is a known kind of tissue with some bits flipped."""

import numpy as np
import pandas as pd

import wsidask
from wsidask import CodeMatrix, Region

KINDS = np.random.default_rng(0).integers(0, 2**64, 4, np.uint64)
SOUGHT = 0
CELL_PX = 256


def noisy(kinds, rng, flipped=0.1):
    flips = np.packbits(rng.random((*np.shape(kinds), 64)) < flipped, axis=-1).view(np.uint64)[..., 0]
    return KINDS[kinds] ^ flips


def kinds_of(number):
    """Slide n has the sought kind in its first n % 5 columns, and one other kind in the rest."""
    kinds = np.full((6, 8), 1 + number % 3)
    kinds[:, : number % 5] = SOUGHT
    return kinds


def name(number):
    return f"slide-{number:02}"


def planted_archive(store, slides=20, **options):
    """Two slides a patient, at three sites. The last row of each slide is glass."""
    rng, tissue = np.random.default_rng(1), np.indices((6, 8))[0] < 5
    pairs = [(name(n), CodeMatrix(noisy(kinds_of(n), rng), tissue)) for n in range(slides)]
    rows = [{"slide": name(n), "patient": f"case-{n // 2}", "site": "ABC"[n % 3]} for n in range(slides)]
    return wsidask.index_codes(pairs, store, metadata=pd.DataFrame(rows), **options)


def box(number, row, column, rows=1, columns=1):
    return Region(name(number), *(CELL_PX * side for side in (column, row, columns, rows)))


def is_sought(hit):
    return (kinds_of(int(hit.slide_id[-2:]))[hit.window.slices] == SOUGHT).all()


LIKE = [box(n, 0, 0) for n in (1, 3, 4, 7, 9)]
UNLIKE = [box(n, 0, 7) for n in (1, 3, 5, 6, 8)]
