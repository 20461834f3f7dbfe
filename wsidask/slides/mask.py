"""Which cells are tissue.

The rule looks only at a cell and a narrow margin round it, and never calibrates on the glass. So a window of
a slide, a snapshot that is all tissue and the whole slide agree, and a faded section is judged on its own.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wsidask.matrix import Window
from wsidask.slides.slide import MAX_PATCH_PIXELS, Slide, View
from wsidask.slides.spots import MARGIN_SPOTS, SPOT_PX, Flags, Spots, judge_spots

SPOT_UM = 32
MIN_TISSUE_SHARE = 0.25
MIN_UNEVEN_SHARE = 0.1

_BLOCK_PIXELS = 1 << 20
_SECOND_LOOK_PIXELS = 1 << 14


def tissue_cells(slide: Slide, window: Window, stored: Flags, cell_px: float, cell_um: float) -> Flags:
    """Which of a window's stored cells are tissue. One damaged at every level is, so that its loss shows.

    A level that is stored at the overview's own size has lost its faintest lines to compression. So its
    uneven cells get a second look, from the next finer level.
    """
    spots = max(2, min(round(cell_um / SPOT_UM), 16, int(cell_px) // SPOT_PX))
    step = cell_px / (spots * SPOT_PX)
    tissue, unknown, uneven = stored.copy(), stored.copy(), np.zeros_like(stored)
    views = slide.views(step * 1.3)
    for view in views:
        blocks = _blocks(window, unknown, spots, min(_BLOCK_PIXELS, MAX_PATCH_PIXELS // view.shrink**2))
        for block, judged, is_intact in _judged(view, blocks, spots, step):
            cells = _within(block, window)
            settled = unknown[cells] & is_intact
            np.copyto(tissue[cells], _cell_means(judged.tissue, block) >= MIN_TISSUE_SHARE, where=settled)
            if view is views[0] and view.shrink == 1 and len(views) > 1:
                uneven[cells] = settled & (_cell_means(judged.uneven(), block) >= MIN_UNEVEN_SHARE)
            unknown[cells] ^= settled
        if not unknown.any():
            break
    if (uneven := uneven & ~tissue).any():
        blocks = _blocks(window, uneven, spots, _SECOND_LOOK_PIXELS)
        for block, judged, is_intact in _judged(views[1], blocks, spots, step):
            cells = _within(block, window)
            tissue[cells] |= (
                uneven[cells] & is_intact & (_cell_means(judged.tissue, block) >= MIN_TISSUE_SHARE)
            )
    return tissue


def _judged(
    view: View, blocks: Sequence[Window], spots: int, step: float
) -> Iterator[tuple[Window, Spots, Any]]:
    """Each block with its spots, margin included, and which of its cells are undamaged."""
    samples = [_sample_points(block, spots, step, view) for block in blocks]
    boxes = [(int(xs.min()), int(ys.min()), int(xs.max()) + 1, int(ys.max()) + 1) for xs, ys in samples]
    for block, (xs, ys), patch in zip(blocks, samples, view.read(boxes), strict=True):
        xs, ys = xs - xs.min(), ys - ys.min()
        is_intact: Any = True
        if patch.damaged is not None:
            is_intact = _cell_means(patch.damaged[ys[:, None], xs], block, MARGIN_SPOTS * SPOT_PX) == 0
        yield block, judge_spots(patch.pixels.take(ys, 0).take(xs, 1)), is_intact


def _cell_means(flags: Flags, block: Window, margin: int = MARGIN_SPOTS) -> Any:
    inner = flags[margin:-margin, margin:-margin]
    side = len(inner) // block.rows
    return inner.reshape(block.rows, side, block.columns, side).sum(axis=(1, 3)) / side**2


def _blocks(window: Window, wanted: Flags, spots: int, overview_pixels: int) -> list[Window]:
    """The window cut into blocks of at most so many pixels, less those with no wanted cell."""
    cells = overview_pixels // (spots * SPOT_PX) ** 2
    rows = max(1, min(window.rows, math.isqrt(cells) // 2))
    columns = max(1, cells // rows)
    bottom, right = window.row + window.rows, window.column + window.columns
    blocks = [
        Window(row, column, min(rows, bottom - row), min(columns, right - column))
        for row in range(window.row, bottom, rows)
        for column in range(window.column, right, columns)
    ]
    return [block for block in blocks if wanted[_within(block, window)].any()]


def _within(block: Window, window: Window) -> tuple[slice, slice]:
    return Window(block.row - window.row, block.column - window.column, block.rows, block.columns).slices


def _sample_points(block: Window, spots: int, step: float, view: View) -> Sequence[NDArray[np.intp]]:
    """The view's columns and rows that make a block's overview. They do not depend on how blocks are cut."""
    points = []
    for axis, (first, cells) in enumerate([(block.column, block.columns), (block.row, block.rows)]):
        begin, end = first * spots - MARGIN_SPOTS, (first + cells) * spots + MARGIN_SPOTS
        centres = np.arange(begin * SPOT_PX + 0.5, end * SPOT_PX) * (step / view.downsample[axis])
        size = view.size[axis]
        folded = np.abs(centres).astype(np.intp) % (2 * size)  # Past its edge, the slide is mirrored.
        points.append(np.minimum(folded, 2 * size - 1 - folded))
    return points
