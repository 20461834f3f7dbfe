"""Whether a picture shows the very same tissue as part of a slide, and how the two lie."""

import math
from typing import NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from wsidask.slides import Pixels, Slide

_POINTS_A_PIXEL, _FEWEST_POINTS = 1 / 120, 400
_PATCH_PX = 19
_RATIO = 0.85
"""A point's best partner must be this much nearer than its second best."""
_FEWEST_AGREEING = 12
_LARGEST_ZOOM = 2.5
_COMPARED_PX = 192
_REFINING = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 1e-4


class Landmarks(NamedTuple):
    """Corners in a picture, each with an ORB descriptor (Rublee et al. 2011)."""

    points: NDArray[np.float32]
    descriptors: NDArray[np.uint8]

    @classmethod
    def of(cls, pixels: Pixels) -> Self:
        grey = cv2.equalizeHist(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY))
        most = max(round(grey.size * _POINTS_A_PIXEL) + 100, _FEWEST_POINTS)
        orb = cv2.ORB.create(most, nlevels=4, edgeThreshold=_PATCH_PX, patchSize=_PATCH_PX)
        points, descriptors = orb.detectAndCompute(grey, None)
        return cls(np.array([point.pt for point in points], np.float32), np.asarray(descriptors))


def register(picture: Landmarks, slide: Landmarks) -> NDArray[np.float64] | None:
    """The 2 x 3 matrix that turns, zooms and moves the picture onto the slide, if enough landmarks agree."""
    if min(len(picture.points), len(slide.points)) < _FEWEST_AGREEING:
        return None
    nearest = cv2.BFMatcher(cv2.NORM_HAMMING).knnMatch(picture.descriptors, slide.descriptors, 2)
    partners = {
        best.trainIdx: best.queryIdx for best, other in nearest if best.distance < _RATIO * other.distance
    }
    if len(partners) < _FEWEST_AGREEING:
        return None
    ours, theirs = picture.points[list(partners.values())], slide.points[list(partners)]
    matrix, agreeing = cv2.estimateAffinePartial2D(ours, theirs, ransacReprojThreshold=2.5)
    if matrix is None or not 1 / _LARGEST_ZOOM < np.hypot(*matrix[0, :2]) < _LARGEST_ZOOM:
        return None
    # One corner is often found at several sizes, and counts once.
    distinct = np.unique(ours[agreeing.ravel() > 0] // 8, axis=0)
    return np.asarray(matrix, np.float64) if len(distinct) >= _FEWEST_AGREEING else None


def agreement(
    picture: Slide, slide: Slide, matrix: NDArray[np.float64], centre: NDArray[np.float64]
) -> float:
    """The correlation of the finest detail round a point of the picture with the slide's there.

    `matrix` is 3 x 3, from the picture's pixels to the slide's. It is refined to a fraction of a pixel
    (Evangelidis and Psarakis 2008).
    """
    zoom = float(np.hypot(*matrix[0, :2]))
    ours, from_ours = _detail(picture, centre, 1 / zoom, _COMPARED_PX)
    side = _COMPARED_PX * from_ours[0, 0] * zoom
    downsample = 2 ** max(math.floor(math.log2(side / _COMPARED_PX) + 0.1), 0)
    theirs, from_theirs = _detail(
        slide, (matrix @ [*centre, 1])[:2], downsample, round(1.5 * side / downsample)
    )
    guess = (np.linalg.inv(from_theirs) @ matrix @ from_ours)[:2].astype(np.float32)
    try:
        everywhere = np.ones(theirs.shape, np.uint8)
        return cv2.findTransformECC(ours, theirs, guess, cv2.MOTION_AFFINE, _REFINING, everywhere, 1)[0]
    except cv2.error:
        return 0.0


def placing(corner: ArrayLike, downsample: float) -> NDArray[np.float64]:
    """3 x 3: from the pixels of a reduced box to those of what it was read from."""
    x, y = np.add(corner, (downsample - 1) / 2)
    return np.array([[downsample, 0, x], [0, downsample, y], [0, 0, 1]])


def _detail(
    slide: Slide, centre: ArrayLike, downsample: float, side_px: int
) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
    """A square's grey levels less their local mean, and its `placing`. It is reduced by a power of two."""
    step = 2 ** max(math.floor(math.log2(downsample) + 0.1), 0)
    size = np.minimum(side_px, np.array([slide.width_px, slide.height_px]) // step)
    corner = np.clip(
        np.divide(centre, step) - size / 2, 0, np.array([slide.width_px, slide.height_px]) // step - size
    )
    x, y, width, height = (np.r_[corner.round(), size] * step).astype(int).tolist()
    pixels = slide.read_region(x, y, width, height, width // step, height // step)
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32)
    return grey - cv2.GaussianBlur(grey, (0, 0), 3), placing((x, y), step)
