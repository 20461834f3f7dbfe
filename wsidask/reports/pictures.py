"""Pixels of slides, at a size fit for a page."""

import base64
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import cv2
import imagecodecs
import numpy as np

from wsidask.errors import SlideError, WsidaskError
from wsidask.reports.frames import ROW_GAP, Box, Frame, Strip
from wsidask.slides import Pixels, Slide, white
from wsidask.storage import redact

if TYPE_CHECKING:
    from wsidask.catalogue.entry import Entry

PARALLEL_SLIDES = 16
PARALLEL_READS = 4
MAX_DECODED_PIXELS = 1 << 29
"""For one picture. Only a wide view of a large slide that has no pyramid needs more."""


@dataclass(frozen=True)
class Picture:
    """A frame's pixels as a data URI, or the reason why there are none."""

    frame: Frame
    uri: str = ""
    reason: str = ""


def whole(slide: Slide | Entry) -> Box:
    return Box(0, 0, slide.width_px, slide.height_px)


def read(slide: Slide, part: Box | Strip, max_px: int) -> Pixels:
    """A box, or a strip folded into rows, scaled down to at most `max_px` a side."""
    if isinstance(part, Strip):
        return _read_folded(slide, part, max_px)
    return _read_box(slide, part, max(1, part.width / max_px, part.height / max_px))


def _read_box(slide: Slide, box: Box, downsample: float) -> Pixels:
    level = slide.views(downsample)[0].level
    area = min(box.width, slide.width_px) * min(box.height, slide.height_px)
    if area / math.prod(level.downsample) > MAX_DECODED_PIXELS:
        raise SlideError("the slide has no pyramid level for so wide a view")
    width, height = (max(1, round(side / downsample)) for side in (box.width, box.height))
    return slide.read_region(*box, width, height)


def _read_folded(slide: Slide, strip: Strip, max_px: int) -> Pixels:
    """Each piece is read by its own bounding box, and turned to lie from left to right."""
    downsample = max(1, max(strip.folded) / max_px)
    piece = np.array([strip.length / strip.rows, strip.width])
    size = np.maximum(1, piece // downsample).astype(int)
    cos, sin = math.cos(math.radians(strip.degrees)), math.sin(math.radians(strip.degrees))
    axes = np.array([[cos, -sin], [sin, cos]])
    reach, gap = np.abs(axes) @ piece, white(int(size[1] * ROW_GAP), size[0])
    rows = []
    for row in range(strip.rows):
        centre = strip[:2] + axes[:, 0] * piece[0] * (row - (strip.rows - 1) / 2)
        around = _read_box(slide, Box(*(centre - reach / 2), *reach), downsample)
        extent = np.array(around.shape[1::-1])
        turn = (extent / reach)[:, None] * axes * (piece / size)
        matrix = np.column_stack([turn, (extent - 1) / 2 - turn @ (size - 1) / 2])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        rows += [cv2.warpAffine(around, matrix, size.tolist(), None, flags, cv2.BORDER_REPLICATE), gap]
    return np.vstack(rows[:-1], dtype=np.uint8)


def read_or_explain(opener: Callable[[], Slide], asked: Sequence[tuple[Frame, int]]) -> list[Pixels | str]:
    """For each frame and size, its pixels or the reason why they cannot be had. The reads overlap."""
    try:
        with opener() as slide, ThreadPoolExecutor(PARALLEL_READS) as pool:
            return list(pool.map(partial(_read_or_explain, slide), asked))
    except (WsidaskError, OSError) as error:
        return [redact(str(error))] * len(asked)


def _read_or_explain(slide: Slide, asked: tuple[Frame, int]) -> Pixels | str:
    frame, max_px = asked
    try:
        return read(slide, frame.strip or frame.box, max_px)
    except (WsidaskError, OSError) as error:
        return redact(str(error))


def jpeg(pixels: Pixels) -> bytes:
    return bytes(imagecodecs.jpeg8_encode(pixels, level=85))


def embedded(pixels: Pixels | str, frame: Frame) -> Picture:
    if isinstance(pixels, str):
        return Picture(frame, reason=pixels)
    return Picture(frame, "data:image/jpeg;base64," + base64.b64encode(jpeg(pixels)).decode())
