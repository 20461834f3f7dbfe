"""Whether a query is unlike all tissue that a model was fitted on. Its codes cannot tell."""

import numpy as np
from numpy.typing import NDArray

from wsidask.encoding import Model
from wsidask.slides import Pixels

_GREY, _PALE, _GAUDY = 0.04, 0.14, 1.8
"""Bounds on `stain_contrast`. No tissue lies beyond the first or the last, and little below the second."""
_FLATTERY, _SEVERAL_TILES, _LEAST_FLATTERED = 2 / 3, 3, 3.0
_ORDINARY = 1.5
"""Features of no more than this oddness are the archive's own kind, whatever their colours."""


def is_foreign(
    model: Model,
    features: NDArray[np.float32],
    pixels: Pixels | None = None,
    by_features: bool = True,
    mpp_found: bool = False,
) -> bool:
    """Judged by its tiles' features where the fit kept statistics, and by its colours if it has pixels.

    A picture whose resolution was found is seen at the zoom that flatters it most, so its limit is lower.
    """
    contrast = 1.0 if pixels is None else stain_contrast(pixels)
    if model.typicality is None or not by_features:
        return not _GREY < contrast < _GAUDY
    if not _PALE < contrast < _GAUDY:
        limit = _ORDINARY
    elif mpp_found:
        limit = max(_FLATTERY * model.typicality.most_oddness(_SEVERAL_TILES), _LEAST_FLATTERED)
    else:
        limit = model.typicality.most_oddness(len(features))
    return model.typicality.oddness(features) > limit


def stain_contrast(pixels: Pixels) -> float:
    """How much colour varies, against how much brightness does.

    A stain changes both together. In a grey or tinted picture only brightness varies, and in coloured
    noise each channel goes its own way.
    """
    step = 1 + max(pixels.shape) // 512
    red, green, blue = np.moveaxis(pixels[::step, ::step].astype(np.float32), -1, 0)
    colour = np.sqrt(((red - green).var() + (green - blue).var() + (blue - red).var()) / 3)
    return float(colour / (((red + green + blue) / 3).std() + 1e-6))
