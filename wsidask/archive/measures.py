"""How much of each slide, or of each patient's tissue, a concept takes."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from wsidask.archive.concept import Concept
from wsidask.archive.concept_search import concept_query
from wsidask.archive.eligibility import scope_of
from wsidask.archive.options import Search
from wsidask.archive.rows import Row, Rows, beside
from wsidask.archive.teaching import Applied, apply_concept
from wsidask.archive.version import Version
from wsidask.catalogue.cases import copy_groups
from wsidask.catalogue.entry import Entry
from wsidask.concepts.scan import count_tiles
from wsidask.errors import InputError
from wsidask.progress import counted, some
from wsidask.search.blocks import Numbers
from wsidask.tables import Where

type _Table = dict[str, list[Any]]


class Measures(Rows[Row]):
    """A concept's area and share on each slide or patient, the largest area first.

    `score`, `x`, `y`, `width` and `height` are those of the tile that scores highest.
    `accuracy` is the concept's balanced accuracy, or empty if there were too few patients to tell.
    """

    def __init__(self, table: _Table, concept: Concept, notes: Iterable[str]) -> None:
        names = list(table)
        rows = (Row(dict(zip(names, values, strict=True))) for values in zip(*table.values(), strict=True))
        super().__init__(rows, names)
        self.concept = concept
        """The concept as it was applied: learned again, if the archive's codes had changed."""
        self.accuracy = concept.accuracy
        """Cross-validated by patient. `str` gives it in words."""
        self.notes = list(notes)
        """What a reader of these numbers should know."""

    def __repr__(self) -> str:
        return "\n".join(
            [f"{counted(len(self), 'row')} for {self.concept.title}", *self.notes, *map(repr, self[:10])]
        )


def measure(source: Version, concept: Concept, where: Where | None, by: str) -> Measures:
    """Score every tile of the slides that pass the filter."""
    if by not in ("slide", "patient"):
        raise InputError(f"measures are by slide or by patient, not by {by!r}")
    applied = apply_concept(source, concept)
    source = applied.source
    if by == "patient" and not source.snapshot.patient_numbers:
        raise InputError("--by patient needs patients; give --metadata with a patient column")
    scope = scope_of(source, Search(where=where, include_own=True), concept_query(applied, (1, 1)))
    counts = np.concatenate(
        source.over_shards(partial(count_tiles, applied.concept.classifier), scope.eligible)
    )
    table = (_by_slide if by == "slide" else _by_patient)(applied, counts)
    notes = [*applied.notes, *scope.notes, *_shortfalls(source, where)]
    if by == "patient" and (unknown := int((scope.eligible & source.snapshot.anonymous).sum())):
        notes.append(f"Slides whose patient is unknown ({unknown:,}) each have a row of their own.")
    return Measures(table, applied.concept, notes)


def _by_slide(applied: Applied, counts: Numbers) -> _Table:
    source = applied.source
    counts = counts[np.lexsort((counts[:, 0], counts[:, 2], -counts[:, 1]))]
    entries = list(map(source.snapshot.entries.__getitem__, counts[:, 0].tolist()))
    table = {
        "slide_id": [entry.slide_id for entry in entries],
        **_areas(source, counts[:, 1], source.snapshot.tiles[counts[:, 0]]),
        **_best_places(applied, entries, counts),
    }
    for column, name in beside(table, source.columns).items():
        table[name] = [entry.metadata.get(column) for entry in entries]
    return table


def _by_patient(applied: Applied, counts: Numbers) -> _Table:
    """Identical copies of a slide count once. Metadata is kept where the patient's slides agree on it."""
    source, snapshot = applied.source, applied.source.snapshot
    original = np.arange(len(snapshot.entries))
    for first, *copies in copy_groups(snapshot.entries):
        original[[source.number(copy) for copy in copies]] = source.number(first)
    counts = counts[np.lexsort((counts[:, 0], counts[:, 2], snapshot.patients[counts[:, 0]]))]
    counts = counts[np.sort(np.unique(original[counts[:, 0]], return_index=True)[1])]
    starts = np.unique(snapshot.patients[counts[:, 0]], return_index=True)[1]
    taken, tiles = np.add.reduceat([counts[:, 1], snapshot.tiles[counts[:, 0]]], starts, axis=1)
    grouped = groupby(counts[:, 0].tolist(), snapshot.patients.item)
    cases = [[snapshot.entries[number] for number in numbers] for _, numbers in grouped]
    names = {snapshot.patients.item(n): e.patient for n, e in enumerate(snapshot.entries) if e.patient}
    table = {
        "patient": [names.get(case) for case in snapshot.patients[counts[starts, 0]].tolist()],
        **_areas(source, taken, tiles),
        "slides": list(map(len, cases)),
        "slide_id": [entries[0].slide_id for entries in cases],
        **_best_places(applied, [entries[0] for entries in cases], counts[starts]),
    }
    keys = {entries[0].patient_column for entries in cases}
    for column, name in beside(table, [c for c in source.columns if c not in keys & {"patient"}]).items():
        values = ({entry.metadata.get(column) for entry in entries} - {None} for entries in cases)
        table[name] = [shared.pop() if len(shared) == 1 else None for shared in values]
    order = np.lexsort((counts[starts, 2], -taken)).tolist()
    return {name: [values[place] for place in order] for name, values in table.items()}


def _areas(source: Version, taken: Numbers, tiles: Numbers) -> _Table:
    tile_mm2 = (source.recipe.tile_px * source.recipe.tile_mpp / 1000) ** 2
    return {
        "area_mm2": (taken * tile_mm2).round(9).tolist(),
        "share": (taken / tiles).tolist(),
        "tissue_mm2": (tiles * tile_mm2).round(9).tolist(),
    }


def _best_places(applied: Applied, entries: Sequence[Entry], counts: Numbers) -> _Table:
    cell_px = np.array(list(map(applied.source.cell_px, entries)), np.float64)
    (top, left), (bottom, right) = (
        np.rint((counts[:, 3:].T + edge) * cell_px).astype(int) for edge in (0, 1)
    )
    return {
        "score": applied.concept.classifier.scores(counts[:, 2]).tolist(),
        "x": left.tolist(),
        "y": top.tolist(),
        "width": (right - left).tolist(),
        "height": (bottom - top).tolist(),
        "accuracy": [applied.concept.accuracy.balanced] * len(entries),
    }


def _shortfalls(source: Version, where: Where | None) -> Iterable[str]:
    """The slides that pass the filter, and have no row or were read only in part."""
    snapshot = source.snapshot
    wanted = source.filters.select(where) if where else np.ones(len(snapshot.entries), bool)
    if missing := [snapshot.entries[n].slide_id for n in np.flatnonzero(wanted & (snapshot.tiles == 0))]:
        yield f"Not measured, for want of codes at this scale ({len(missing):,}): {some(missing)}."
    damaged = [entry for entry in snapshot.entries if entry.state == "partial"]
    if names := [entry.slide_id for entry in damaged if wanted[source.number(entry)]]:
        yield f"Measured without their damaged tiles ({len(names):,}): {some(names)}."
