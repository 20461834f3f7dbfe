"""Which cells are tissue.

The rule looks only at a cell and a narrow margin round it, and never calibrates on the glass. So a window of
a slide, a snapshot that is all tissue and the whole slide agree, and a faded section is judged on its own.
"""

import math
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from wsidask.matrix import Window
from wsidask.slides.pixels import Pixels
from wsidask.slides.slide import MAX_PATCH_PIXELS, Slide, View

SPOT_UM = 32
"""Evidence is pooled in square spots about this wide."""
SPOT_PX = 4
MARGIN_SPOTS = 5
MIN_TISSUE_SHARE = 0.25
FAINT_CONTRAST = 6
CLEAR_CONTRAST = 14

_BLOCK_PIXELS = 1 << 20
_SQUARE_3, _SQUARE_5 = np.ones((3, 3), np.uint8), np.ones((5, 5), np.uint8)


def tissue_cells(slide: Slide, window: Window, cell_px: float, cell_um: float) -> NDArray[np.bool_]:
    """The tissue in a window of the grid. A cell that is damaged at every level counts, so as to be missed."""
    spots = max(2, min(round(cell_um / SPOT_UM), 16, int(cell_px) // SPOT_PX))
    step = cell_px / (spots * SPOT_PX)
    tissue = np.ones((window.rows, window.columns), bool)
    unknown = tissue.copy()
    for view in slide.views(step * 1.3):
        blocks = [block for block in _blocks(window, spots, view) if unknown[_within(block, window)].any()]
        samples = [_sample_points(block, spots, step, view) for block in blocks]
        boxes = [(int(xs[0]), int(ys[0]), int(xs[-1]) + 1, int(ys[-1]) + 1) for xs, ys in samples]
        for block, (xs, ys), patch in zip(blocks, samples, view.read(boxes), strict=True):
            cells, xs, ys = _within(block, window), xs - xs[0], ys - ys[0]
            share = _cell_means(tissue_spots(patch.pixels.take(ys, 0).take(xs, 1)), block, MARGIN_SPOTS)
            intact: Any = True
            if patch.damaged is not None:
                intact = _cell_means(patch.damaged[ys[:, None], xs], block, MARGIN_SPOTS * SPOT_PX) == 0
            settled = unknown[cells] & intact
            np.copyto(tissue[cells], share >= MIN_TISSUE_SHARE, where=settled)
            unknown[cells] ^= settled
        if not unknown.any():
            break
    return tissue


def tissue_spots(pixels: Pixels) -> NDArray[np.bool_]:
    """For each spot of an overview at about 8 microns a pixel, whether it is tissue.

    Glass of any tint, shading and ink are smooth at this scale, while tissue is speckled with details darker
    than their surroundings. Faint details count if they have a stain's hue, and clear ones in any hue.
    """
    red, green, blue = cv2.split(pixels)
    darkest = cv2.min(cv2.min(red, green), blue)
    detail = cv2.morphologyEx(darkest, cv2.MORPH_BLACKHAT, _SQUARE_5)
    pink, violet = cv2.subtract(red, green), cv2.subtract(blue, green)
    lit = cv2.max(red, blue) > 70
    stain_hue = lit & (pink >= 2) & (pink >= violet >> 2)
    eosin = _spot_shares(stain_hue & (pink >= 30) & (pink >= violet >> 1)) >= 128
    faint = _spot_shares(stain_hue & (detail >= FAINT_CONTRAST)) > 0
    clear = _spot_shares(lit & (detail >= CLEAR_CONTRAST)) > 32
    # Closing fills fat cells. Opening then drops what is thin: dust, scratches and the coverslip's edge.
    speckled = cv2.morphologyEx((faint | clear).view(np.uint8), cv2.MORPH_CLOSE, _SQUARE_3)
    tissue: NDArray[np.bool_] = eosin | cv2.morphologyEx(speckled, cv2.MORPH_OPEN, _SQUARE_3).astype(bool)
    return tissue


def _spot_shares(flags: NDArray[np.bool_]) -> Any:
    """The share of each spot's pixels that are set, out of 255."""
    return cv2.resize(
        flags.view(np.uint8) * 255, None, fx=1 / SPOT_PX, fy=1 / SPOT_PX, interpolation=cv2.INTER_AREA
    )


def _cell_means(flags: NDArray[np.bool_], block: Window, margin: int) -> Any:
    inner = flags[margin:-margin, margin:-margin]
    side = len(inner) // block.rows
    return inner.reshape(block.rows, side, block.columns, side).sum(axis=(1, 3)) / side**2


def _blocks(window: Window, spots: int, view: View) -> list[Window]:
    cells = min(_BLOCK_PIXELS, MAX_PATCH_PIXELS // view.shrink**2) // (spots * SPOT_PX) ** 2
    rows = max(1, min(window.rows, math.isqrt(cells) // 2))
    columns = max(1, cells // rows)
    bottom, right = window.row + window.rows, window.column + window.columns
    return [
        Window(row, column, min(rows, bottom - row), min(columns, right - column))
        for row in range(window.row, bottom, rows)
        for column in range(window.column, right, columns)
    ]


def _within(block: Window, window: Window) -> tuple[slice, slice]:
    return Window(block.row - window.row, block.column - window.column, block.rows, block.columns).slices


def _sample_points(block: Window, spots: int, step: float, view: View) -> Sequence[NDArray[np.intp]]:
    """The view's columns and rows that make a block's overview. They do not depend on how blocks are cut."""
    points = []
    for axis, (first, cells) in enumerate([(block.column, block.columns), (block.row, block.rows)]):
        begin, end = first * spots - MARGIN_SPOTS, (first + cells) * spots + MARGIN_SPOTS
        centres = np.arange(begin * SPOT_PX + 0.5, end * SPOT_PX) * (step / view.downsample[axis])
        points.append(np.minimum(np.maximum(centres.astype(np.intp), 0), view.size[axis] - 1))
    return points
