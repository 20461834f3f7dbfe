"""Reading what identifies a file: its sampled digest, and hashes that cover its content."""

import os
from contextlib import closing, suppress
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from wsidask.catalogue.content import bytes_name
from wsidask.slides import SlideFile
from wsidask.slides.fingerprint import sample
from wsidask.slides.ranges import Source
from wsidask.storage import StorageOptions

MOST_LOCAL_BYTES = 128 << 20
"""Indexing hashes a local file whole up to this size. Of a larger one it reads only a part."""
_PIECE_BYTES = 4 << 20


def file_facts(file: SlideFile, options: StorageOptions | None) -> dict[str, Any]:
    """The fields of an entry that identify its file. The whole file is hashed only where that is cheap."""
    digest, head = sample(file, options)
    hashes = hash_bytes(file, file.size, options) if cheap_to_hash(file) else {}
    return {"digest": digest, "head": head, "hashes": hashes, "inode": inode_of(file)}


def cheap_to_hash(file: SlideFile) -> bool:
    return "://" not in file.url and 0 < file.size <= MOST_LOCAL_BYTES


def inode_of(file: SlideFile) -> int:
    """0 for a file that is remote or cannot be reached."""
    with suppress(OSError):
        return 0 if "://" in file.url else os.stat(file.address).st_ino
    return 0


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
