"""Pictures of slides, at a size fit for a page."""

import base64
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import imagecodecs

from wsidask.errors import SlideError, WsidaskError
from wsidask.slides import Slide
from wsidask.slides.pixels import Pixels
from wsidask.storage import redact

if TYPE_CHECKING:
    from wsidask.catalogue.entry import Entry

PARALLEL_SLIDES = 16
PARALLEL_READS = 4
MAX_DECODED_PIXELS = 1 << 29
"""For one picture. Only a wide view of a large slide that has no pyramid needs more."""


class Box(NamedTuple):
    """In level-0 pixels."""

    x: float
    y: float
    width: float
    height: float


@dataclass(frozen=True)
class Picture:
    """A box of a slide as a data URI, or the reason why there is none."""

    box: Box
    mpp: float | None = None
    uri: str = ""
    reason: str = ""

    @property
    def scale_bar(self) -> tuple[str, float] | None:
        """A round length and its share of the picture's width, which is at most a half."""
        if not self.mpp or not self.uri:
            return None
        width_um = self.box.width * self.mpp
        decade = 10 ** math.floor(math.log10(width_um / 2))
        length_um = decade * next((step for step in (5, 2) if step * decade <= width_um / 2), 1)
        return f"{length_um / 1000:g} mm" if length_um >= 1000 else f"{length_um:g} µm", length_um / width_um


def whole(slide: Slide | Entry) -> Box:
    return Box(0, 0, slide.width_px, slide.height_px)


def read(slide: Slide, box: Box, max_px: int) -> Pixels:
    """The box, scaled down to at most `max_px` a side."""
    downsample = max(1, box.width / max_px, box.height / max_px)
    level = slide.views(downsample)[0].level
    area = min(box.width, slide.width_px) * min(box.height, slide.height_px)
    if area / math.prod(level.downsample) > MAX_DECODED_PIXELS:
        raise SlideError("the slide has no pyramid level for so wide a view")
    width, height = (max(1, round(side / downsample)) for side in (box.width, box.height))
    return slide.read_region(*box, width, height)


def read_or_explain(opener: Callable[[], Slide], asked: Sequence[tuple[Box, int]]) -> list[Pixels | str]:
    """For each box and size, its pixels or the reason why they cannot be had. The reads overlap."""
    try:
        with opener() as slide, ThreadPoolExecutor(PARALLEL_READS) as pool:
            return list(pool.map(partial(_read_or_explain, slide), asked))
    except (WsidaskError, OSError) as error:
        return [redact(str(error))] * len(asked)


def _read_or_explain(slide: Slide, asked: tuple[Box, int]) -> Pixels | str:
    try:
        return read(slide, *asked)
    except (WsidaskError, OSError) as error:
        return redact(str(error))


def jpeg(pixels: Pixels) -> bytes:
    return bytes(imagecodecs.jpeg8_encode(pixels, level=85))


def embedded(pixels: Pixels | str, box: Box, mpp: float | None) -> Picture:
    if isinstance(pixels, str):
        return Picture(box, mpp, reason=pixels)
    return Picture(box, mpp, "data:image/jpeg;base64," + base64.b64encode(jpeg(pixels)).decode())
