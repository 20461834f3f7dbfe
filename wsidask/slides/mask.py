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
from wsidask.slides.rgb import Pixels
from wsidask.slides.slide import MAX_PATCH_PIXELS, Slide, View

SPOT_UM = 32
"""Evidence is pooled in square spots about this wide."""
SPOT_PX = 4
MARGIN_SPOTS = 7
"""As far as the filters of `tissue_spots` reach together."""
MIN_TISSUE_SHARE = 0.25
FAINT_CONTRAST = 6
CLEAR_CONTRAST = 14

_BLOCK_PIXELS = 1 << 20
_SQUARE_3, _SQUARE_5 = np.ones((3, 3), np.uint8), np.ones((5, 5), np.uint8)


def tissue_cells(
    slide: Slide, window: Window, stored: NDArray[np.bool_], cell_px: float, cell_um: float
) -> NDArray[np.bool_]:
    """Which of a window's stored cells are tissue. One damaged at every level is, so that its loss shows."""
    spots = max(2, min(round(cell_um / SPOT_UM), 16, int(cell_px) // SPOT_PX))
    step = cell_px / (spots * SPOT_PX)
    tissue, unknown = stored.copy(), stored.copy()
    for view in slide.views(step * 1.3):
        blocks = [block for block in _blocks(window, spots, view) if unknown[_within(block, window)].any()]
        samples = [_sample_points(block, spots, step, view) for block in blocks]
        boxes = [(int(xs.min()), int(ys.min()), int(xs.max()) + 1, int(ys.max()) + 1) for xs, ys in samples]
        for block, (xs, ys), patch in zip(blocks, samples, view.read(boxes), strict=True):
            cells, xs, ys = _within(block, window), xs - xs.min(), ys - ys.min()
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
    than their surroundings. Faint details count if they are pink or purple, and clear ones of any hue
    (trichrome, immunostains) where they cover an area without a break.
    """
    red, green, blue = cv2.split(pixels)
    darkest, brightest = cv2.min(cv2.min(red, green), blue), cv2.max(cv2.max(red, green), blue)
    detail: Any = cv2.morphologyEx(darkest, cv2.MORPH_BLACKHAT, _SQUARE_5)
    pink: Any = cv2.subtract(red, green)
    violet: Any = cv2.subtract(blue, green)
    is_black = (brightest < 70) & (brightest - darkest < 20)
    is_green_or_blue = (pink <= violet >> 3) & (brightest - red > brightest // 3)
    is_pink = (pink > 1 + (detail >> 3)) & (pink >= violet >> 2)
    tint = cv2.addWeighted(red, 1, green, -1, 128)
    is_pinker_than_around = cv2.morphologyEx(tint, cv2.MORPH_TOPHAT, _SQUARE_5) > 4 + (detail >> 3)

    ink = _spot_shares(is_black | is_green_or_blue)
    eosin = (
        _spot_shares((pink >= 30) & (pink >= violet >> 1) & (cv2.subtract(green, blue) < pink >> 2)) >= 128
    )
    faint = _spot_shares((is_pink | is_pinker_than_around) & (detail >= FAINT_CONTRAST)) > 0
    clear = (_spot_shares(detail >= CLEAR_CONTRAST) > 32) & (ink < 216)
    # The edges of strokes look like detail, so faint detail counts only away from ink.
    speckled = (faint & ~_morph(ink >= 48, cv2.MORPH_DILATE)) | _morph(clear, cv2.MORPH_OPEN)
    # Closing fills fat cells. Opening then drops what is thin: dust, scratches and the coverslip's edge.
    tissue: NDArray[np.bool_] = eosin | _morph(_morph(speckled, cv2.MORPH_CLOSE), cv2.MORPH_OPEN)
    return tissue


def _morph(spots: NDArray[np.bool_], operation: int) -> NDArray[np.bool_]:
    return cv2.morphologyEx(spots.view(np.uint8), operation, _SQUARE_3).view(np.bool_)


def _spot_shares(flags: NDArray[np.bool_]) -> Any:
    """The share of each spot's pixels that are set, out of 255."""
    scale = 1 / SPOT_PX
    return cv2.resize(flags.view(np.uint8) * 255, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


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
        size = view.size[axis]
        folded = np.abs(centres).astype(np.intp) % (2 * size)  # Past its edge, the slide is mirrored.
        points.append(np.minimum(folded, 2 * size - 1 - folded))
    return points
