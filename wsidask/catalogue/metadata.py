"""Attaching a metadata table to catalogue entries."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec.structs import replace

from wsidask.catalogue.entry import Entry, columns_of
from wsidask.catalogue.removals import patient_text
from wsidask.errors import InputError
from wsidask.progress import log, some
from wsidask.storage import Location, StorageOptions
from wsidask.store.writer import Writer
from wsidask.tables import Matches, barcode_patient, match_metadata, patient_rank
from wsidask.tables.values import fold

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True)
class Descriptions:
    matches: Matches | None = None
    patient_chosen: bool = False
    """Whether the user named the patient column."""

    def apply(self, entry: Entry, slide_id: str | None = None) -> Entry:
        """The table's columns replace those of the same name, and the others stay."""
        name, matches = slide_id or entry.slide_id, self.matches
        if matches and name in matches.values:
            entry = replace(entry, metadata=entry.metadata | matches.values[name])
            patient, column = matches.patients.get(name), matches.patient_column
            if self._overrules(entry.patient_column, column, patient):
                entry = replace(entry, patient=patient, patient_column=column if patient else "")
        return replace(entry, patient=entry.patient or barcode_patient(name))

    def _overrules(self, old: str, new: str, patient: str | None) -> bool:
        """A column of cases never displaces one of patients, and only the same column clears a patient."""
        if not patient:
            return bool(old) and fold(old) == fold(new)
        return self.patient_chosen or not old or patient_rank(new) <= patient_rank(old)

    def pass_over_stale(self, writer: Writer) -> None:
        """Drop the rows that would take a slide from its patient and give it to a removed one."""
        if not (self.matches and writer.removals.patients):
            return
        stale = [
            name
            for name, entry in self.amended(writer).items()
            if writer.entries[name].patient and patient_text(entry.patient) in writer.removals
        ]
        for name in stale:
            del self.matches.values[name]
        if stale:
            log.warning(
                "rows that give other patients' slides to removed patients were passed over; "
                "if they are right, remove %s",
                some(stale),
            )

    def amended(self, writer: Writer) -> dict[str, Entry]:
        """The entries that the table changes, by id."""
        named = (writer.entries.get(name) for name in self.matches.values) if self.matches else ()
        return {old.slide_id: new for old in named if old and (new := self.apply(old)) != old}

    def report(self) -> None:
        if self.matches and (rows := self.matches.unmatched_rows):
            log.warning("rows of the metadata that match no slide: %s", some(rows))
        if self.matches and (slides := self.matches.unmatched_slides):
            log.warning("slides with no row in the metadata: %s", some(slides))


@dataclass(frozen=True, repr=False)
class MetadataSource:
    table: Location | DataFrame | None = None
    options: StorageOptions | None = None
    key_column: str | None = None
    patient_column: str | None = None
    columns: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.table is None and (self.key_column or self.patient_column or self.columns):
            raise InputError("--key-column, --patient-column and --columns need --metadata")

    def match(
        self,
        urls: Mapping[str, str],
        entries: Collection[Entry] = (),
        digests: Mapping[str, str] | None = None,
        removed: Collection[str] = (),
    ) -> Descriptions:
        """Match the table to slides, given as their URLs by id, with their entries or digests if known.

        The `removed` URLs keep their rows, so that no slide of the same name takes them.
        """
        if self.table is None:
            return Descriptions()
        matches = match_metadata(
            self.table,
            {**urls, **{url: url for url in removed}},
            contents={
                **{e.slide_id: e.content for e in entries},
                **(digests or {}),
                **dict.fromkeys(removed, "removed"),
            },
            known_columns=columns_of(entries),
            options=self.options,
            key_column=self.key_column,
            patient_column=self.patient_column,
            columns=self.columns,
        )
        matches.unmatched_slides[:] = [name for name in matches.unmatched_slides if name in urls]
        return Descriptions(matches, bool(self.patient_column))
