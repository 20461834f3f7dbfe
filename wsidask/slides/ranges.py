"""Positional reads of one file, and the merging and prefetching of many."""

import io
import os
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from itertools import accumulate
from operator import itemgetter
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from wsidask.errors import StorageError
from wsidask.slides.files import SlideFile, in_parallel, stat_file
from wsidask.storage import StorageOptions, is_http, locate, retrying

SMALL_FILE_BYTES = 256 << 10
HEADER_BLOCK_BYTES = 16 << 10
MAX_REQUEST_BYTES = 16 << 20
PREFETCH_BYTES = 48 << 20
PARALLEL_REQUESTS = 12
GAP_SHARE = 0.2
"""How much may be read and thrown away to save requests, as a share of what is wanted."""
FEW_REQUESTS = 16
KEPT_BYTES = 8 << 20
"""How much of what is first fetched of a remote file is kept: its headers, and the level of the mask."""


class Source:
    """One file, read by position from any thread. A small one is fetched whole, once."""

    def __init__(self, file: SlideFile, options: StorageOptions | None) -> None:
        if not file.stamp:
            file = stat_file(file.address, options) or file
        self.url, self.size, self._address = file.url, file.size, file.address
        self.is_local = "://" not in file.address
        self._whole: bytes | None = None
        self._handle: io.FileIO | None = None
        self._kept: list[tuple[int, bytes]] = []
        self._room = 0
        if self.is_local:
            self._handle, self._position_lock = self._open(), Lock()
            self.size = os.fstat(self._handle.fileno()).st_size
        else:
            self._fs, self._path = locate(file.address, options)

    @cached_property
    def head(self) -> bytes:
        """The start of the file, which tells its format and holds most headers."""
        return self.read(0, HEADER_BLOCK_BYTES)

    def fetch_ends(self) -> None:
        """Fetch at once what a remote TIFF's chain of headers would ask for in turn, and keep what follows.

        Its table of tiles often comes first, and its smallest level last. Together they are 0.8% of it.
        """
        if not self.is_local and self.size > SMALL_FILE_BYTES:
            self._room = KEPT_BYTES
            head, tail = min(self.size // 512, 1 << 20), min(self.size // 160, 4 << 20)
            spans = [(0, HEADER_BLOCK_BYTES + head), (self.size - HEADER_BLOCK_BYTES - tail, self.size)]
            in_parallel(lambda span: self.read(*span), spans)

    def read(self, start: int, end: int) -> bytes:
        """Bytes from `start` up to `end` or the end of the file."""
        end = min(end, self.size)
        if start >= end:
            return b""
        if self._kept and (kept := self.kept(start, end)):
            return kept
        if self._whole is None:
            first, last = (0, self.size) if self.size <= SMALL_FILE_BYTES else (start, end)
            data = self._fetch(first, last)
            if len(data) == self.size:
                self._whole = data
            elif len(data) == last - first:
                if len(data) <= self._room:
                    self._room -= len(data)
                    self._kept.append((first, data))
                return data
            else:
                raise StorageError(f"{self.url}: the file changed while it was being read")
        return self._whole[start:end]

    def kept(self, start: int, end: int) -> bytes | None:
        """These bytes, if they need no request."""
        pieces = []
        for first, block in sorted(self._kept, key=itemgetter(0)):
            if first <= start < min(end, first + len(block)):
                pieces.append(block[start - first : end - first])
                start += len(pieces[-1])
        return b"".join(pieces) if start == end else None

    def plan(
        self, starts: NDArray[np.int64], ends: NDArray[np.int64]
    ) -> tuple[NDArray[np.intp], list[list[int]]]:
        """The number of the request that fetches each range (-1 if it is empty), and each request's span."""
        requests = np.where(ends > starts, 0, -1)
        order = np.flatnonzero(ends > starts)
        if self._whole or not len(order):
            return requests, [[0, self.size]]
        order = order[np.argsort(starts.flat[order], kind="stable")]
        starts, ends = starts.flat[order], ends.flat[order]
        requests.flat[order] = merged = merge_ranges(starts, ends)
        firsts = np.flatnonzero(np.diff(merged, prepend=-1))
        return requests, np.stack([starts[firsts], np.maximum.reduceat(ends, firsts)], axis=1).tolist()

    def read_ahead(self, spans: Sequence[Sequence[int]]) -> Iterator[bytes]:
        """Each span's bytes in turn, while the later ones are being fetched."""
        if len(spans) < 2 or self._whole or (self.is_local and sum(b - a for a, b in spans) < 4 << 20):
            yield from (self.read(start, end) for start, end in spans)
            return
        pending: deque[Future[bytes]] = deque()
        pending_bytes = 0
        pool = ThreadPoolExecutor(2 if self.is_local else PARALLEL_REQUESTS)
        try:
            for start, end in spans:
                pending.append(pool.submit(self.read, start, end))
                pending_bytes += end - start
                while pending_bytes > PREFETCH_BYTES or len(pending) > 4 * PARALLEL_REQUESTS:
                    data = pending.popleft().result()
                    pending_bytes -= len(data)
                    yield data
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(wait=self.is_local, cancel_futures=True)

    def close(self) -> None:
        if self._handle:
            self._handle.close()

    def _open(self) -> io.FileIO:
        with suppress(OSError):  # Setting up retries costs more than a local call that succeeds.
            return io.FileIO(self._address)
        return retrying(lambda: io.FileIO(self._address), self._address)

    def _fetch(self, start: int, end: int) -> bytes:
        if handle := self._handle:
            with suppress(OSError):
                return self._read_local(handle, start, end)
            return retrying(lambda: self._read_local(handle, start, end), self._address)
        if is_http(self._address):
            from wsidask.slides.http import read_range

            return retrying(lambda: read_range(self._fs, self._path, start, end), self._address)
        return bytes(retrying(lambda: self._fs.cat_file(self._path, start=start, end=end), self._address))

    def _read_local(self, handle: io.FileIO, start: int, end: int) -> bytes:
        with self._position_lock:
            handle.seek(start)
            return handle.read(end - start)


class JoinedSource(Source):
    """Several open files, read as if each followed the one before."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = sources
        self.starts = [0, *accumulate(source.size for source in sources)]
        self.url, self.size, self.is_local = sources[0].url, self.starts[-1], sources[0].is_local
        self._whole, self._handle, self._kept, self._room = None, None, [], 0

    def _fetch(self, start: int, end: int) -> bytes:
        touched = range(bisect_right(self.starts, start) - 1, bisect_right(self.starts, end - 1))
        return b"".join(
            self._sources[n].read(max(0, start - self.starts[n]), end - self.starts[n]) for n in touched
        )


def merge_ranges(starts: NDArray[np.int64], ends: NDArray[np.int64]) -> NDArray[np.intp]:
    """Number the request that fetches each of these ranges, which are sorted by start.

    The narrowest gaps are bridged first, until the requests are few or the waste reaches its share.
    """
    wanted = int((ends - starts).sum())
    gaps = np.maximum(starts[1:] - np.maximum.accumulate(ends)[:-1], 0)
    narrowest = np.argsort(gaps, kind="stable")
    affordable = np.cumsum(gaps[narrowest]) <= GAP_SHARE * wanted
    useful = (np.arange(len(gaps)) <= len(gaps) - FEW_REQUESTS) | (gaps[narrowest] <= HEADER_BLOCK_BYTES)
    begins = np.ones(len(starts), bool)
    begins[1:][narrowest[affordable & useful]] = False
    # Long runs are cut so that decoding starts early and several connections share the work.
    longest = min(max(wanted // 16, 1 << 20), MAX_REQUEST_BYTES)
    piece = (starts - starts[begins][np.cumsum(begins) - 1]) // longest
    begins[1:] |= piece[1:] != piece[:-1]
    return np.cumsum(begins, dtype=np.intp) - np.intp(1)
