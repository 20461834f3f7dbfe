"""RGB arrays: making them from other samples, and resampling them."""

from typing import Any, cast

import cv2
import numpy as np
from numpy.typing import NDArray

type Pixels = NDArray[np.uint8]

cv2.setNumThreads(1)


def white(height: int, width: int) -> Pixels:
    return np.full((height, width, 3), 255, np.uint8)


def to_rgb(samples: NDArray[Any], bits: int = 8, alpha: str | None = "straight") -> Pixels:
    """Eight-bit RGB. A fourth sample that is "straight" or "premultiplied" alpha lets white through."""
    if samples.itemsize > 1:
        samples = np.minimum(samples >> (bits - 8), 255).astype(np.uint8)
    if samples.shape[2] == 3:
        return samples
    rgb = np.ascontiguousarray(samples[..., :3])
    if alpha is None or samples[..., 3].min() == 255:
        return rgb
    opacity = cv2.cvtColor(np.ascontiguousarray(samples[..., 3]), cv2.COLOR_GRAY2RGB)
    ink = rgb if alpha == "premultiplied" else cv2.multiply(rgb, opacity, scale=1 / 255)
    return cast(Pixels, cv2.add(ink, cv2.bitwise_not(opacity)))


def shrunk(pixels: Pixels, shrink: int) -> Pixels:
    """The means of squares of `shrink` pixels, a power of two. Like libjpeg, it rounds sizes up."""
    while shrink > 1:
        height, width = pixels.shape[:2]
        if height % 2 or width % 2:
            pixels = cast(
                Pixels, cv2.copyMakeBorder(pixels, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
            )
        pixels = cast(Pixels, cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
        shrink //= 2
    return pixels


def resample(pixels: Pixels, width: int, height: int) -> Pixels:
    """Resize so that the result is about as sharp as a scan made at that size.

    Source pixels are already means over their own area, and interpolation blurs them further by an amount
    that falls with the square of the ratio. Three taps restore the difference; their two constants were
    fitted to match the gradient and Laplacian energies of real tissue at three scales.
    """
    if pixels.shape[:2] == (height, width):
        return pixels
    ratio = max(pixels.shape[0] / height, pixels.shape[1] / width)
    if ratio > 2.2 or ratio == 2 or ratio < 0.7:
        method = cv2.INTER_AREA if ratio > 1 else cv2.INTER_CUBIC
        return cast(Pixels, cv2.resize(pixels, (width, height), interpolation=method))
    boost = 0.2 / ratio**2 - 0.069
    taps = np.array([-boost, 1 + 2 * boost, -boost], np.float32)
    linear = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_LINEAR)
    return cast(Pixels, cv2.sepFilter2D(linear, -1, taps, taps, borderType=cv2.BORDER_REPLICATE))


def from_ycbcr(pixels: Pixels) -> Pixels:
    return cast(Pixels, cv2.cvtColor(cv2.merge([pixels[..., i] for i in (0, 2, 1)]), cv2.COLOR_YCrCb2RGB))
