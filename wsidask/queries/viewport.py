"""Finding the part of a screenshot that shows the slide, inside a viewer's bars and borders."""

import cv2
import numpy as np
from numpy.typing import NDArray

from wsidask.slides import Pixels

type View = tuple[int, int, int, int]
"""Left, top, width and height, in a picture's pixels."""

_FLAT = 6
"""Grey levels by which the pixels of a drawn surface may differ, as they do in a JPEG."""
_REACH_PX = 8
"""How far into a bar a JPEG's blocks carry the noise of the tissue beside it."""
_STEP_PX = 4
_FLAT_SHARE, _EDGE_SHARE = 0.9, 0.25
_MOST_DETAIL_LOST = 0.2
_STAINED = 12
"""The least difference between a pixel's strongest and weakest channel that counts as colour."""
_SMALLEST_PX = 64


def viewport(rgb: Pixels) -> View:
    """What remains when bars and borders are taken off all four sides.

    A bar reaches from a side to a straight edge, and holds little of the picture's coloured detail.
    """
    grey, detail = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).astype(np.int16), coloured_detail(rgb)
    left = top = 0
    while True:
        before = grey.shape
        for side in range(4):  # Each quarter turn brings the next side to the top: right, bottom, left.
            rows = _bar_rows(grey, detail)
            top, left = top + rows * (side == 0), left + rows * (side == 3)
            grey, detail = np.rot90(grey[rows:]), np.rot90(detail[rows:])
        if grey.shape == before:
            return left, top, before[1], before[0]


def coloured_detail(rgb: Pixels) -> NDArray[np.bool_]:
    """Which pixels look stained: coloured, and unlike their neighbours. Text, panels and glass are not."""
    red, green, blue = cv2.split(rgb)
    colour = cv2.subtract(cv2.max(cv2.max(red, green), blue), cv2.min(cv2.min(red, green), blue))
    change = cv2.morphologyEx(green, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    return np.asarray((colour >= _STAINED) & (change > _FLAT // 2))


def _bar_rows(grey: NDArray[np.int16], detail: NDArray[np.bool_]) -> int:
    """How many rows at the top belong to bars."""
    if min(grey.shape) <= _SMALLEST_PX + _REACH_PX:
        return 0
    lost = detail[:, ::_STEP_PX].sum(1).cumsum()
    most = min(int(np.searchsorted(lost, _MOST_DETAIL_LOST * lost[-1])), len(grey) - _SMALLEST_PX)
    rows = grey[: most + _REACH_PX, ::_STEP_PX]
    flat = (np.abs(np.diff(rows)) <= _FLAT).mean(1) >= _FLAT_SHARE
    edge = (np.abs(rows[_REACH_PX:] - rows[:most]) > _FLAT).mean(1) >= _EDGE_SHARE
    if not len(ends := np.flatnonzero(flat[:most] & edge)):
        return 0
    steps = np.abs(np.diff(rows[ends[-1] :][: _REACH_PX + 1], axis=0)).mean(1)
    return int(ends[-1] + steps.argmax()) + 1
