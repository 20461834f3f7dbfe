"""A bundle is a Zarr group of single-chunk, uncompressed arrays, with a checksum for every block."""

import math
import mmap
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
import xxhash
from numpy.typing import NDArray

from wsidask.compiling import for_python
from wsidask.reference import Ref
from wsidask.store import cache
from wsidask.store.nodes import checksum, damaged, read_checked, read_node, write_node
from wsidask.store.objects import Objects

BLOCK_BYTES = 2**16
_MAP_FROM_BYTES = 2**20  # Smaller arrays are read, because every map holds a file descriptor.


class _Layout(msgspec.Struct, frozen=True):
    dtype: str
    shape: tuple[int, ...]
    metadata_checksum: str
    block_checksums: str

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def chunk(self) -> str:
        return "c" + ".0" * len(self.shape)


class _Contents(msgspec.Struct, frozen=True):
    arrays: dict[str, _Layout]


def write_bundle(objects: Objects, path: str, arrays: Mapping[str, NDArray[Any]]) -> Ref:
    layouts = {}
    for name, array in arrays.items():
        array = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
        content = _bytes_of(array)
        metadata = _zarr_metadata(array)
        blocks = "".join(_block_checksum(content, block) for block in range(_blocks(len(content))))
        layouts[name] = layout = _Layout(array.dtype.str, array.shape, checksum(metadata), blocks)
        objects.write(f"{path}/{name}/zarr.json", metadata)
        if content:
            objects.write(f"{path}/{name}/{layout.chunk}", content)
    return write_node(objects, path, _Contents(layouts))


class Bundle:
    def __init__(self, objects: Objects, ref: Ref) -> None:
        self._objects, self._path = objects, ref.path
        self._layouts = read_node(objects, ref, _Contents).arrays
        self.names = list(self._layouts)
        self.spoiled = False

    def read(self, name: str) -> NDArray[Any]:
        """One array in memory, verified."""
        content = self._objects.read(self._key(name)) if self._layouts[name].nbytes else b""
        array = self._view(name, content)
        self.check_blocks(name, array, np.arange(_blocks(array.nbytes)))
        return array

    def read_rows(self, name: str, rows: NDArray[np.int64]) -> NDArray[Any]:
        """Some rows of a 2-D array, verified. Only the blocks that hold them are fetched."""
        layout = self._layouts[name]
        row_bytes = layout.nbytes // layout.shape[0]
        blocks = np.sort(_touched(np.ones(_blocks(layout.nbytes), bool), rows, rows + 1, row_bytes))
        array = np.empty(layout.shape, layout.dtype)  # Pages that are never written take no memory.
        for run in filter(len, np.split(blocks, np.flatnonzero(np.diff(blocks) > 1) + 1)):
            start, end = int(run[0]) * BLOCK_BYTES, min(int(run[-1] + 1) * BLOCK_BYTES, layout.nbytes)
            content = self._objects.read(self._key(name), start, end)
            if content is None or len(content) != end - start:
                raise self._damaged(name, "missing" if content is None else "of the wrong size")
            _bytes_of(array)[start:end] = content
        self.check_blocks(name, array, blocks)
        return array[rows]

    def read_all(self) -> dict[str, NDArray[Any]]:
        return {name: self.read(name) for name in self.names}

    def map(self, name: str) -> NDArray[Any]:
        """One array, mapped into memory. Only its size is checked."""
        content: bytes | mmap.mmap | None = None if self._layouts[name].nbytes else b""
        if content is None:
            with suppress(FileNotFoundError):
                path = cache.local_path(self._objects, self._key(name))
                with path.open("rb") as file:
                    large = path.stat().st_size >= _MAP_FROM_BYTES
                    content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if large else file.read()
        return self._view(name, content)

    def check_blocks(self, name: str, array: NDArray[Any], blocks: NDArray[np.int64]) -> None:
        content, expected = _bytes_of(array), self._layouts[name].block_checksums
        for block in blocks.tolist():
            if _block_checksum(content, block) != expected[16 * block : 16 * block + 16]:
                raise self._damaged(name, "altered")

    def check_metadata(self, name: str) -> None:
        read_checked(self._objects, f"{self._path}/{name}/zarr.json", self._layouts[name].metadata_checksum)

    def _view(self, name: str, content: bytes | mmap.mmap | None) -> NDArray[Any]:
        layout = self._layouts[name]
        if content is None or len(content) != layout.nbytes:
            raise self._damaged(name, "missing" if content is None else "of the wrong size")
        return np.frombuffer(content, layout.dtype).reshape(layout.shape)

    def _key(self, name: str) -> str:
        return f"{self._path}/{name}/{self._layouts[name].chunk}"

    def _damaged(self, name: str, fault: str) -> Exception:
        self.spoiled = True
        cache.evict(self._objects, lambda path: path == self._path)  # The fault may be the copy's.
        return damaged(self._objects, self._key(name), fault)


class MappedBundle:
    """A bundle's arrays, mapped into memory and verified block by block as they are first used."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self.arrays = {name: bundle.map(name) for name in bundle.names}
        self._unverified = {
            name: np.ones(_blocks(a.nbytes), bool) for name, a in self.arrays.items() if a.size
        }

    def check(self, name: str, starts: NDArray[np.int64], stops: NDArray[np.int64]) -> bool:
        """Verify ranges of an array's first axis, and say whether all of the array now is."""
        if (unverified := self._unverified.get(name)) is not None:
            blocks = _touched(unverified, starts, stops, self.arrays[name].strides[0])
            if len(blocks):
                self._verify(name, unverified, blocks)
        return name not in self._unverified

    def check_all(self) -> None:
        for name, unverified in list(self._unverified.items()):
            self._verify(name, unverified, np.flatnonzero(unverified))

    def _verify(self, name: str, unverified: NDArray[np.bool_], blocks: NDArray[np.int64]) -> None:
        self._bundle.check_blocks(name, self.arrays[name], blocks)
        unverified[blocks] = False
        if not unverified.any():
            self._unverified.pop(name, None)


@for_python()
def _touched(
    among: NDArray[np.bool_], starts: NDArray[np.int64], stops: NDArray[np.int64], row_bytes: int
) -> NDArray[np.int64]:
    """Which of some blocks hold a part of these ranges of rows."""
    left, blocks, count = among.copy(), np.empty(len(among), np.int64), 0
    for index in range(len(starts)):
        end = min(-(-stops[index] * row_bytes // BLOCK_BYTES), len(among))
        for block in range(starts[index] * row_bytes // BLOCK_BYTES, end):
            if left[block]:
                left[block], blocks[count] = False, block
                count += 1
    return blocks[:count]


def _blocks(nbytes: int) -> int:
    return -(-nbytes // BLOCK_BYTES)


def _bytes_of(array: NDArray[Any]) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def _block_checksum(content: memoryview, block: int) -> str:
    return xxhash.xxh3_64_hexdigest(content[block * BLOCK_BYTES : (block + 1) * BLOCK_BYTES])


def _zarr_metadata(array: NDArray[Any]) -> bytes:
    import zarr  # Half a second that readers never pay.

    written: dict[str, Any] = {}
    zarr.create_array(
        written,
        shape=array.shape,
        dtype=array.dtype,
        chunks=tuple(max(side, 1) for side in array.shape),
        compressors=None,
        chunk_key_encoding={"name": "default", "separator": "."},
    )
    return bytes(written["zarr.json"].to_bytes())
