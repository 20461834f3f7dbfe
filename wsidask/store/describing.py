"""Attaching a metadata table to catalogue entries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec.structs import replace

from wsidask.errors import InputError
from wsidask.progress import log, some
from wsidask.storage import Location, StorageOptions
from wsidask.store.catalogue import Entry
from wsidask.store.writer import Writer
from wsidask.tables import Matches, barcode_patient, match_metadata

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True)
class Descriptions:
    matches: Matches | None = None

    def apply(self, entry: Entry, slide_id: str | None = None) -> Entry:
        """The table's columns replace those of the same name, and the others stay."""
        name, metadata, patient = slide_id or entry.slide_id, entry.metadata, entry.patient
        if self.matches:
            metadata = metadata | self.matches.values.get(name, {})
            patient = self.matches.patients.get(name, patient)
        return replace(entry, metadata=metadata, patient=patient or barcode_patient(name))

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
    table: "Location | DataFrame | None" = None
    options: StorageOptions | None = None
    key_column: str | None = None
    patient_column: str | None = None
    columns: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.table is None and (self.key_column or self.patient_column or self.columns):
            raise InputError("--key-column, --patient-column and --columns need --metadata")

    def match(self, urls: Mapping[str, str]) -> Descriptions:
        """Match the table to slides, given as their URLs by id."""
        if self.table is None:
            return Descriptions()
        return Descriptions(
            match_metadata(
                self.table,
                urls,
                options=self.options,
                key_column=self.key_column,
                patient_column=self.patient_column,
                columns=self.columns,
            )
        )
