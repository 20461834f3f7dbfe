"""The arrays of one segment: how slides are packed into them, and checked access to them."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsidask.matrix import CodeMatrix
from wsidask.search.bits import brief
from wsidask.search.blocks import Numbers, from_blocks, to_blocks
from wsidask.search.summaries import summarise_slide
from wsidask.search.table import build_table

SHARD_TILES = 2**24

# Columns of `slides`. Each of the first four is an offset into the array of that name.
CODES, BLOCKS, SUMMARIES, LISTS, ROWS, COLUMNS = range(6)
_OFFSETS = {"codes": CODES, "blocks": BLOCKS, "summaries": SUMMARIES, "lists": LISTS}

Check = Callable[[str, Numbers, Numbers], None]


def pack(matrices: Iterable[CodeMatrix]) -> dict[str, NDArray[Any]]:
    """Every array of a segment that holds these slides, in this order."""
    no_summaries = np.empty((0, 2), np.uint64)
    pieces = [(np.empty(0, np.uint64), np.empty((0, 3), np.uint16), no_summaries, no_summaries)]
    shapes = []
    for matrix in matrices:
        codes, blocks = to_blocks(matrix)
        pieces.append((codes, blocks, *summarise_slide(codes, blocks)))
        shapes.append(matrix.shape)
    offsets = np.cumsum([[len(array) for array in piece] for piece in pieces], axis=0)
    arrays: dict[str, NDArray[Any]] = {
        name: np.concatenate([piece[column] for piece in pieces]) for name, column in _OFFSETS.items()
    }
    del pieces
    arrays["slides"] = np.hstack([offsets, [*shapes, (0, 0)]]).astype(np.uint32)
    arrays["buckets"], arrays["postings"] = build_table(arrays["codes"])
    return arrays


class Shard:
    """A segment's arrays. `check(name, starts, stops)` is called with the rows of each before their use."""

    def __init__(self, arrays: Mapping[str, NDArray[Any]], check: Check | None = None) -> None:
        self._arrays = {name: np.asarray(array).view() for name, array in arrays.items()}
        for array in self._arrays.values():
            array.flags.writeable = False  # so that each kernel compiles for one type
        self._check = check
        self._checked: set[str] = set()

    def __len__(self) -> int:
        return len(self._arrays["slides"]) - 1

    def length(self, name: str) -> int:
        return len(self._arrays[name])

    def read(self, name: str, starts: Numbers, stops: Numbers) -> NDArray[Any]:
        """A whole array, of which only the given ranges may be used."""
        if self._check:
            self._check(name, starts, stops)
        return self._arrays[name]

    def whole(self, name: str) -> NDArray[Any]:
        if name not in self._checked:
            self.read(name, np.array([0]), np.array([self.length(name)]))
            self._checked.add(name)
        return self._arrays[name]

    def of_slides(self, name: str, slots: Numbers) -> NDArray[Any]:
        """A whole array, of which only the given slides' rows may be used."""
        offsets = self.slides[_OFFSETS[name]]
        return self.read(name, offsets[slots], offsets[1:][slots])

    @cached_property
    def slides(self) -> Numbers:
        """The slide table, transposed: `slides[CODES, slot]`."""
        return np.array(self.whole("slides").T, np.int64, order="C")

    @cached_property
    def tiles(self) -> Numbers:
        """Each slide's number of tissue tiles."""
        offsets: Numbers = self.slides[CODES]
        return np.diff(offsets)

    def matrix(self, slot: int) -> CodeMatrix:
        """One slide's code matrix."""
        first, end = self.slides[:, slot], self.slides[:, slot + 1]
        codes = self.of_slides("codes", np.array([slot]))[first[CODES] : end[CODES]]
        blocks = self.of_slides("blocks", np.array([slot]))[first[BLOCKS] : end[BLOCKS]]
        return from_blocks(codes, blocks, (first[ROWS], first[COLUMNS]))


class Part(NamedTuple):
    """A shard, and each of its slides' number in the catalogue: -1 where the slide is not to be searched."""

    shard: Shard
    slides: NDArray[np.int32]

    def eligible(self, fewest_tiles: int) -> tuple[Numbers, int]:
        """The slots to search that have enough tissue, and the tiles of all the slides to search."""
        return _eligible(self.shard.tiles, self.slides, fewest_tiles)


@brief
def _eligible(tiles: Numbers, numbers: NDArray[np.int32], fewest_tiles: int) -> tuple[Numbers, int]:
    slots, count, total = np.empty(len(tiles), np.int64), 0, 0
    for slot in range(len(tiles)):
        if numbers[slot] >= 0:
            slots[count] = slot
            count += tiles[slot] >= fewest_tiles
            total += tiles[slot]
    return slots[:count], total
