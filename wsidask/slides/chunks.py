"""A level that is stored as a grid of separately compressed chunks: tiles, strips or frames."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wsidask.errors import SlideError, StorageError
from wsidask.slides.codecs import MAX_DECODED_PIXELS
from wsidask.slides.level import Box, Level, Patch
from wsidask.slides.quiet import quietly
from wsidask.slides.ranges import Source
from wsidask.slides.rgb import Pixels, shrunk, white

type Decoder = Callable[[list[memoryview], int, int], Pixels]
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

    def check(self, source: Source) -> None:
        if self.chunk_width * self.chunk_height > MAX_DECODED_PIXELS:
            raise SlideError("the image is compressed in pieces too large to decode; save it as a tiled TIFF")
        ends = (self.offsets + self.counts)[self.counts != 0]
        if len(ends) and (ends.max() > source.size or self.counts.min() < 0 or self.offsets.min() < 0):
            raise SlideError(TRUNCATED)

    def parts(self, source: Source, index: int) -> list[memoryview]:
        """The stored bytes of one chunk, by its row-major index."""
        place = divmod(index, self.offsets.shape[1])
        spans = zip(self.offsets[place].tolist(), self.counts[place].tolist(), strict=True)
        return [memoryview(source.read(offset, offset + count)) for offset, count in spans]

    def largest(self, source: Source) -> memoryview:
        """The first part of the chunk that compresses worst, and so holds tissue."""
        return self.parts(source, int(self.counts[..., 0].argmax()))[0]


class ChunkedLevel(Level):
    def __init__(
        self, width_px: int, height_px: int, source: Source, layout: Layout, decode: Decoder
    ) -> None:
        super().__init__(width_px, height_px)
        layout.check(source)
        self._source, self._layout, self._decode = source, layout, decode
        self._chunk_bytes = layout.counts.sum(axis=2)
        self._kept: dict[int, Pixels | None] | None = None

    def keep_decoded(self) -> None:
        """Decode each chunk once, at full size, for a small level that serves both the mask and the tiles."""
        self._kept = {}

    def bytes_per_pixel(self, xs: NDArray[np.int64], ys: NDArray[np.int64]) -> NDArray[np.float64]:
        width, height = self._layout.chunk_width, self._layout.chunk_height
        return np.asarray(self._chunk_bytes[(ys // height)[:, None], xs // width] / (width * height))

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
            wanted = {uses[use]: use for use in range(first, last)}
            wanted = {
                index: use for index, use in wanted.items() if sizes[index] and index not in (kept or ())
            }
            fetched = _Fetched(self._source, layout, wanted)
            for use in range(first, last):
                index = uses[use]
                if index in held:
                    chunk = held[index]
                elif not sizes[index]:
                    if blank is None:
                        blank = white(-(-layout.chunk_height // shrink), -(-layout.chunk_width // shrink))
                    chunk = blank
                elif kept is None:
                    chunk = self._decoded(fetched.parts(index, use), index, shrink)
                else:
                    if index not in kept:
                        kept[index] = self._decoded(fetched.parts(index, use), index, 1)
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
        except MemoryError, StorageError:
            raise
        except Exception:
            return None
        covers = pixels.shape[0] * shrink >= height and pixels.shape[1] * shrink >= width
        return pixels if covers and pixels.shape[2:] == (3,) else None


class _Fetched:
    """Compressed chunks, fetched ahead in merged requests that are let go after their last use.

    `last_uses` gives each chunk's last use, and lists the chunks in the order of their first.
    """

    def __init__(self, source: Source, layout: Layout, last_uses: dict[int, int]) -> None:
        self._row_of = {index: row for row, index in enumerate(last_uses)}
        self._starts = layout.offsets.reshape(-1, layout.offsets.shape[2])[list(last_uses)]
        self._ends = self._starts + layout.counts.reshape(-1, layout.counts.shape[2])[list(last_uses)]
        self._requests, self._spans = source.plan(self._starts, self._ends)
        self._last_use = np.zeros(len(self._spans) + 1, np.int64)
        np.maximum.at(self._last_use, self._requests, np.fromiter(last_uses.values(), np.int64)[:, None])
        order = [request for request in dict.fromkeys(self._requests.ravel().tolist()) if request >= 0]
        self._arriving = zip(
            order, source.read_ahead([self._spans[request] for request in order]), strict=True
        )
        self._held: dict[int, memoryview] = {}

    def parts(self, index: int, use: int) -> list[memoryview]:
        row, parts = self._row_of[index], []
        places = self._requests[row].tolist(), self._starts[row].tolist(), self._ends[row].tolist()
        for request, start, end in zip(*places, strict=True):
            while request >= 0 and request not in self._held:
                self._held = {held: view for held, view in self._held.items() if self._last_use[held] >= use}
                arrived, data = next(self._arriving)
                self._held[arrived] = memoryview(data)
            if request < 0:
                parts.append(memoryview(b""))
            else:
                base = self._spans[request][0]
                parts.append(self._held[request][start - base : end - base])
        return parts
