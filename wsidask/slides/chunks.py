"""A level that is stored as a grid of separately compressed chunks: tiles, strips or frames."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from wsidask.errors import SlideError
from wsidask.slides.codecs import MAX_DECODED_PIXELS
from wsidask.slides.level import Box, Level, Patch
from wsidask.slides.pixels import Pixels, shrunk, white
from wsidask.slides.quiet import quietly
from wsidask.slides.ranges import Source, merge_ranges

Decoder: TypeAlias = Callable[[list[memoryview], int, int], Pixels]
"""From a chunk's parts, its row-major index and a shrink to its pixels. Any exception means damage."""

PASS_BYTES = 192 << 20
"""The most compressed data planned at once, which bounds memory whatever order the file is in."""
CACHE_BYTES = 192 << 20
TRUNCATED = "the file is truncated: it ends before its image data does; copy it again"


@dataclass(frozen=True)
class Layout:
    """Where the chunks lie. One may have several parts, such as colour planes; an absent one has 0 bytes."""

    chunk_width: int
    chunk_height: int
    offsets: NDArray[np.int64]
    """By row, column and part, as are `counts`."""
    counts: NDArray[np.int64]


class ChunkedLevel(Level):
    def __init__(
        self, width_px: int, height_px: int, source: Source, layout: Layout, decode: Decoder
    ) -> None:
        super().__init__(width_px, height_px)
        if layout.chunk_width * layout.chunk_height > MAX_DECODED_PIXELS:
            raise SlideError("the image is compressed in pieces too large to decode; save it as a tiled TIFF")
        ends = (layout.offsets + layout.counts)[layout.counts != 0]
        if len(ends) and (ends.max() > source.size or layout.counts.min() < 0 or layout.offsets.min() < 0):
            raise SlideError(TRUNCATED)
        self._source, self._layout, self._decode = source, layout, decode
        self._chunk_bytes = layout.counts.sum(axis=2)
        self._kept: dict[int, Pixels | None] | None = None

    def keep_decoded(self) -> None:
        """Decode each chunk once, at full size, for a small level that serves both the mask and the tiles."""
        self._kept = {}

    def bytes_per_pixel(self, xs: NDArray[np.int64], ys: NDArray[np.int64]) -> NDArray[np.float64]:
        width, height = self._layout.chunk_width, self._layout.chunk_height
        return self._chunk_bytes[(ys // height)[:, None], xs // width] / (width * height)

    def read(self, boxes: Sequence[Box], shrink: int) -> Iterator[Patch]:
        layout, (rows, columns) = self._layout, self._chunk_bytes.shape
        early = shrink  # Chunks shrink one by one as far as their sides allow, and the patch does the rest.
        while (columns > 1 and layout.chunk_width % early) or (rows > 1 and layout.chunk_height % early):
            early //= 2
        late = shrink // early
        width, height = -(-layout.chunk_width // early), -(-layout.chunk_height // early)
        extent_x, extent_y = -(-self.width_px // early), -(-self.height_px // early)
        if late > 1:
            boxes = [
                (x0 * late, y0 * late, min(x1 * late, extent_x), min(y1 * late, extent_y))
                for x0, y0, x1, y1 in boxes
            ]
        needs = [
            [
                row * columns + column
                for row in range(top // height, (bottom - 1) // height + 1)
                for column in range(left // width, (right - 1) // width + 1)
            ]
            for left, top, right, bottom in boxes
        ]
        chunks = self._chunks([index for need in needs for index in need], early)
        for (left, top, right, bottom), need in zip(boxes, needs, strict=True):
            pixels, damaged = np.empty((bottom - top, right - left, 3), np.uint8), None
            for index in need:
                x, y = index % columns * width, index // columns * height
                x0, y0, x1, y1 = max(left, x), max(top, y), min(right, x + width), min(bottom, y + height)
                place = slice(y0 - top, y1 - top), slice(x0 - left, x1 - left)
                if (chunk := next(chunks)) is not None:
                    pixels[place] = chunk[y0 - y : y1 - y, x0 - x : x1 - x]
                else:
                    damaged = np.zeros(pixels.shape[:2], bool) if damaged is None else damaged
                    pixels[place], damaged[place] = 255, True
            if late > 1 and damaged is not None:
                for axis in 0, 1:
                    damaged = np.logical_or.reduceat(damaged, range(0, damaged.shape[axis], late), axis)
            yield Patch(shrunk(pixels, late), damaged)

    def _chunks(self, uses: list[int], shrink: int) -> Iterator[Pixels | None]:
        """The chunk for each use, or None if it is damaged. A chunk is held until its last use."""
        last_use = {index: use for use, index in enumerate(uses)}
        layout, kept = self._layout, self._kept
        sizes = self._chunk_bytes.ravel()
        held: dict[int, Pixels | None] = {}
        blank = None
        capacity = max(1, CACHE_BYTES * shrink**2 // (3 * layout.chunk_width * layout.chunk_height))
        for first, last in self._passes(uses):
            wanted = [index for index in uses[first:last] if sizes[index] and index not in (kept or ())]
            fetched = _Fetched(self._source, layout, wanted)
            missing = set(wanted)
            for use in range(first, last):
                index = uses[use]
                parts = fetched.next_parts(index) if index in missing else None
                if index in held:
                    chunk = held[index]
                elif not sizes[index]:
                    if blank is None:
                        blank = white(-(-layout.chunk_height // shrink), -(-layout.chunk_width // shrink))
                    chunk = blank
                elif kept is None:
                    chunk = self._decoded(parts or [], index, shrink)
                else:
                    if parts and index not in kept:
                        kept[index] = self._decoded(parts, index, 1)
                    chunk = None if (whole := kept[index]) is None else shrunk(whole, shrink)
                if last_use[index] == use:
                    held.pop(index, None)
                elif len(held) < capacity:
                    held[index] = chunk
                yield chunk

    def _passes(self, uses: list[int]) -> Iterator[tuple[int, int]]:
        cuts = []
        if self._source.size > PASS_BYTES and uses:
            indices, first_uses = np.unique(uses, return_index=True)
            new_bytes = np.zeros(len(uses), np.int64)
            new_bytes[first_uses] = self._chunk_bytes.ravel()[indices]
            cuts = (np.flatnonzero(np.diff(np.cumsum(new_bytes) // PASS_BYTES)) + 1).tolist()
        return zip([0, *cuts], [*cuts, len(uses)], strict=True)

    def _decoded(self, parts: list[memoryview], index: int, shrink: int) -> Pixels | None:
        layout = self._layout
        row, column = divmod(index, self._chunk_bytes.shape[1])
        height = min(layout.chunk_height, self.height_px - row * layout.chunk_height)
        width = min(layout.chunk_width, self.width_px - column * layout.chunk_width)
        try:
            with quietly():
                pixels = self._decode(parts, index, shrink)
        except MemoryError:
            raise
        except Exception:
            return None
        covers = pixels.shape[0] * shrink >= height and pixels.shape[1] * shrink >= width
        return pixels if covers and pixels.shape[2:] == (3,) else None


class _Fetched:
    """The compressed parts for a known sequence of uses of chunks, fetched ahead in merged requests."""

    def __init__(self, source: Source, layout: Layout, uses: list[int]) -> None:
        self._use, self._data = -1, dict[int, memoryview]()
        if not uses:
            return
        indices = list(dict.fromkeys(uses))
        parts = layout.offsets.shape[2]
        starts = layout.offsets.reshape(-1, parts)[indices].ravel()
        ends = starts + layout.counts.reshape(-1, parts)[indices].ravel()
        requests = np.zeros(len(starts), np.intp)
        spans = [[0, source.size]]
        if not source.is_whole:
            order = np.flatnonzero(ends > starts)
            order = order[np.argsort(starts[order], kind="stable")]
            requests[:] = -1
            requests[order] = merge_ranges(starts[order], ends[order])
            firsts = np.flatnonzero(np.diff(requests[order], prepend=-1))
            spans = np.c_[starts[order][firsts], np.maximum.reduceat(ends[order], firsts)].tolist()
        places = list(zip(requests.tolist(), starts.tolist(), ends.tolist(), strict=True))
        self._places = {index: places[at * parts : (at + 1) * parts] for at, index in enumerate(indices)}
        # A dictionary keeps its keys in the order of their first use, and its values from their last.
        self._last_use = {
            request: use for use, index in enumerate(uses) for request, _, _ in self._places[index]
        }
        self._last_use.pop(-1, None)
        self._spans = spans
        self._arriving = source.read_ahead([spans[request] for request in self._last_use])

    def next_parts(self, index: int) -> list[memoryview]:
        self._use += 1
        parts = []
        for request, start, end in self._places[index]:
            if request < 0:
                parts.append(memoryview(b""))
                continue
            if request not in self._data:
                self._data[request] = memoryview(next(self._arriving))
            base = self._spans[request][0]
            parts.append(self._data[request][start - base : end - base])
        for request, _, _ in self._places[index]:
            if self._last_use.get(request) == self._use:
                self._data.pop(request, None)
        return parts
