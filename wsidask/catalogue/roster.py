"""What every search needs of all slides, as columns, so that it decodes only the entries of its hits."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import Any, Self

import msgspec
import numpy as np
import xxhash
from numpy.typing import NDArray

from wsidask.catalogue.cases import case_numbers, copy_groups
from wsidask.catalogue.entry import Entry
from wsidask.catalogue.packed import Entries, EntryList


class Summary(msgspec.Struct, frozen=True):
    """Some entries as columns, each with one value a slide. It says nothing that they do not."""

    ids: list[str]
    tiles: list[list[int]]
    """One column for each scale."""
    keys: list[list[int]]
    patients: list[str]
    """As `Entry.patient_key`."""
    digests: list[int]
    """A short hash of each digest, or 0 for a slide that can be nobody's copy."""
    shapes: list[tuple[str, ...]]
    """Each distinct list of metadata columns. This is no column."""
    shape: list[int]
    """A place in `shapes`."""

    @classmethod
    def of(cls, entries: Sequence[Entry]) -> Self:
        scales = range(1 + max((len(entry.other_codings) for entry in entries), default=0))
        codings = [[entry.coding(scale) for entry in entries] for scale in scales]
        shapes: dict[tuple[str, ...], int] = {}
        return cls(
            ids=[entry.slide_id for entry in entries],
            tiles=[[coding.tiles for coding in column] for column in codings],
            keys=[[coding.key for coding in column] for column in codings],
            patients=[entry.patient_key for entry in entries],
            digests=[
                xxhash.xxh32_intdigest(e.digest.encode()) | 1 if e.digest and e.coded else 0 for e in entries
            ],
            shape=[shapes.setdefault(tuple(entry.metadata), len(shapes)) for entry in entries],
            shapes=list(shapes),
        )


class Arrays:
    """A summary as it is kept in memory."""

    def __init__(self, summary: Summary) -> None:
        self.ids, self.shapes = summary.ids, summary.shapes
        self.tiles, self.keys = np.array(summary.tiles, np.int32), np.array(summary.keys, np.int64)
        self.digests, self.shape = np.array(summary.digests, np.uint32), np.array(summary.shape, np.int32)
        self.patients = summary.patients


class Roster:
    """One version's slides in the order of their ids. A slide's number is its place in that order."""

    def __init__(self, by_id: Entries, pages: Sequence[Arrays]) -> None:
        """`pages` summarise the entries, and the later of two that name a slide is right."""
        self._pages = pages
        rows = {name: row for row, name in enumerate(chain.from_iterable(page.ids for page in pages))}
        self.ids = sorted(rows)
        self.entries = EntryList(by_id, self.ids)
        self._rows = np.fromiter(map(rows.__getitem__, self.ids), np.int32, len(rows))

    def tiles(self, scale: int) -> NDArray[np.int64]:
        return self._gather([_at(page.tiles, scale) for page in self._pages])

    def keys(self, scale: int) -> NDArray[np.int64]:
        return self._gather([_at(page.keys, scale) for page in self._pages])

    @cached_property
    def sizes(self) -> NDArray[np.int64]:
        """Of the slides' files."""
        return np.fromiter((entry.size for entry in self.entries), np.int64, len(self.ids))

    @cached_property
    def columns(self) -> list[str]:
        """The metadata columns of any slide."""
        shapes = [shape for page in self._pages for shape in page.shapes]
        starts = np.cumsum([0, *(len(page.shapes) for page in self._pages)])
        used = self._gather([page.shape + start for page, start in zip(self._pages, starts, strict=False)])
        return list(dict.fromkeys(name for place in dict.fromkeys(used.tolist()) for name in shapes[place]))

    @cached_property
    def cases(self) -> NDArray[np.int32]:
        """For each slide, the number of its case, which its patient's slides and its copies share."""
        digests = self._gather([page.digests for page in self._pages])
        ordered = np.sort(digests[digests > 0])
        alike = np.flatnonzero(np.isin(digests, ordered[1:][ordered[1:] == ordered[:-1]])).tolist()
        numbers = {self.ids[number]: number for number in alike}
        groups = copy_groups([self.entries[number] for number in alike])
        copies = [[numbers[entry.slide_id] for entry in group] for group in groups]
        return np.array(case_numbers(self._patients(), copies), np.int32)

    @cached_property
    def cases_by_patient(self) -> dict[str, int]:
        """The number of each patient's case, by `Entry.patient_key`."""
        cases = dict(zip(self._patients(), self.cases.tolist(), strict=True))
        cases.pop("", None)
        return cases

    @cached_property
    def anonymous(self) -> NDArray[np.bool_]:
        """Which slides are of cases with no known patient."""
        known = np.zeros(len(self.ids), bool)
        known[np.fromiter(self.cases_by_patient.values(), np.int64)] = True
        return ~known[self.cases]

    def _patients(self) -> list[str]:
        patients = list(chain.from_iterable(page.patients for page in self._pages))
        return list(map(patients.__getitem__, self._rows.tolist()))

    def _gather(self, columns: list[NDArray[Any]]) -> NDArray[np.int64]:
        return np.concatenate([np.empty(0, np.int64), *columns])[self._rows]


def _at(by_scale: NDArray[Any], scale: int) -> NDArray[Any]:
    return np.asarray(by_scale[scale]) if scale < len(by_scale) else np.zeros(by_scale.shape[1], np.int64)
