"""Changes to a store other than indexing."""

from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING

from wsidask.catalogue.entry import Entry
from wsidask.catalogue.metadata import MetadataSource
from wsidask.catalogue.removals import nameless_copies
from wsidask.errors import InputError, NotFoundError
from wsidask.progress import log, some
from wsidask.storage import Location, StorageOptions
from wsidask.store.compaction import untidy
from wsidask.store.garbage import Collected, collect
from wsidask.store.manifest import OutdatedError, reading_version
from wsidask.store.models import read_model
from wsidask.store.writer import Change, Writer

if TYPE_CHECKING:
    from distributed import Client


def amend(writer: Writer, source: MetadataSource, restore: bool = False) -> list[str]:
    entries = writer.entries.values()
    descriptions = source.match({entry.slide_id: entry.url for entry in entries}, entries)
    descriptions.report()
    if not restore:
        descriptions.pass_over_stale(writer)
    change = writer.commit(lambda: Change(put=[*descriptions.amended(writer).values()]), restore=restore)
    return [entry.slide_id for entry in change.put]


def remove(writer: Writer, slide_ids: Collection[str], patients: Collection[str]) -> list[str]:
    if not slide_ids and not patients:
        raise InputError("name the slides to remove, or a patient")
    known = {entry.patient_key for entry in writer.entries.values() if entry.patient}
    for patient in patients:
        if patient.casefold() not in known:
            raise NotFoundError(f"the archive has no patient {patient!r}" + ": it knows none" * (not known))
    named, folded = set(slide_ids), {patient.casefold() for patient in patients}
    doomed: list[Entry] = []

    def erase() -> Change:
        entries = writer.entries.values()
        theirs = [entry for entry in entries if entry.patient_key in folded]
        doomed[:] = {
            entry.slide_id: entry
            for entry in (
                *(e for e in entries if e.slide_id in named),
                *theirs,
                *nameless_copies(theirs, entries),
            )
        }.values()
        return Change(
            erase={entry.slide_id for entry in doomed}, removals=writer.removals.adding(doomed, folded)
        )

    removed = sorted(writer.commit(erase).erase)
    contents = {entry.content for entry in doomed if entry.content}
    if copies := sorted(name for name, entry in writer.entries.items() if entry.content in contents):
        log.warning("identical copies of what was removed are still in the archive: %s", some(copies))
    return removed


def compact(writer: Writer, grace_hours: float, client: Client | None, workers: int | None) -> Collected:
    if not grace_hours >= 0:
        raise InputError(f"--grace-hours cannot be {grace_hours}")
    while True:
        with suppress(OutdatedError), reading_version(writer.objects, writer.manifest.version):
            if not (sources := untidy(writer)):
                break
            from wsidask.archive.workers import task_queue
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
    from wsidask.archive.workers import task_queue
    from wsidask.ingest.refit import Fitter
    from wsidask.ingest.supervision import Supervision

    model = read_model(writer.objects, writer.manifest)
    supervision = Supervision.gather(model, writer.entries.values(), label_column, annotations, options)
    with task_queue(client, None, workers) as tasks:
        Fitter(writer, tasks, supervision, options, writer.manifest.keep_features, progress).refit()
