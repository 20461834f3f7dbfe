"""Reading what identifies a file: its sampled digest, and hashes that cover its content."""

from contextlib import closing
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from wsidask.catalogue.content import bytes_name
from wsidask.slides import SlideFile, digest
from wsidask.slides.ranges import Source
from wsidask.storage import StorageOptions

MOST_LOCAL_BYTES = 128 << 20
"""Indexing hashes a local file whole up to this size. Of a larger one it reads only a part."""
_PIECE_BYTES = 4 << 20


def file_facts(file: SlideFile, options: StorageOptions | None) -> dict[str, Any]:
    """An entry's `digest`, and its `hashes` with that of the whole file where this is cheap."""
    whole = "://" not in file.url and 0 < file.size <= MOST_LOCAL_BYTES
    return {"digest": digest(file, options), "hashes": hash_bytes(file, file.size, options) if whole else {}}


def hash_bytes(file: SlideFile, size: int, options: StorageOptions | None) -> dict[str, str]:
    """The named hash of a file's first `size` bytes. A slide of several files counts each, in any order."""
    parts = []
    for member in file.members or [file]:
        with closing(Source(member, options)) as source:
            end, part = min(size, source.size), xxhash.xxh3_128()
            for data in source.read_ahead(
                [(at, min(at + _PIECE_BYTES, end)) for at in range(0, end, _PIECE_BYTES)]
            ):
                part.update(data)
        parts.append(part.digest())
    return {bytes_name(size): xxhash.xxh3_128_hexdigest(b"".join(sorted(parts)))}


class TilesHash:
    """A hash of tiles and their cells, whatever the order and the batches in which they come."""

    def __init__(self) -> None:
        self._value = 0

    def add(self, cells: NDArray[np.int64], tiles: NDArray[Any]) -> None:
        for cell, tile in zip(cells.tolist(), tiles, strict=True):
            self._value ^= xxhash.xxh3_128_intdigest(np.ascontiguousarray(tile).data, seed=cell)

    def hexdigest(self) -> str:
        return f"{self._value:032x}"
