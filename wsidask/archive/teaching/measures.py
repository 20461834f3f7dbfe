"""How much of each slide, or of each patient's tissue, a concept takes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from wsidask.archive.concept import Concept
from wsidask.archive.options import Search
from wsidask.archive.ranking.eligibility import scope_of
from wsidask.archive.rows import Row, Rows, beside
from wsidask.archive.teaching.concept_fits import Applied, apply_concept
from wsidask.archive.teaching.concept_search import concept_query
from wsidask.archive.version import Version
from wsidask.catalogue.cases import copy_groups
from wsidask.catalogue.entry import Entry
from wsidask.concepts.shard_work import count_tiles
from wsidask.concepts.slide_kernels import COLUMN, LEAST, NUMBER, ROW, TAKEN
from wsidask.errors import InputError
from wsidask.progress import counted, some
from wsidask.search.blocks import Numbers
from wsidask.tables import Where

type _Table = dict[str, list[Any]]

_PAGE_ROWS = 1024


class Measure(Row):
    """A slide's or a patient's row. Its values are looked up, with those of its page, on first use."""

    def __init__(self, page: Callable[[int], Sequence[Mapping[str, Any]]], place: int) -> None:
        self._page, self._place = page, place

    def __reduce__(self) -> tuple[object, ...]:
        return Row, (self._values,)

    @property
    def _values(self) -> Mapping[str, Any]:  # type: ignore[override]
        return self._page(self._place // _PAGE_ROWS)[self._place % _PAGE_ROWS]


class Measures(Rows[Measure]):
    """A concept's `area_mm2`, and its `share` of the `tissue_mm2`, by slide or patient. The largest is first.

    `score`, `x`, `y`, `width` and `height` are those of the tile that scores highest.
    `accuracy` is the concept's balanced accuracy, or empty if there were too few patients to tell.
    """

    def __init__(self, table: Callable[[slice], _Table], count: int, applied: Applied) -> None:
        @cache
        def page(number: int) -> list[dict[str, Any]]:
            columns = table(slice(number * _PAGE_ROWS, (number + 1) * _PAGE_ROWS))
            return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]

        super().__init__(map(partial(Measure, page), range(count)), list(table(slice(0))))
        self.concept = applied.concept
        """The concept as it was applied: learned again, if the archive's codes had changed."""
        self.accuracy = applied.concept.accuracy
        """Cross-validated by patient. `str` gives it in words."""
        self.notes = list(applied.notes)
        """What a reader of these numbers should know."""

    def __repr__(self) -> str:
        title = f"{counted(len(self), 'row')} for {self.concept.title}"
        return "\n".join([title, *self.notes, *map(repr, self[:10]), *["..."] * (len(self) > 10)])


def measure(source: Version, concept: Concept, where: Where | None, by: str) -> Measures:
    """Score every tile of the slides that pass the filter."""
    if by not in ("slide", "patient"):
        raise InputError(f"measures are by slide or by patient, not by {by!r}")
    applied = apply_concept(source, concept)
    source = applied.source
    if by == "patient" and not source.snapshot.patient_numbers:
        raise InputError("--by patient needs patients; give --metadata with a patient column")
    scope = scope_of(source, Search(where=where), concept_query(applied, (1, 1)))
    notes = [*applied.notes, *_unmeasured(source, where), *([] if scope.eligible.any() else scope.notes)]
    work = partial(count_tiles, applied.concept.classifier)
    counts = np.concatenate(source.over_shards(work, scope.eligible))
    if by == "slide":
        counts = counts[np.lexsort((counts[:, NUMBER], counts[:, LEAST], -counts[:, TAKEN]))]
        return Measures(partial(_of_slides, applied, counts), len(counts), applied._replace(notes=(*notes,)))
    if unknown := np.count_nonzero(scope.eligible & source.snapshot.anonymous):
        notes.append(f"Slides whose patient is unknown ({unknown:,}) each have a row of their own.")
    cases = _cases(source, counts)
    return Measures(partial(_of_patients, applied, cases), len(cases), applied._replace(notes=(*notes,)))


