"""The features of windows, from the store if it keeps them and else from their imported file."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsidask.catalogue.entry import Entry
from wsidask.encoding.encoder import Features
from wsidask.errors import NotFoundError, SlideError, StorageError
from wsidask.ingest.feature_layouts import open_feature_file
from wsidask.matrix import Window
from wsidask.reranking.scores import evenly, near_cosine
from wsidask.slides import digest, stat
from wsidask.storage import StorageOptions
from wsidask.store.bundles import Bundle
from wsidask.store.objects import Objects

MOST_TILES = 1024
"""Of one window. A larger one is sampled."""


class Cells(NamedTuple):
    """Some tissue cells of a window."""

    window: Window
    marked: NDArray[np.bool_] | bool = True


@dataclass(frozen=True)
class FeatureSource:
    objects: Objects
    scale: int
    options: StorageOptions | None = field(repr=False)

    def has(self, entry: Entry) -> bool:
        return bool(entry.coding(self.scale).features) or entry.imported

    def read(self, entry: Entry, wanted: Sequence[Cells]) -> list[Features]:
        """For each set of cells of one slide, a row for each tile. No other rows are fetched."""
        if kept := entry.coding(self.scale).features:
            bundle = Bundle(self.objects, kept)
            tissue = bundle.read("tissue")
            numbers = _numbers(tissue.shape, np.flatnonzero(tissue), np.arange(tissue.sum()), wanted)
            rows = bundle.read_rows("features", np.concatenate(numbers)).astype(np.float32)
        elif entry.imported:
            found = stat(entry.url, self.options)
            if found.stamp != entry.stamp and digest(found, self.options) != entry.digest:
                raise SlideError("its file has changed since it was imported; run `wsidask import` again")
            with open_feature_file(found.address, self.options) as file:
                side = (file.side if file.in_microns else None) or entry.cell_px
                numbers = _numbers(*file.placement(side), wanted)
                rows = file.features(np.concatenate(numbers))
        else:
            raise NotFoundError("the store does not keep its features")
        return np.split(rows, np.cumsum([len(some) for some in numbers])[:-1])


@dataclass(frozen=True, eq=False)
class Scoring:
    """A task that gives `near_cosine` for each window of some slides, or NaN if it has no features."""

    source: FeatureSource
    query: Features
    slides: Sequence[tuple[Entry, Sequence[Window]]]

    def __call__(self) -> list[float]:
        return [score for entry, windows in self.slides for score in self._scores(entry, windows)]

    def _scores(self, entry: Entry, windows: Sequence[Window]) -> list[float]:
        with suppress(SlideError, StorageError, NotFoundError):
            read = self.source.read(entry, [Cells(window) for window in windows])
            return [near_cosine(self.query, rows) if len(rows) else np.nan for rows in read]
        return [np.nan] * len(windows)


def _numbers(
    shape: tuple[int, ...], cells: NDArray[np.int64], rows: NDArray[np.int64], wanted: Sequence[Cells]
) -> list[NDArray[np.int64]]:
    """The rows that each set of cells needs, given the flat place of every row's cell."""
    grid = np.full(shape, -1, np.int64)
    grid.flat[cells] = rows
    inside = ((grid[window.slices], marked) for window, marked in wanted)
    return [evenly(numbers[(numbers >= 0) & marked], MOST_TILES) for numbers, marked in inside]
