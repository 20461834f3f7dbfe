"""Finding where in the archive a picture was taken: codes propose places, and their pixels decide."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wsidask.archive.matrices import SEARCHES_AT_ONCE, only
from wsidask.archive.resolving.magnification import CANDIDATES, Probe
from wsidask.catalogue.entry import Entry
from wsidask.errors import WsidaskError
from wsidask.matrix import Window
from wsidask.queries.canvas import Canvas, Offset
from wsidask.queries.query import Box
from wsidask.queries.registration import Landmarks, agreement, placing, register
from wsidask.slides import Slide

_HALVES: list[Offset] = [(0, 0.5), (0.5, 0), (0.5, 0.5)]
_QUARTERS: list[Offset] = [(down / 4, across / 4) for down in range(4) for across in range(4)]
_RUNNERS_UP = 3
_READ_TILES = 2.5
"""The side of the square that is read round a candidate."""
_FAR_NEARER = 0.75
_LEAST_AGREEMENT = 0.2


class Origin(NamedTuple):
    """The slide that a picture shows."""

    entry: Entry
    matrix: NDArray[np.float64]
    """2 x 3: from the picture's pixels to the slide's at level 0."""
    agreement: float

    @property
    def mpp(self) -> float:
        """The picture's resolution."""
        return float(np.hypot(*self.matrix[0, :2]) * (self.entry.mpp or 0))

    @property
    def sideways(self) -> bool:
        return bool(abs(self.matrix[0, 1]) > abs(self.matrix[0, 0]))

    def on_slide(self, point: ArrayLike) -> NDArray[np.float64]:
        return np.asarray(self.matrix[:, :2] @ np.asarray(point) + self.matrix[:, 2])

    def in_picture(self, point: ArrayLike) -> NDArray[np.float64]:
        return np.linalg.solve(self.matrix[:, :2], np.asarray(point) - self.matrix[:, 2]).astype(np.float64)


def find_origin(probes: Sequence[Probe], thorough: bool = True) -> Origin | None:
    """Check the likeliest probe's candidates, and the best of each runner-up, against the slides' pixels.

    Where the same tissue was scanned twice, the scan that agrees best is the origin.
    """
    best, by_slide = probes[0], defaultdict(list)
    candidates = [(best, hit) for hit in (_at_all_offsets(best) if thorough else best.candidates[:2])]
    candidates += [(probe, probe.candidates[0]) for probe in probes[1 : 1 + (_RUNNERS_UP if thorough else 1)]]
    for probe, hit in candidates:
        by_slide[int(hit["slide"])].append((probe, hit))
    with ThreadPoolExecutor(CANDIDATES) as pool:
        origins = filter(None, pool.map(_confirm, by_slide.values()))
        return max(origins, key=lambda origin: origin.agreement, default=None)


def best_offset(probe: Probe, view: Box) -> Offset | None:
    """Without pixels to go by: the offset in the viewport at which the probe matches far better, if any."""
    slides = only(probe.source, _at_all_offsets(probe)["slide"])
    offsets = _HALVES if probe.canvas.model.slow else _QUARTERS
    nearest = [probe.search(offset, slides)["distance"].min(initial=np.inf) for offset in offsets]
    if min(nearest) > _FAR_NEARER * probe.candidates["distance"][0]:
        return None
    (down, across), cell_px = offsets[int(np.argmin(nearest))], probe.source.recipe.cell_px(probe.mpp)
    return down + (probe.box[1] - view[1]) / cell_px, across + (probe.box[0] - view[0]) / cell_px


def _at_all_offsets(probe: Probe) -> NDArray[Any]:
    """The probe's best candidates, by their least distance at any of 2 x 2 offsets."""
    distinct = {str(corners): offset for offset in _HALVES if (corners := probe.canvas.corners(offset))}
    distinct.pop(str(probe.canvas.corners()), None)
    with ThreadPoolExecutor(SEARCHES_AT_ONCE) as pool:
        hits = np.concatenate([probe.candidates, *pool.map(probe.search, distinct.values())])
    hits = hits[hits["distance"].argsort(kind="stable")]
    firsts = np.unique(hits[["slide", "row", "column"]], return_index=True)[1]
    return hits[np.sort(firsts)[:CANDIDATES]]


def _confirm(candidates: Sequence[tuple[Probe, np.void]]) -> Origin | None:
    """The origin, if it is one of these candidates on one slide."""
    source = candidates[0][0].source
    entry = source.snapshot.entries[candidates[0][1]["slide"]]
    try:
        with source.open_slide(entry) as slide:
            return next(
                filter(None, (_registered(entry, slide, *candidate) for candidate in candidates)), None
            )
    except WsidaskError:
        candidates[0][0].unread = True
        return None


def _registered(entry: Entry, slide: Slide, probe: Probe, hit: np.void) -> Origin | None:
    cell_px, ours = probe.source.cell_px(entry), probe.canvas
    window = Window(*hit[["row", "column", "rows", "columns"]].item())
    margins = (_READ_TILES - np.array([window.columns, window.rows])) * cell_px / 2
    x, y, width, height = np.add(window.box(cell_px), [*-margins, *2 * margins]).tolist()
    theirs = Canvas.read(slide, (x, y, width, height), entry.mpp or 1, ours.model)
    if (matrix := register(probe.landmarks, Landmarks.of(theirs.pixels))) is None:
        return None
    matrix = placing((x, y), theirs.downsample) @ np.vstack([matrix, [0, 0, 1]])
    matrix @= np.linalg.inv(placing(probe.box[:2], ours.downsample))
    score = agreement(probe.picture, slide, matrix, np.add(probe.box[:2], np.divide(probe.box[2:], 2)))
    return Origin(entry, matrix[:2], score) if score >= _LEAST_AGREEMENT else None
