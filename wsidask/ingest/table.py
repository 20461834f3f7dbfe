"""A metadata table as the user named it, and what to say of the rows and slides that it leaves over."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from wsidask.catalogue.decision import Decision
from wsidask.catalogue.metadata import Table
from wsidask.errors import InputError
from wsidask.progress import log, some
from wsidask.storage import Location, StorageOptions
from wsidask.tables import Matches, match_metadata

if TYPE_CHECKING:
    from pandas import DataFrame


def open_table(
    table: Location | DataFrame | None,
    options: StorageOptions | None = None,
    key_column: str | None = None,
    patient_column: str | None = None,
    columns: Sequence[str] | None = None,
) -> Table | None:
    """It is matched anew only when the slides have changed, as after a race with another writer."""
    if table is None:
        if key_column or patient_column or columns:
            raise InputError("--key-column, --patient-column and --columns need --metadata")
        return None
    last: list[tuple[object, Matches]] = []

    def match(urls: Mapping[str, str], contents: Mapping[str, str], known: Sequence[str]) -> Matches:
        if not last or last[0][0] != (urls, contents, known):
            matches = match_metadata(
                table,
                urls,
                contents=contents,
                known_columns=known,
                options=options,
                key_column=key_column,
                patient_column=patient_column,
                columns=columns,
            )
            last[:] = [((urls, contents, known), matches)]
        return last[0][1]

    return Table(match, bool(patient_column))


def report(decision: Decision) -> None:
    left = decision.leftovers
    if removed := sorted(entry.slide_id for entry in decision.removed):
        log.warning("slides that turn out to be removed patients' were removed: %s", some(removed))
    if left.rows:
        log.warning("rows of the metadata that match no slide: %s", some(left.rows))
    if left.slides:
        log.warning("slides with no row in the metadata: %s", some(left.slides))
    if left.stale:
        log.warning(
            "rows that give other patients' slides to removed patients were passed over; "
            "if they are right, remove %s",
            some(left.stale),
        )
