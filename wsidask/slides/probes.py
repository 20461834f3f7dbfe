"""What a few patches of pixels tell where headers do not: focus, likeness and the kind of light."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from wsidask.slides.level import Box, Level

PATCH_PX = 256
PATCHES = 8
SAME_TISSUE_CORRELATION = 0.35
"""Levels of one scan correlate at over 0.9, a badly blurred plane at 0.5, and different tissue at about 0."""
EQUALLY_SHARP = 0.9
"""Of planes within this share of the best one's detail, the first is read."""

_LEAST_INTERIOR = 400
_GRID_POINTS = 48
_MAX_COMPARED_PX = 2048


def sharpest(planes: Sequence[Level]) -> Level:
    """The focal plane with the most fine detail: the energy of a Laplacian, smoothed against noise."""
    boxes = _busy_boxes(planes[len(planes) // 2], PATCH_PX, PATCHES)

    def detail(plane: Level) -> float:
        smooth = (cv2.GaussianBlur(_grey(patch.pixels), (0, 0), 1) for patch in plane.read(boxes, 1))
        return sum(float(np.square(cv2.Laplacian(grey, -1)).sum()) for grey in smooth)

    details = [detail(plane) for plane in planes]
    return next(p for p, own in zip(planes, details, strict=True) if own >= EQUALLY_SHARP * max(details))


def show_same_tissue(larger: Level, smaller: Level, ratio: tuple[float, float]) -> bool:
    """Whether `smaller` is `larger` reduced by `ratio`, in any focus. Two blank images count as the same."""
    boxes = _busy_boxes(smaller, max(8, min(PATCH_PX, int(_MAX_COMPARED_PX / ratio[0]))), PATCHES // 2)
    scaled = np.minimum(np.multiply(boxes, ratio * 2).round(), (larger.width_px, larger.height_px) * 2)
    inside = (scaled[:, 2:] > scaled[:, :2]).all(axis=1)
    pairs = zip(
        larger.read(scaled[inside].astype(int).tolist(), 1),
        smaller.read(np.array(boxes)[inside].tolist(), 1),
        strict=True,
    )
    patterns, interiors = [np.zeros((2, 0))], [np.zeros(0, bool)]
    for first, second in pairs:
        if first.damaged is None and second.damaged is None:
            size = [
                max(min(side, 16), round(side * min(1, ratio[0] / 4))) for side in second.pixels.shape[1::-1]
            ]
            greys = [
                cv2.resize(_grey(patch.pixels), size, interpolation=cv2.INTER_AREA)
                for patch in (first, second)
            ]
            patterns.append(np.stack([_pattern(grey).ravel() for grey in greys]))
            interiors.append(_interior(np.minimum(*greys)).ravel())
    compared, interior = np.hstack(patterns), np.hstack(interiors)
    compared = compared[:, interior] if interior.sum() >= _LEAST_INTERIOR else compared
    products = compared @ compared.T
    return bool(products[0, 1] >= SAME_TISSUE_CORRELATION * products.trace() / 2 - 0.1)


def is_transmitted_light(level: Level) -> bool:
    """Whether three channels look like stain on a bright ground: mostly bright, alike, and not grey."""
    boxes = _busy_boxes(level, PATCH_PX, PATCHES // 2)
    samples = np.concatenate([patch.pixels[::2, ::2].reshape(-1, 3) for patch in level.read(boxes, 1)])
    is_bright, is_coloured = np.percentile(samples.min(axis=1), 75) > 64, np.ptp(samples.mean(axis=0)) > 1
    spread = np.cov(samples.T)
    return bool(is_bright and is_coloured and spread.sum() >= 1.5 * spread.trace())


def _busy_boxes(level: Level, side: int, count: int) -> list[Box]:
    """Boxes where the level compresses worst, which is where its tissue is."""
    width, height = min(side, level.width_px), min(side, level.height_px)
    xs = np.linspace(0, level.width_px - width, min(_GRID_POINTS, level.width_px // width), dtype=np.int64)
    ys = np.linspace(
        0, level.height_px - height, min(_GRID_POINTS, level.height_px // height), dtype=np.int64
    )
    density = level.bytes_per_pixel(xs + width // 2, ys + height // 2)
    order = np.random.default_rng(0).permutation(len(xs) * len(ys))
    if density is None or np.ptp(density) == 0:
        count *= 8  # Uncompressed data says nothing, so more places are tried.
    else:
        order = order[np.argsort(-density.ravel()[order], kind="stable")]
    rows, columns = np.divmod(np.sort(order[:count]), len(xs))
    return [
        (x, y, x + width, y + height) for x, y in zip(xs[columns].tolist(), ys[rows].tolist(), strict=True)
    ]


def _grey(pixels: NDArray[np.uint8]) -> Any:
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32)


def _pattern(grey: Any) -> Any:
    """Detail of middle size, which survives blur. It is clipped, so that contrast does not matter."""
    band: Any = cv2.subtract(cv2.GaussianBlur(grey, (0, 0), 1), cv2.GaussianBlur(grey, (0, 0), 2.5))
    return band.clip(-0.5, 0.5).astype(np.float64)


def _interior(grey: Any) -> Any:
    """Away from glass, since two sections may share an outline."""
    glass = cv2.morphologyEx(
        (grey > grey.max() - 5).view(np.uint8), cv2.MORPH_OPEN, np.ones((5, 5), np.uint8)
    )
    return cv2.dilate(glass, np.ones((11, 11), np.uint8)) == 0
