"""An open slide, and the choice of the level to read it from."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, product
from typing import NamedTuple, Self

from wsidask.errors import InputError
from wsidask.slides.level import Box, Level, Patch
from wsidask.slides.resolution import doubt
from wsidask.slides.rgb import Pixels, resample, white

SLACK = 1.1
"""A level this much coarser than what is asked for still serves: scanners' resolutions are nominal."""
MAX_PATCH_PIXELS = 1 << 24
MAX_REGION_PIXELS = 1 << 27


class View(NamedTuple):
    """A level, shrunk by a power of two as it is decoded."""

    level: Level
    shrink: int

    @classmethod
    def of(cls, level: Level, downsample: float) -> View:
        return cls(level, 1 << max(0, math.floor(math.log2(downsample * SLACK / max(level.downsample)))))

    @property
    def downsample(self) -> tuple[float, float]:
        return self.level.downsample[0] * self.shrink, self.level.downsample[1] * self.shrink

    @property
    def size(self) -> tuple[int, int]:
        """The width and the height, less a last pixel that would take in a stored tile's padding."""
        return max(1, self.level.width_px // self.shrink), max(1, self.level.height_px // self.shrink)

    def read(self, boxes: Sequence[Box]) -> Iterator[Patch]:
        return self.level.read(boxes, self.shrink)


@dataclass(eq=False)
class Slide:
    """A brightfield image as a pyramid, finest level first. Any number of threads may read it at once."""

    format: str
    levels: Sequence[Level] = field(repr=False)
    claimed_mpp: float | None
    """The file's own figure for `mpp`, plausible or not."""
    origin_px: tuple[int, int] = (0, 0)
    """Where the scanned area begins, in a format that counts from the corner of the glass."""
    scenes: int = 1
    """How many separately scanned regions the file holds, of which this is one."""
    objective: float | None = None
    """The magnification of the lens, if the file states it."""
    size_bytes: int = 0
    close: Callable[[], None] = field(default=lambda: None, repr=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def mpp(self) -> float | None:
        """Microns to a level-0 pixel, if the file states a plausible figure."""
        return None if self.mpp_doubt else self.claimed_mpp

    @property
    def mpp_doubt(self) -> str:
        """Why the file's own figure is not believed, if it is not."""
        side = max(self.width_px, self.height_px)
        return doubt(self.claimed_mpp, side, self.objective) if self.claimed_mpp else ""

    @property
    def width_px(self) -> int:
        return self.levels[0].width_px

    @property
    def height_px(self) -> int:
        return self.levels[0].height_px

    def views(self, downsample: float) -> list[View]:
        """Every way to read at a downsample, from the coarsest sufficient level to level 0."""
        sufficient = [level for level in self.levels[1:] if max(level.downsample) <= downsample * SLACK]
        return [View.of(level, downsample) for level in [*reversed(sufficient), self.levels[0]]]

    def read_region(
        self, x: float, y: float, width: float, height: float, out_width: int, out_height: int
    ) -> Pixels:
        """A box of level 0 at the size asked for. What is outside the slide or damaged is white."""
        if min(width, height, out_width, out_height) <= 0 or out_width * out_height > MAX_REGION_PIXELS:
            raise InputError(
                f"cannot read {width} x {height} pixels as a picture of {out_width} x {out_height}"
            )
        view = self.views(min(width / out_width, height / out_height))[0]
        across = _pieces(x, width, out_width, self.width_px, view, 0)
        down = _pieces(y, height, out_height, self.height_px, view, 1)
        pieces = list(product(down, across))
        region = white(out_height, out_width)
        patches = view.read([(left, top, right, bottom) for (_, top, bottom), (_, left, right) in pieces])
        for ((rows, _, _), (columns, _, _)), patch in zip(pieces, patches, strict=True):
            region[rows, columns] = resample(
                patch.pixels, columns.stop - columns.start, rows.stop - rows.start
            )
        return region

    def thumbnail(self, max_px: int) -> Pixels:
        """The whole slide, with no side longer than `max_px`."""
        scale = min(1, max_px / max(self.width_px, self.height_px))
        size = max(1, round(self.width_px * scale)), max(1, round(self.height_px * scale))
        return self.read_region(0, 0, self.width_px, self.height_px, *size)


def _pieces(
    start: float, length: float, out: int, extent: int, view: View, axis: int
) -> list[tuple[slice, int, int]]:
    """Along one axis, the parts of the picture that show the slide, each with its span in the view."""
    step, downsample, size = length / out, view.downsample[axis], view.size[axis]
    first, last = max(0, round(-start / step)), min(out, round((extent - start) / step))
    if first >= last:
        return []
    longest = math.isqrt(MAX_PATCH_PIXELS) // (1, 4)[axis]
    stride = max(1, int(longest * view.level.downsample[axis] / step))
    pieces = []
    for begin, end in pairwise([*range(first, last, stride), last]):
        low = min(max(0, math.floor((start + begin * step) / downsample + 0.5)), size - 1)
        high = min(max(low + 1, math.floor((start + end * step) / downsample + 0.5)), size)
        pieces.append((slice(begin, end), low, high))
    return pieces
