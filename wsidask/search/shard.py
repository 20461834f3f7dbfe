"""The arrays of one segment: how slides are packed into them, and checked access to them."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsidask.matrix import CodeMatrix
from wsidask.search.bits import brief
from wsidask.search.blocks import Codes, Numbers, cell_numbers, from_blocks, to_blocks
from wsidask.search.lists import LEAST_LISTED_TILES, PostingLists, build_lists, lists_of

SHARD_TILES = 2**24
ROUGH_SAMPLE_TILES = 32
"""The tiles of each slide in `samples`, by which a whole-slide query first compares it."""

# Columns of `slides`: a slide's first row in `codes` and in `blocks`, and the shape of its grid.
CODES, BLOCKS, ROWS, COLUMNS = range(4)
_OFFSETS = {"codes": CODES, "blocks": BLOCKS}
MATRIX_ARRAYS = "slides", "codes", "blocks"
"""Those that hold the code matrices. The others are the index, which can be built from them."""
_POSTINGS = "posting_codes", "posting_cells"

type Check = Callable[[str, Numbers, Numbers], bool]
"""Raises an error if ranges of an array's rows are damaged. True says that all of the array is sound."""


def pack(matrices: Iterable[CodeMatrix]) -> dict[str, NDArray[Any]]:
    """Every array of a segment that holds these slides, in this order."""
    codes, blocks, cells = [np.empty(0, np.uint64)], [np.empty((0, 3), np.uint16)], []
    shapes, grid_cells = [], 0
    for matrix in matrices:
        own_codes, own_blocks = to_blocks(matrix)
        first, grid_cells = grid_cells, grid_cells + matrix.tissue.size
        codes.append(own_codes)
        blocks.append(own_blocks)
        own_cells = first + cell_numbers(own_blocks, matrix.shape[1])
        cells.append(own_cells.astype(np.uint32 if grid_cells <= 2**32 else np.int64))
        shapes.append(matrix.shape)
    offsets = np.cumsum([list(map(len, codes)), list(map(len, blocks))], axis=1).T
    arrays: dict[str, NDArray[Any]] = {
        "slides": np.hstack([offsets, [*shapes, (0, 0)]]).astype(np.uint32),
        "codes": np.concatenate(codes),
        "blocks": np.concatenate(blocks),
    }
    if len(arrays["codes"]) > 8 * ROUGH_SAMPLE_TILES * len(shapes):  # or else `codes` is little larger
        arrays["samples"] = np.concatenate([even_sample(own, ROUGH_SAMPLE_TILES) for own in codes])
    del codes
    if len(arrays["codes"]) >= LEAST_LISTED_TILES:
        arrays |= build_lists(arrays["codes"], np.concatenate(cells))._asdict()
    return arrays


def even_sample(codes: Codes, most: int) -> Codes:
    count = min(len(codes), most)
    return codes[np.arange(count) * len(codes) // max(count, 1)]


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
    def lists(self) -> PostingLists | None:
        """None in a small shard, and in one of store format 1. Its postings are not checked.

        A kernel must stay within bounds whatever they hold, and its caller must call `check_lists`.
        """
        if not self._arrays.keys() >= set(PostingLists._fields):
            return None
        return PostingLists(
            *(self._arrays[n] if n in _POSTINGS else self.whole(n) for n in PostingLists._fields)
        )

    def check_lists(self, numbers: Numbers) -> None:
        """Check the postings of the lists with these numbers."""
        for name in self._unchecked.intersection(_POSTINGS):
            offsets = self._arrays["list_offsets"]
            self.check(name, offsets[numbers].astype(np.int64), offsets[numbers + 1].astype(np.int64))

    @cached_property
    def slides(self) -> Numbers:
        """The slide table, transposed: `slides[CODES, slot]`. Format 1 has two more columns in its middle."""
        return np.array(self.whole("slides").T[[CODES, BLOCKS, -2, -1]], np.int64, order="C")

    @cached_property
    def tiles(self) -> Numbers:
        """Each slide's number of tissue tiles."""
        offsets: Numbers = self.slides[CODES]
        return np.diff(offsets)

    @cached_property
    def first_cells(self) -> Numbers:
        """Where each slide's grid starts in the numbering of `posting_cells`."""
        return np.cumulative_sum(self.slides[ROWS, :-1] * self.slides[COLUMNS, :-1], include_initial=True)

    def sampled(self, slots: Numbers, most: int) -> tuple[Codes, Numbers]:
        """Codes that hold an even sample of `most` of each slide's tiles, and each slide's offset."""
        if most == ROUGH_SAMPLE_TILES and "samples" in self._arrays:
            return self.whole("samples"), np.cumulative_sum(
                np.minimum(self.tiles, most), include_initial=True
            )
        return self.of_slides("codes", slots), self.slides[CODES]

    def matrix(self, slot: int) -> CodeMatrix:
        """One slide's code matrix."""
        first, end = self.slides[:, slot], self.slides[:, slot + 1]
        codes = self.of_slides("codes", np.array([slot]))[first[CODES] : end[CODES]]
        blocks = self.of_slides("blocks", np.array([slot]))[first[BLOCKS] : end[BLOCKS]]
        return from_blocks(codes, blocks, (first[ROWS], first[COLUMNS]))

    def holding(self, codes: Codes) -> Numbers:
        """The slots of the slides that have a tile with one of these very codes."""
        if (lists := self.lists) is None:
            tiles = np.flatnonzero(np.isin(self.whole("codes"), codes))
            return np.unique(self.slides[CODES].searchsorted(tiles, "right") - 1)
        numbers = lists_of(lists, codes)
        self.check_lists(numbers)
        starts, stops = lists.list_offsets[numbers], lists.list_offsets[numbers + 1]
        postings = np.concatenate(list(map(np.arange, starts, stops, strict=True)))
        cells = lists.posting_cells[postings[np.isin(lists.posting_codes[postings], codes)]]
        return np.unique(self.first_cells.searchsorted(cells, "right") - 1)


class Part(NamedTuple):
    """A shard, and each of its slides' number in the catalogue: -1 where the slide is not to be searched."""

    shard: Shard
    slides: NDArray[np.int32]

    def among(self, eligible: NDArray[np.bool_]) -> Part:
        """This part, less the slides that are not eligible, by their numbers."""
        return Part(self.shard, _among(self.slides, eligible))

    def eligible(self, fewest_tiles: int) -> tuple[Numbers, int]:
        """The slots to search that have enough tissue, and their tiles."""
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
        if numbers[slot] >= 0 and tiles[slot] >= fewest_tiles:
            slots[count] = slot
            count += 1
            total += tiles[slot]
    return slots[:count], total
