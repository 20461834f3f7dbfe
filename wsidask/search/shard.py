"""The arrays of one segment: how slides are packed into them, and checked access to them."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsidask.matrix import CodeMatrix
from wsidask.search.bits import brief
from wsidask.search.blocks import Blocks, Codes, Numbers, from_blocks, to_blocks
from wsidask.search.summaries import summarise_slide
from wsidask.search.table import Table, build_table, table_bits

SHARD_TILES = 2**24

# Columns of `slides`. Each of the first four is an offset into the array of that name.
CODES, BLOCKS, SUMMARIES, LISTS, ROWS, COLUMNS = range(6)
_OFFSETS = {"codes": CODES, "blocks": BLOCKS, "summaries": SUMMARIES, "lists": LISTS}

type Check = Callable[[str, Numbers, Numbers], bool]
"""Raises an error if ranges of an array's rows are damaged. True says that all of the array is sound."""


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


class Arrays(NamedTuple):
    """For a kernel that chooses what to read. Only `slides` has been checked.

    The kernel must stay within bounds whatever the others hold, and tell its caller which rows to check.
    """

    slides: Numbers
    codes: Codes
    blocks: Blocks
    summaries: Codes
    lists: Codes
    table: Table


class Shard:
    """A segment's arrays. No result leaves a search before the rows that it rests on are checked."""

    def __init__(self, arrays: Mapping[str, NDArray[Any]], check: Check | None = None) -> None:
        self._arrays = {name: np.asarray(array).view() for name, array in arrays.items()}
        for array in self._arrays.values():
            array.flags.writeable = False  # so that each kernel compiles for one type
        self._check = check
        self._unchecked = set(arrays if check else ())

    def __len__(self) -> int:
        return len(self._arrays["slides"]) - 1

    def check(self, name: str, starts: Numbers, stops: Numbers) -> None:
        if self._check and name in self._unchecked and self._check(name, starts, stops):
            self._unchecked.discard(name)

    def check_look_up(self, read: Numbers, tiles: Numbers) -> None:
        """Check what `count_matches` has read."""
        if self._unchecked:
            self.check("buckets", read[0], read[0] + 2)
            self.check("postings", read[1], read[2])
            self.check("codes", tiles, tiles + 1)

    def whole(self, name: str) -> NDArray[Any]:
        if name in self._unchecked:
            self.check(name, np.array([0]), np.array([len(self._arrays[name])]))
        return self._arrays[name]

    def of_slides(self, name: str, slots: Numbers) -> NDArray[Any]:
        """A whole array, of which only the given slides' rows may be used."""
        if name in self._unchecked:
            offsets = self.slides[_OFFSETS[name]]
            self.check(name, offsets[slots], offsets[1:][slots])
        return self._arrays[name]

    @cached_property
    def arrays(self) -> Arrays:
        held = self._arrays
        table = Table(held["buckets"], held["postings"], *table_bits(len(held["codes"])))
        return Arrays(self.slides, held["codes"], held["blocks"], held["summaries"], held["lists"], table)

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

    def among(self, eligible: NDArray[np.bool_]) -> Part:
        """This part, less the slides that are not eligible, by their numbers."""
        return Part(self.shard, _among(self.slides, eligible))

    def eligible(self, fewest_tiles: int) -> tuple[Numbers, int]:
        """The slots to search that have enough tissue, and the tiles of all the slides to search."""
        return _eligible(self.shard.tiles, self.slides, fewest_tiles)


@brief
def _among(numbers: NDArray[np.int32], eligible: NDArray[np.bool_]) -> NDArray[np.int32]:
    kept = np.empty_like(numbers)
    for slot in range(len(numbers)):
        kept[slot] = numbers[slot] if numbers[slot] >= 0 and eligible[numbers[slot]] else -1
    return kept


@brief
def _eligible(tiles: Numbers, numbers: NDArray[np.int32], fewest_tiles: int) -> tuple[Numbers, int]:
    slots, count, total = np.empty(len(tiles), np.int64), 0, 0
    for slot in range(len(tiles)):
        if numbers[slot] >= 0:
            slots[count] = slot
            count += tiles[slot] >= fewest_tiles
            total += tiles[slot]
    return slots[:count], total
