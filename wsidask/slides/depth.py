"""How many bits of its 16-bit samples an image uses. Headers seldom say."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from wsidask.slides.chunks import Layout
from wsidask.slides.ranges import Source

type Unpacker = Callable[[list[memoryview], int], NDArray[Any]]
"""From a chunk's parts and its row-major index to its samples, as they are stored."""

_BUSY_CHUNKS, _PLAIN_CHUNKS = 8, 4


def used_bits(pieces: Iterable[NDArray[Any]], stated: int | None = None) -> int:
    """The depth of a brightfield image, from some pieces of it: the fewest bits that hold its bright parts.

    A median and a percentile pass over hot pixels. A darker image keeps a greater depth if its header states
    one, or if its low bits are zero as in 8-bit data that was shifted up. A black image tells nothing.
    """
    brightest = set_bits = 0
    for piece in pieces:
        smooth: Any = cv2.medianBlur(np.ascontiguousarray(piece[..., :3], np.uint16), 3)
        bright = int(np.percentile(smooth.max(axis=2), 99, method="lower"))
        brightest = max(brightest, bright)
        set_bits |= int(np.bitwise_or.reduce(smooth[smooth <= bright], axis=None))
    if brightest < 64:
        return stated or 16
    needed, zero_bits = max(8, brightest.bit_length()), (set_bits & -set_bits).bit_length() - 1
    return stated if stated and needed <= stated < 16 else min(16, max(needed, 8 + zero_bits))


def probed_bits(source: Source, layout: Layout, unpack: Unpacker, stated: int | None = None) -> int:
    """The depth in use in the largest chunks, which hold tissue, and in others, which may hold glass."""
    layout.check(source)
    scattered = np.random.default_rng(0).permutation(np.flatnonzero(layout.counts.all(axis=2)))
    by_size = scattered[np.argsort(-layout.counts.sum(axis=2).flat[scattered], kind="stable")]
    pieces = []
    for index in {*by_size[:_BUSY_CHUNKS].tolist(), *scattered[:_PLAIN_CHUNKS].tolist()}:
        parts = layout.parts(source, index)
        with suppress(ValueError, RuntimeError):  # Damage is counted when the chunk is read.
            pieces.append(unpack(parts, index)[:1024, :4096].copy())
    return used_bits(pieces, stated)
