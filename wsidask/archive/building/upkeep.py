"""Changes to a store other than indexing."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from wsidask.catalogue.decision import Decision, Findings, decide
from wsidask.catalogue.metadata import Table
from wsidask.errors import InputError
from wsidask.ingest.table import report
from wsidask.progress import log, some
from wsidask.storage import Location, StorageOptions
from wsidask.store.compaction import untidy
from wsidask.store.garbage import Collected, collect
from wsidask.store.manifest import OutdatedError, reading_version
from wsidask.store.models import read_model
from wsidask.store.writer import Change, Writer

if TYPE_CHECKING:
    from distributed import Client


def carry_out(writer: Writer, findings: Findings) -> Decision:
    """Commit what the catalogue decides. It decides again whenever another writer comes first."""
    decisions = []

    def change() -> Change:
        decisions.append(decide(writer.catalogue, findings))
        return Change.of(decisions[-1])

    writer.commit(change)
    return decisions[-1]


def amend(writer: Writer, table: Table | None, restore: bool = False) -> list[str]:
    decision = carry_out(writer, Findings(table=table, restore=restore))
    report(decision)
    return [entry.slide_id for entry in decision.put]


def remove(writer: Writer, slides: Sequence[Location], patients: Collection[str]) -> list[str]:
    if not slides and not patients:
        raise InputError("name the slides to remove, or a patient")
    decision = carry_out(writer, Findings(remove=slides, remove_patients=patients))
    if decision.copies:
        log.warning(
            "identical copies of what was removed are still in the archive: %s", some(decision.copies)
        )
    return sorted(entry.slide_id for entry in decision.removed)


def compact(writer: Writer, grace_hours: float, client: Client | None, workers: int | None) -> Collected:
    if not grace_hours >= 0:
        raise InputError(f"--grace-hours cannot be {grace_hours}")
    while True:
        with suppress(OutdatedError), reading_version(writer.objects, writer.manifest.version):
            if not (sources := untidy(writer)):
                break
            from wsidask.archive.building.workers import task_queue
            from wsidask.ingest.merge import Merges

            with task_queue(client, None, workers) as tasks:
                Merges(writer, tasks).run(sources)
            if not set(sources) & set(writer.manifest.segments):
                break
        writer.refresh()
    writer.commit(lambda: Change(repage=writer.pages.count(writer.manifest.catalogue) > len(writer.entries)))
    return collect(writer, grace_hours)


def refit(
    writer: Writer,
    client: Client | None,
    workers: int | None,
    label_column: str | None,
    annotations: Location | None,
    options: StorageOptions | None,
    progress: bool,
) -> None:
    from wsidask.archive.building.workers import task_queue
    from wsidask.ingest.refit import Fitter
    from wsidask.ingest.supervision import Supervision

    model = read_model(writer.objects, writer.manifest)
    supervision = Supervision.gather(model, writer.entries.values(), label_column, annotations, options)
    with task_queue(client, None, workers) as tasks:
        Fitter(writer, tasks, supervision, options, writer.manifest.keep_features, progress).refit()
