"""Whether a query is unlike all tissue that a model was fitted on. Its codes cannot tell."""

import numpy as np
from numpy.typing import NDArray

from wsidask.encoding import Model
from wsidask.slides import Pixels

_STAIN_CONTRAST = 0.04, 1.8
_ORDINARY = 1.5
"""Features of no more than this oddness are the archive's own kind, whatever their colours."""


def is_foreign(model: Model, features: NDArray[np.float32], pixels: Pixels | None = None) -> bool:
    """Judged by its tiles' features where the fit kept statistics, and by its colours if it has pixels."""
    unstained = pixels is not None and not _STAIN_CONTRAST[0] < stain_contrast(pixels) < _STAIN_CONTRAST[1]
    if model.typicality is None:
        return unstained
    limit = _ORDINARY if unstained else model.typicality.most_oddness(len(features))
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
