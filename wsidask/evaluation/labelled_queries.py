"""A seeded sample of queries."""

from collections.abc import Iterator
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from wsidask.evaluation.truth import Truth
from wsidask.region import Region

WHOLE = 0
"""The size that stands for a whole slide."""


class LabelledQuery(NamedTuple):
    """A region of one known class, on the labelled slide of this number."""

    slide: int
    label: str
    region: Region
    tiles: int
    """A slide that answers needs half as many tissue tiles."""


def draw(truth: Truth, side: int, seed: int) -> Iterator[LabelledQuery]:
    """Queries without repeats. Every slide gives one before any gives another."""
    order = np.random.default_rng(seed).permutation(len(truth.entries))
    order = order[~truth.taught[order]]
    slides = order[2 * truth.tiles[order] >= side * side].tolist()
    for turn in count():
        unfinished = []
        for slide in slides:
            if query := _of_slide(truth, slide, side, seed, turn):
                unfinished.append(slide)
                yield query
        if not (slides := unfinished):
            return


def _of_slide(truth: Truth, slide: int, side: int, seed: int, turn: int) -> LabelledQuery | None:
    """The classes on a slide take turns, so that a small lesion is asked for as often as its surroundings."""
    entry, random = truth.entries[slide], np.random.default_rng([seed, side, slide])
    if side == WHOLE:
        return None if turn else LabelledQuery(slide, truth.label(slide), Region(entry.slide_id), tiles=1)
    windows = truth.queries(slide, side)
    corners = {label: random.permutation(np.flatnonzero(tiles)) for label, tiles in windows.items()}
    labels = sorted(corners, key=lambda _: random.random())
    rounds = range(min(turn + 1, max(map(len, corners.values()), default=0)))
    order = ((label, corners[label][n]) for n in rounds for label in labels if n < len(corners[label]))
    for label, corner in islice(order, turn, None):
        row, column = divmod(int(corner), windows[label].shape[1])
        x, y, px = (round(cells * truth.cell_px(slide)) for cells in (column, row, side))
        return LabelledQuery(slide, label, Region(entry.slide_id, x, y, px, px), windows[label][row, column])
    return None
