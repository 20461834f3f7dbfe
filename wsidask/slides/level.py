"""One level of a slide's pyramid, whatever holds its pixels."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from threading import Lock
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsidask.slides.rgb import Pixels, shrunk, white

type Box = Sequence[int]
"""Left, top, right and bottom."""


class Patch(NamedTuple):
    pixels: Pixels
    damaged: NDArray[np.bool_] | None = None
    """Which pixels could not be decoded and are white instead. None if there are none."""


class Level(ABC):
    def __init__(self, width_px: int, height_px: int) -> None:
        self.width_px, self.height_px = width_px, height_px
        self.downsample = (1.0, 1.0)
        """Level-0 pixels to one of this level, across and down."""

    @abstractmethod
    def read(self, boxes: Sequence[Box], shrink: int) -> Iterator[Patch]:
        """Each box of the level as it is after shrinking by a power of two. Boxes lie inside the level.

        A pixel's value does not depend on the box that it is read in. Patches may share memory.
        """

    def bytes_per_pixel(self, xs: NDArray[np.int64], ys: NDArray[np.int64]) -> NDArray[np.float64] | None:
        """How densely the level is stored on a grid of points, 0 where nothing is. None if not known."""
        return None


def downsample_between(
    full: tuple[int, int], size: tuple[int, int], tile: tuple[int, int]
) -> tuple[float, float] | None:
    """The scale at which an image of `size` shows level 0, or None if it has the shape of something else."""
    x, y = full[0] / size[0], full[1] / size[1]
    whole = max(1, round(max(x, y)))
    for downsample in 2 ** round(math.log2(whole)), whole:
        if all(abs(side - length / downsample) < 1 for side, length in zip(size, full, strict=True)):
            return float(downsample), float(downsample)
    padded = 2 ** math.ceil(math.log2(max(x, y, 1)))
    if all(s == math.ceil(f / padded / t) * t for s, f, t in zip(size, full, tile, strict=True)):
        return (
            (float(padded), float(padded)) if size != tile else None
        )  # One padded tile may be at any scale.
    return (x, y) if abs(x / y - 1) <= 2 / size[0] + 2 / size[1] else None


class MemoryLevel(Level):
    """An image that is decoded in one piece, when it is first read."""

    def __init__(self, width_px: int, height_px: int, decode: Callable[[], Pixels]) -> None:
        super().__init__(width_px, height_px)
        self._decode, self._lock = decode, Lock()
        self._by_shrink: dict[int, Pixels] = {}

    def read(self, boxes: Sequence[Box], shrink: int) -> Iterator[Patch]:
        with self._lock:
            pixels = self._shrunk(shrink)
        return (Patch(pixels[top:bottom, left:right]) for left, top, right, bottom in boxes)

    def _shrunk(self, shrink: int) -> Pixels:
        if shrink not in self._by_shrink:
            self._by_shrink[shrink] = shrunk(self._shrunk(shrink // 2), 2) if shrink > 1 else self._decode()
        return self._by_shrink[shrink]


class LazyLevel(Level):
    """A level whose index of chunks is costly to find, so that this waits until the level is used."""

    def __init__(self, width_px: int, height_px: int, find: Callable[[], Level]) -> None:
        super().__init__(width_px, height_px)
        self._find, self._lock = cache(find), Lock()

    def read(self, boxes: Sequence[Box], shrink: int) -> Iterator[Patch]:
        return self._level().read(boxes, shrink)

    def bytes_per_pixel(self, xs: NDArray[np.int64], ys: NDArray[np.int64]) -> NDArray[np.float64] | None:
        return self._level().bytes_per_pixel(xs, ys)

    def _level(self) -> Level:
        with self._lock:
            return self._find()


class Collage(Level):
    """Separate scans, each with its left and top on a white slide. Only the last one counts as stored."""

    def __init__(self, width_px: int, height_px: int, scans: Sequence[tuple[Level, int, int]]) -> None:
        super().__init__(width_px, height_px)
        self._scans = scans

    def read(self, boxes: Sequence[Box], shrink: int) -> Iterator[Patch]:
        readers = []
        for scan, x, y in self._scans:
            shifted = np.array(boxes, np.int64).reshape(-1, 4) - [round(x / shrink), round(y / shrink)] * 2
            clipped = shifted.clip(0, [scan.width_px // shrink, scan.height_px // shrink] * 2)
            touched = (clipped[:, 2] > clipped[:, 0]) & (clipped[:, 3] > clipped[:, 1])
            places = clipped - np.tile(shifted[:, :2], 2)
            readers.append((touched, places, scan.read(clipped[touched].tolist(), shrink)))
        for number, (left, top, right, bottom) in enumerate(boxes):
            pixels = white(bottom - top, right - left)
            damaged = np.zeros(pixels.shape[:2], bool)
            for touched, places, patches in readers:
                if touched[number]:
                    x0, y0, x1, y1 = places[number]
                    patch = next(patches)
                    pixels[y0:y1, x0:x1] = patch.pixels
                    damaged[y0:y1, x0:x1] = False if patch.damaged is None else patch.damaged
            yield Patch(pixels, damaged if damaged.any() else None)

    def bytes_per_pixel(self, xs: NDArray[np.int64], ys: NDArray[np.int64]) -> NDArray[np.float64]:
        density = np.zeros((len(ys), len(xs)))
        scan, x, y = self._scans[-1]
        across, down = (xs >= x) & (xs < x + scan.width_px), (ys >= y) & (ys < y + scan.height_px)
        density[np.ix_(down, across)] = scan.bytes_per_pixel(xs[across] - x, ys[down] - y)
        return density
