"""Work on shards, in this process or on a worker. Memory grows with the slides, and not with the tiles."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from wsidask.concepts.classifier import Classifier, Floats
from wsidask.concepts.slide_kernels import (
    WINDOW_FIELDS,
    SlideBatch,
    Sought,
    count_slides,
    cut_window,
    rank_slides,
)
from wsidask.matrix import CodeMatrix, Window
from wsidask.search import Part
from wsidask.search.blocks import Codes, Numbers
from wsidask.search.shard import CODES

type Patients = NDArray[np.int32]
type _Slots = tuple[Part, Numbers]

_FIRST_BATCH_TILES = 2**16
_BATCH_TILES = 2**21


def count_tiles(classifier: Classifier, parts: Sequence[Part], _: Patients, threads: int) -> Numbers:
    """A row for each slide, as `count_slides` gives it, in any order."""
    tables = classifier.tables()

    def count(batches: Iterator[SlideBatch]) -> list[Numbers]:
        return [count_slides(tables, classifier.limit, batch) for batch in batches]

    shares = _on_threads(count, parts, threads)
    return np.concatenate([np.empty((0, 5), np.int64), *(counts for share in shares for counts in share)])


def best_windows(sought: Sought, count: int, parts: Sequence[Part], _: Patients, threads: int) -> Floats:
    """The `count` cheapest windows, as rows of WINDOW_FIELDS."""
    sought = sought._replace(per_slide=min(sought.per_slide, count))

    def rank(batches: Iterator[SlideBatch]) -> Floats:
        best = cheapest([], count)
        for batch in batches:
            if len(found := rank_slides(sought, batch, best[-1, 0] if len(best) == count else np.inf)):
                best = cheapest([best, found], count)
        return best

    return cheapest(_on_threads(rank, parts, threads), count)


def cheapest(lists: Iterable[Floats], count: int) -> Floats:
    """The first `count` windows of several lists: by cost, then slide, row and column."""
    windows = np.concatenate([np.empty((0, len(WINDOW_FIELDS))), *lists])
    return windows[np.lexsort(windows.T[::-1])[:count]]


def sample_codes(most: int, parts: Sequence[Part], *_: object) -> dict[int, Codes]:
    """At most `most` codes of each slide, by its number."""
    found = {}
    for batch in map(_checked, _split(parts)):
        starts, stops = batch.slides[CODES, batch.slots], batch.slides[CODES, batch.slots + 1]
        for number, start, stop in zip(batch.numbers.tolist(), starts.tolist(), stops.tolist(), strict=True):
            found[number] = evenly(batch.codes[start:stop], most)
    return found


def cut_windows(
    wanted: Mapping[int, Sequence[Window]], parts: Sequence[Part], *_: object
) -> dict[tuple[int, Window], CodeMatrix]:
    """The codes of some windows of each slide. The slides are given by number."""
    found = {}
    for batch in map(_checked, _split(parts)):
        for index, number in enumerate(batch.numbers.tolist()):
            for window in wanted[number]:
                found[number, window] = CodeMatrix(*cut_window(batch, index, *window))
    return found


def evenly[Item: np.generic](items: NDArray[Item], most: int) -> NDArray[Item]:
    """A copy of at most `most` items, at even steps."""
    count = min(len(items), most)
    return items[(2 * np.arange(count) + 1) * len(items) // max(2 * count, 1)]


def _on_threads[T](work: Callable[[Iterator[SlideBatch]], T], parts: Sequence[Part], threads: int) -> list[T]:
    """Each thread takes the next batch when it is free, and gives one result."""
    pending = iter(_split(parts))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, [map(_checked, pending) for _ in range(threads)]))


def _split(parts: Sequence[Part]) -> list[_Slots]:
    """The first batches are small, so that a search soon knows a cost above which it can skip slides."""
    batches, before = [], 0
    for part in parts:
        slots = np.flatnonzero((part.slides >= 0) & (part.shard.tiles > 0))
        tiles = before + part.shard.tiles[slots].cumsum()
        doublings = np.log2(tiles.clip(_FIRST_BATCH_TILES, _BATCH_TILES)).astype(int)
        edges, before = (
            np.flatnonzero(np.diff(tiles // _BATCH_TILES + doublings)) + 1,
            int(tiles.max(initial=before)),
        )
        batches += [(part, some) for some in np.split(slots, edges) if len(some)]
    return batches


def _checked(some: _Slots) -> SlideBatch:
    (shard, numbers), slots = some
    codes, blocks = shard.of_slides("codes", slots), shard.of_slides("blocks", slots)
    return SlideBatch(shard.slides, codes, blocks, slots, numbers[slots].astype(np.int64))
