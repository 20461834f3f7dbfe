"""Which spots of an overview are tissue. An overview has about 8 microns a pixel, and a spot 4 x 4 pixels."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from wsidask.slides.rgb import Pixels

type Flags = NDArray[np.bool_]

SPOT_PX = 4
MARGIN_SPOTS = 8
"""As far as the filters of `judge_spots` reach together."""
SMUDGE_CONTRAST = 1.3
WALL_CONTRAST = 2
FAINT_CONTRAST = 6
CLEAR_CONTRAST = 14
DIRT_CONTRAST = 30
WALL_SHARE = 0.07
"""The least share of pixels that the walls of fat cells take. Cells of 150 microns give about 0.1."""

_MOST_WALL_IN_DIRT = 2.6
_SQUARE_3, _SQUARE_5 = np.ones((3, 3), np.uint8), np.ones((5, 5), np.uint8)


class Spots(NamedTuple):
    tissue: Flags
    uneven: Callable[[], Flags]
    """Finds what may be pale fat whose walls compression has smeared."""


def judge_spots(pixels: Pixels) -> Spots:
    """Tell tissue from glass, ink and dirt.

    Glass of any tint, shading and ink are smooth at this scale, while tissue is speckled with details darker
    than their surroundings. Faint details count if they are pink or purple, and clear ones of any hue
    (trichrome, immunostains) where they cover an area without a break. Fainter still, and of no hue, are the
    walls of fat cells, which count where they make a mesh.
    """
    red, green, blue = cv2.split(pixels)
    darkest, brightest = cv2.min(cv2.min(red, green), blue), cv2.max(cv2.max(red, green), blue)
    detail: Any = cv2.morphologyEx(darkest, cv2.MORPH_BLACKHAT, _SQUARE_5)
    pink: Any = cv2.subtract(red, green)
    violet: Any = cv2.subtract(blue, green)
    is_black = (brightest < 70) & (brightest - darkest < 20)
    is_green_or_blue = (pink <= violet // 8) & (brightest - red > brightest // 3)
    allowance = detail // 8
    is_pink = (pink > 1 + allowance) & (pink >= violet // 4)
    tint = cv2.addWeighted(red, 1, green, -1, 128)
    is_pinker_than_around = cv2.morphologyEx(tint, cv2.MORPH_TOPHAT, _SQUARE_5) > 4 + allowance

    ink = _spot_counts(is_black | is_green_or_blue)
    faint = _spot_counts((is_pink | is_pinker_than_around) & (detail >= FAINT_CONTRAST)) > 0
    clear = (_spot_counts(detail >= CLEAR_CONTRAST) > 2) & (ink < 14)
    # The edges of strokes look like detail, so faint detail counts only away from ink.
    clean = ~_morph(ink >= 3, cv2.MORPH_DILATE)
    speckled = (faint & clean) | _morph(clear, cv2.MORPH_OPEN)
    # Closing fills gaps. Opening then drops what is thin: dust, scratches and the coverslip's edge.
    filled = _morph(speckled, cv2.MORPH_CLOSE)
    if filled.all():
        return Spots(filled, lambda: ~filled)
    grey, dirt = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), _spot_counts(detail >= DIRT_CONTRAST) > 0
    eosin = _spot_counts((pink >= 30) & (pink >= violet // 2) & (cv2.subtract(green, blue) < pink // 4)) >= 8
    tissue = eosin | _morph(filled | _mesh(grey, clean, dirt), cv2.MORPH_OPEN)
    return Spots(tissue, partial(_uneven, grey, clean & ~tissue, dirt))


def _mesh(grey: Any, clean: Flags, dirt: Flags) -> Flags:
    """The spots that lie in a mesh of thin dark lines.

    Noise makes as many pixels brighter than the median around them as darker, while walls make only darker
    ones. So the measure is the share of darker pixels less that of brighter ones, over 7 x 7 spots. A spot
    with a dark speck counts for little, so that a scratch or the coverslip's edge is not enough.
    """
    ground = cv2.medianBlur(grey, 5)
    darker = _spot_counts(cv2.subtract(ground, grey) >= WALL_CONTRAST)
    brighter = _spot_counts(cv2.subtract(grey, ground) >= WALL_CONTRAST)
    walls: Any = cv2.subtract(darker, brighter, dtype=cv2.CV_32F) * clean
    walls[dirt] = np.minimum(walls[dirt], _MOST_WALL_IN_DIRT)
    mesh: Flags = cv2.blur(walls, (7, 7)) >= WALL_SHARE * SPOT_PX**2
    return mesh & _morph(walls >= 2, cv2.MORPH_CLOSE, _SQUARE_5)


def _uneven(grey: Any, bare: Flags, dirt: Flags) -> Flags:
    """The spots with a smudge, 3 pixels wide, that no nearby tissue, ink or lone speck accounts for."""
    near, far = (cv2.boxFilter(grey, cv2.CV_16S, (side, side), normalize=False) for side in (3, 9))
    smudged = _spot_counts(far - 9 * near >= round(81 * SMUDGE_CONTRAST)) >= 2
    smudged &= _morph(bare, cv2.MORPH_ERODE, _SQUARE_5)
    is_widespread = cv2.blur(smudged.view(np.uint8) * 255, (7, 7)) >= 100
    uneven: Flags = smudged & (is_widespread | ~_morph(dirt, cv2.MORPH_DILATE, _SQUARE_5))
    return uneven


def _morph(spots: Flags, operation: int, square: Any = _SQUARE_3) -> Flags:
    return cv2.morphologyEx(spots.view(np.uint8), operation, square).view(np.bool_)


def _spot_counts(flags: Flags) -> Any:
    """How many of each spot's 16 pixels are set. Four bytes at a time are added as one word."""
    columns = flags.view(np.uint32).reshape(len(flags) // SPOT_PX, SPOT_PX, -1).sum(axis=1, dtype=np.uint32)
    return (columns * 0x01010101 >> 24).astype(np.uint8)
