"""A segment: many slides' code matrices and the inverted index over them. It holds keys, never names."""

import secrets
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from wsidask.matrix import CodeMatrix
from wsidask.search import LEAST_LISTED_TILES, Shard, pack
from wsidask.search.lists import PostingLists
from wsidask.search.shard import MATRIX_ARRAYS
from wsidask.store.bundles import Bundle, MappedBundle, write_bundle
from wsidask.store.manifest import SegmentRef
from wsidask.store.nodes import new_path
from wsidask.store.objects import Objects

_KEYS = "slide_keys"


def new_key() -> int:
    return secrets.randbelow(2**63 - 1) + 1


def write_segment(
    objects: Objects, version: int, slides: Iterable[tuple[int, CodeMatrix]], scale: int = 0
) -> SegmentRef:
    keys, tiles = [], []

    def matrices() -> Iterator[CodeMatrix]:
        for key, matrix in slides:
            keys.append(key)
            tiles.append(matrix.tiles)
            yield matrix

    arrays = pack(matrices())
    arrays[_KEYS] = np.array(keys, np.int64)
    ref = write_bundle(objects, new_path("segments", version), arrays)
    nbytes = sum(array.nbytes for array in arrays.values())
    return SegmentRef(ref.path, ref.checksum, len(keys), sum(tiles), nbytes, scale)


class Segment:
    def __init__(self, objects: Objects, ref: SegmentRef) -> None:
        self._bundle, self._tiles = Bundle(objects, ref), ref.tiles
        self.keys: NDArray[np.int64] = self._bundle.read(_KEYS)

    @cached_property
    def shard(self) -> Shard:
        return Shard(self._mapped.arrays, self._mapped.check)

    @property
    def spoiled(self) -> bool:
        """Whether it has shown damage. Opening it again sees a repair, or a fresh copy."""
        return self._bundle.spoiled

    @property
    def outdated(self) -> bool:
        """Whether it lacks the posting lists that it would get if it were written today."""
        return self._tiles >= LEAST_LISTED_TILES and not set(PostingLists._fields) <= set(self._bundle.names)

    def load(self) -> None:
        """Bring all of it into memory, verified."""
        self._mapped.check_all()

    def matrices(self, keys: NDArray[np.int64]) -> Iterator[tuple[int, CodeMatrix]]:
        """Those slides that have one of the keys, read past any cache."""
        shard = Shard({name: self._bundle.read(name) for name in MATRIX_ARRAYS})
        for slot in np.flatnonzero(np.isin(self.keys, keys)).tolist():
            yield int(self.keys[slot]), shard.matrix(slot)

    @cached_property
    def _mapped(self) -> MappedBundle:
        return MappedBundle(self._bundle)
