"""A file object over positional reads, for the libraries that parse headers."""

import io
from collections import deque
from typing import Any

from wsidask.errors import WsidaskError
from wsidask.slides.ranges import HEADER_BLOCK_BYTES, Source


class HeaderStream(io.RawIOBase):
    """A source as a file object for header parsers, read in blocks that grow while reading runs forward.

    Parsers catch broadly, so leaving the `with` block raises any storage error that passed through them.
    """

    def __init__(self, source: Source) -> None:
        self._source, self._position = source, 0
        self._blocks: deque[tuple[int, bytes]] = deque([(0, source.head)], maxlen=16)
        self._failure: WsidaskError | None = None
        self.overrun = False
        """Whether anything was looked for past the end of the file."""

    def __exit__(self, *_: Any) -> None:
        self._blocks.clear()
        if self._failure:
            raise self._failure

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = int(offset) + (0, self._position, self._source.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)

    def read(self, size: int | None = -1) -> bytes:
        start = self._position
        end = self._source.size if size is None or size < 0 else start + int(size)
        if end > self._source.size:
            self.overrun, end = True, max(start, self._source.size)
        self._position = end
        for first, block in self._blocks:
            if first <= start and end <= first + len(block):
                return block[start - first : end - first]
        if self._failure:
            raise self._failure
        if kept := self._source.kept(start, end):
            return kept
        # A page's table of tiles lies next to its directory, and grows with the file.
        reach = 0 if self._source.is_local else min(self._source.size >> 12, 256 << 10)
        first, ahead = max(0, start - HEADER_BLOCK_BYTES // 4 - reach), HEADER_BLOCK_BYTES + reach
        previous, block = self._blocks[0]
        is_walking = end - start < 64 and previous < start < previous + len(block) + 4 * HEADER_BLOCK_BYTES
        if is_walking and previous > 0 and not self._source.is_local:
            ahead = min(2 * len(block), 4 << 20)
        try:
            block = self._source.read(first, end + ahead)
        except WsidaskError as error:
            self._failure = error
            raise
        self._blocks.appendleft((first, block))
        return block[start - first : end - first]
