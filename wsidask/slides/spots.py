"""Which spots of an overview are tissue. An overview has about 8 microns a pixel, and a spot 4 x 4 pixels."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from wsidask.slides.rgb import Pixels

type Flags = NDArray[np.bool_]

SPOT_PX = 4
MARGIN_SPOTS = 8
"""As far as the filters of `judge_spots` reach together."""
WALL_CONTRAST = 2
FAINT_CONTRAST = 6
CLEAR_CONTRAST = 14
DIRT_CONTRAST = 30
WALL_SHARE = 0.07
"""The least share of pixels that the walls of fat cells take. Cells of 150 microns give about 0.1."""

_TWO_PIXELS = 24  # Of a spot's 16, out of 255.
_DIRT_WEIGHT = 42
_SQUARE_3, _SQUARE_5 = np.ones((3, 3), np.uint8), np.ones((5, 5), np.uint8)


class Spots(NamedTuple):
    tissue: Flags
    uneven: Flags
    """Not smooth, and not for nearby tissue, ink or a lone speck. Compression leaves pale fat so."""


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
    clean = ~_morph(ink >= 48, cv2.MORPH_DILATE)
    speckled = (faint & clean) | _morph(clear, cv2.MORPH_OPEN)
    # Closing fills gaps. Opening then drops what is thin: dust, scratches and the coverslip's edge.
    dirt = _spot_shares(detail >= DIRT_CONTRAST) > 0
    mesh, uneven = _mesh(pixels, np.where(dirt, _DIRT_WEIGHT, 255) * clean)
    tissue = eosin | _morph(_morph(speckled, cv2.MORPH_CLOSE) | mesh, cv2.MORPH_OPEN)
    uneven &= ~_morph(tissue | ~clean, cv2.MORPH_DILATE, _SQUARE_5)
    is_widespread = cv2.blur(uneven.view(np.uint8) * 255, (7, 7)) >= 128
    return Spots(tissue, uneven & (is_widespread | ~_morph(dirt, cv2.MORPH_DILATE, _SQUARE_5)))


def _mesh(pixels: Pixels, most: NDArray[Any]) -> tuple[Flags, Flags]:
    """The spots that lie in a mesh of thin dark lines, and those that are uneven at all.

    Noise makes as many pixels brighter than the median around them as darker, while walls make only darker
    ones. So the measure is the share of darker pixels less that of brighter ones, over 7 x 7 spots.
    `most` limits each spot's part in it, so that a scratch or the coverslip's edge is not enough.
    """
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    ground = cv2.medianBlur(grey, 5)
    darker = _spot_shares(cv2.subtract(ground, grey) >= WALL_CONTRAST)
    brighter = _spot_shares(cv2.subtract(grey, ground) >= WALL_CONTRAST)
    walls = np.minimum(cv2.subtract(darker, brighter, dtype=cv2.CV_16S), most).astype(np.int16)
    is_dense = cv2.blur(walls, (7, 7)) >= 255 * WALL_SHARE
    is_enclosed = _morph(walls >= _TWO_PIXELS, cv2.MORPH_CLOSE, _SQUARE_5)
    return is_dense & is_enclosed, cv2.add(darker, brighter) >= _TWO_PIXELS


def _morph(spots: Flags, operation: int, square: Any = _SQUARE_3) -> Flags:
    return cv2.morphologyEx(spots.view(np.uint8), operation, square).view(np.bool_)


def _spot_shares(flags: Flags) -> Any:
    """The share of each spot's pixels that are set, out of 255."""
    scale = 1 / SPOT_PX
    return cv2.resize(flags.view(np.uint8) * 255, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
