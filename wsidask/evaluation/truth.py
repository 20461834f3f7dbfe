"""What is known of an archive's tissue: which windows make a query of a class, and which hits are right."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from wsidask.archive.version import Version
from wsidask.catalogue.entry import Entry
from wsidask.errors import InputError
from wsidask.labels import TAUGHT, UNANNOTATED, Labels, teaching_marks
from wsidask.matrix import Window
from wsidask.progress import some
from wsidask.tables.values import fold

type Cells = NDArray[np.bool_]
_EDGE_PX = 1e-3  # A region that only borders on a cell is not in it.


def window_counts(cells: Cells, side: int) -> NDArray[np.int64]:
    """The cells in each square window, by its top left corner. A window is clipped to a smaller grid."""
    rows, columns = (min(side, length) for length in cells.shape)
    sums = np.pad(cells.cumsum(0).cumsum(1), (1, 0))
    return np.asarray(
        sums[rows:, columns:] - sums[:-rows, columns:] - sums[rows:, :-columns] + sums[:-rows, :-columns]
    )


class AnnotatedGrid:
    """An annotated slide on its grid. A lesion is any drawn class that is not normal tissue."""

    def __init__(self, source: Version, entry: Entry, labels: Labels, normal: set[str]) -> None:
        import shapely

        tissue, cell_px = source.snapshot.matrix(entry).tissue, source.cell_px(entry)
        drawn = labels.areas(entry.slide_id, entry.origin_px)
        top, left = np.indices(tissue.shape) * cell_px
        inner = cell_px - _EDGE_PX
        cells = shapely.box(left + _EDGE_PX, top + _EDGE_PX, left + inner, top + inner)
        areas = {name: area for name, area in drawn.items() if name not in normal}
        self.tissue = tissue
        self.touched = {name: shapely.intersects(area, cells) for name, area in areas.items()}
        self._centred = {
            name: shapely.intersects_xy(area, left + cell_px / 2, top + cell_px / 2)
            for name, area in areas.items()
        }
        self._lesion = np.any([np.zeros(tissue.shape, bool), *self.touched.values()], axis=0)
        self._chances: dict[tuple[str, int], float] = {}

    def queries(self, side: int) -> dict[str, Cells]:
        """For each class, the windows that hold only it."""
        lesions = {name: window_counts(self.tissue & ~c, side) == 0 for name, c in self._centred.items()}
        return lesions | {UNANNOTATED: window_counts(self._lesion, side) == 0}

    def classes(self, window: Window) -> list[str]:
        """The lesions that a window contains, the widest first; or else normal."""
        counts = {name: np.count_nonzero(cells[window.slices]) for name, cells in self.touched.items()}
        return sorted(filter(counts.get, counts), key=lambda name: -counts[name]) or [UNANNOTATED]

    def chance(self, label: str, side: int) -> float:
        """The share of the windows, of those that are half tissue, that would be right hits."""
        if label != UNANNOTATED and label not in self.touched:
            return 0.0
        if (label, side) not in self._chances:
            tissue = window_counts(self.tissue, side)
            windows = 2 * tissue >= min(side * side, int(tissue.max()))
            holds = window_counts(self._lesion if label == UNANNOTATED else self.touched[label], side) > 0
            self._chances[label, side] = float(np.mean(holds[windows] != (label == UNANNOTATED)))
        return self._chances[label, side]


class Truth:
    """The labelled slides of an archive, by number. `normal` names further classes that are no lesion."""

    def __init__(
        self, source: Version, entries: Mapping[str, Entry], labels: Labels, normal: Collection[str]
    ) -> None:
        known = {*labels.slides.values(), *(r.label for rs in labels.regions.values() for r in rs if r.label)}
        spellings = {fold(name): name for name in (*known, UNANNOTATED)}
        if unknown := [name for name in normal if fold(name) not in spellings]:
            raise InputError(f"--normal names {some(unknown)}, but the classes are {some(sorted(known), 20)}")
        healthy = {UNANNOTATED, *(spellings[fold(name)] for name in [*normal, UNANNOTATED])}
        self._source = source
        self.entries = [entry for name, entry in entries.items() if labels.cover(name)]
        self.numbers = {entry.slide_id: number for number, entry in enumerate(self.entries)}
        self._drawn = {
            number: AnnotatedGrid(source, entries[name], labels, healthy)
            for name, number in self.numbers.items()
            if labels.annotated(name)
        }
        merged = dict.fromkeys(healthy, UNANNOTATED) if normal else {}
        self._labels = [merged.get(name, name) for name in (labels.of_slide(n) or "" for n in self.numbers)]
        self._codes = {name: code for code, name in enumerate(dict.fromkeys(self._labels))}
        self._coded = np.array([self._codes[name] for name in self._labels])
        self._places, cases = [source.number(entry) for entry in self.entries], source.snapshot.patients
        self.patients = cases[self._places]
        """A number that each slide shares with its patient's other slides and with its copies."""
        self.taught = np.isin(self.patients, cases[_taught(source)])
        """Which slides are of patients whose labels the store's hash learned."""
        self.tiles = source.snapshot.tiles[self._places]

    def queries(self, slide: int, side: int) -> dict[str, NDArray[np.int32]]:
        """For each class, the tissue tiles of each window; 0 unless it is half tissue and holds only that."""
        drawn = self._drawn.get(slide)
        tissue = drawn.tissue if drawn else self._source.snapshot.matrix(self.entries[slide]).tissue
        if min(tissue.shape) < side:
            return {}
        tiles = window_counts(tissue, side).astype(np.int32)
        full = 2 * tiles >= side * side
        pure = drawn.queries(side) if drawn else {self._labels[slide]: full}
        return {name: np.where(only & full, tiles, 0) for name, only in pure.items()}

    def cell_px(self, slide: int) -> float:
        return self._source.cell_px(self.entries[slide])

    def label(self, slide: int) -> str:
        return self._labels[slide]

    def classes(self, slide: int, x: float, y: float, width: float, height: float) -> list[str]:
        """The classes for which a hit is right. It votes for the first."""
        if slide not in self._drawn:
            return [self._labels[slide]]
        cell_px = self.cell_px(slide)
        return self._drawn[slide].classes(Window(*(round(side / cell_px) for side in (y, x, height, width))))

    def sites(self, column: str) -> NDArray[np.int32]:
        """A number that slides with one value in a column share; -1 where they have none."""
        return self._source.filters.groups(column)[self._places]

    def may_answer(self, slide: int, tiles: int, other: Iterable[str] = ()) -> Cells:
        """The slides that may hold a hit for a query of so many tiles from this one."""
        may: Cells = (self.patients != self.patients[slide]) & (2 * self.tiles >= tiles)
        for sites in map(self.sites, other):
            may &= (sites != sites[slide]) | (sites < 0)
        return may

    def chances(self, label: str, side: int) -> NDArray[np.float64]:
        """For each slide, the chance that a window on it is right for a query of this class."""
        chances: NDArray[np.float64] = (self._coded == self._codes.get(label, -1)).astype(float)
        for number, drawn in self._drawn.items():
            chances[number] = drawn.chance(label, side)
        return chances


def _taught(source: Version) -> Cells:
    """Which slides the store's hash learned labels from, or have the patient of one that it did."""
    entries = source.snapshot.entries
    if source.recipe.hasher != "ksh":
        return np.zeros(len(entries), bool)
    if (marks := source.snapshot.model.arrays.get(TAUGHT)) is None:
        raise InputError(
            "this store's hash learned from labels, and does not record from which patients, so its scores "
            "could be memory and not skill; run `wsidask refit` first"
        )
    taught = set(marks.tolist())
    return np.array([not taught.isdisjoint(teaching_marks(e.slide_id, e.patient_key)) for e in entries])