def _of_slides(applied: Applied, all_counts: Numbers, places: slice) -> _Table:
    source, counts = applied.source, all_counts[places]
    entries = [source.snapshot.entries[number] for number in counts[:, NUMBER].tolist()]
    table = {
        "slide_id": [entry.slide_id for entry in entries],
        **_areas(source, counts[:, TAKEN], source.snapshot.tiles[counts[:, NUMBER]]),
        **_best_places(applied, entries, counts),
        "state": [entry.state for entry in entries],
    }
    for column, name in beside(table, source.columns).items():
        table[name] = [entry.metadata.get(column) for entry in entries]
    return table


def _cases(source: Version, counts: Numbers) -> list[Numbers]:
    """Each patient's counts, the slide with the best tile first. Identical copies of a slide count once."""
    snapshot = source.snapshot
    original = np.arange(len(snapshot.entries))
    for first, *copies in copy_groups(snapshot.entries):
        original[[source.number(copy) for copy in copies]] = source.number(first)
    counts = counts[np.lexsort((counts[:, NUMBER], counts[:, LEAST], snapshot.patients[counts[:, NUMBER]]))]
    counts = counts[np.sort(np.unique(original[counts[:, NUMBER]], return_index=True)[1])]
    starts = np.unique(snapshot.patients[counts[:, NUMBER]], return_index=True)[1]
    order = np.lexsort((counts[starts, LEAST], -np.add.reduceat(counts[:, TAKEN], starts)))
    cases = np.split(counts, starts[1:])
    return [cases[place] for place in order]


def _of_patients(applied: Applied, all_cases: Sequence[Numbers], places: slice) -> _Table:
    """Metadata is kept where the patient's slides agree on it."""
    source, cases = applied.source, all_cases[places]
    slides = [[source.snapshot.entries[number] for number in case[:, NUMBER].tolist()] for case in cases]
    sums = [(case[:, TAKEN].sum(), source.snapshot.tiles[case[:, NUMBER]].sum()) for case in cases]
    best = np.array([case[0] for case in cases], np.int64).reshape(-1, COLUMN + 1)
    table = {
        "patient": [next((entry.patient for entry in own if entry.patient), None) for own in slides],
        **_areas(source, *np.array(sums, np.int64).reshape(-1, 2).T),
        "slides": list(map(len, slides)),
        "slide_id": [own[0].slide_id for own in slides],
        **_best_places(applied, [own[0] for own in slides], best),
        "state": ["partial" if any(e.state == "partial" for e in own) else "indexed" for own in slides],
    }
    for column, name in beside(table, [column for column in source.columns if column != "patient"]).items():
        values = ({entry.metadata.get(column) for entry in own} - {None} for own in slides)
        table[name] = [shared.pop() if len(shared) == 1 else None for shared in values]
    return table


def _areas(source: Version, taken: Numbers, tiles: Numbers) -> _Table:
    tile_mm2 = (source.recipe.tile_px * source.recipe.tile_mpp / 1000) ** 2
    return {
        "area_mm2": (taken * tile_mm2).round(9).tolist(),
        "share": (taken / tiles).tolist(),
        "tissue_mm2": (tiles * tile_mm2).round(9).tolist(),
    }


def _best_places(applied: Applied, entries: Sequence[Entry], counts: Numbers) -> _Table:
    cell_px = np.array(list(map(applied.source.cell_px, entries)), np.float64)
    edges = (np.rint((counts[:, [ROW, COLUMN]].T + edge) * cell_px).astype(int) for edge in (0, 1))
    (top, left), (bottom, right) = edges
    return {
        "score": applied.concept.classifier.scores(counts[:, LEAST]).tolist(),
        "x": left.tolist(),
        "y": top.tolist(),
        "width": (right - left).tolist(),
        "height": (bottom - top).tolist(),
        "accuracy": [applied.concept.accuracy.balanced] * len(entries),
    }


def _unmeasured(source: Version, where: Where | None) -> Iterator[str]:
    """A note on the slides that pass the filter and have no row."""
    missed = (source.snapshot.tiles == 0) & (source.filters.select(where) if where else True)
    if names := [source.snapshot.roster.ids[number] for number in np.flatnonzero(missed)]:
        yield f"Not measured, for want of tissue tiles at this scale ({len(names):,}): {some(names)}."
