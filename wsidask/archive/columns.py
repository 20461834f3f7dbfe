"""The columns by which an archive's slides can be filtered."""

from functools import cached_property
from operator import attrgetter

from wsidask.archive.rows import HIT_COLUMNS, SLIDE_COLUMNS, beside
from wsidask.catalogue.roster import Roster
from wsidask.tables import Columns, Value
from wsidask.tables.values import fold


class SlideColumns(Columns):
    """Each column is read from the entries when a filter first names it."""

    def __init__(self, roster: Roster) -> None:
        super().__init__([])
        self._roster, columns = roster, roster.columns
        self._metadata = {name: column for column, name in beside(SLIDE_COLUMNS, columns).items()}
        """Each metadata column, by the names under which slides and hits show it."""
        self._metadata |= {name: c for c, name in beside(HIT_COLUMNS, columns).items() if name != c}
        self._patient = next((column for column in columns if fold(column) == "patient"), "patient")

    def __len__(self) -> int:
        return len(self._roster.ids)

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*SLIDE_COLUMNS, *self._metadata, self._patient]))

    def values(self, name: str) -> list[Value]:
        entries = self._roster.entries
        if name == self._patient:
            cases = self._roster.cases.tolist()
            own = [(entry.metadata.get(name), entry.patient) for entry in entries]
            shared = {case: patient for case, (_, patient) in zip(cases, own, strict=True) if patient}
            return [
                cell or patient or shared.get(case) for case, (cell, patient) in zip(cases, own, strict=True)
            ]
        if name in self._metadata:
            return [entry.metadata.get(self._metadata[name]) for entry in entries]
        return list(map(attrgetter(name), entries))
