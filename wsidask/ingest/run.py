"""An indexing run on the client: fit if need be, hand out batches, and commit them as they end."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from wsidask.catalogue.entry import Entry
from wsidask.catalogue.metadata import Descriptions
from wsidask.catalogue.names import assign_ids
from wsidask.cluster.tasks import Killed, Tasks
from wsidask.encoding import Model
from wsidask.errors import SlideSetupError
from wsidask.ingest.encode import Batch, Encoded, Job, batches, blank, failed
from wsidask.ingest.merge import Merging
from wsidask.progress import progress_bar
from wsidask.store.compaction import FAN_IN, Merge, undersized
from wsidask.store.manifest import Fit, OutdatedError
from wsidask.store.writer import Change, Writer

_COMMIT_SHARE, _MOST_COMMIT_SECONDS = 0.01, 30


@dataclass
class Encoding:
    """Encodes slides on a cluster, with one model."""

    writer: Writer
    tasks: Tasks
    model: Model
    keep_features: bool
    progress: bool
    merging: Merging = field(init=False)

    def __post_init__(self) -> None:
        self.merging = Merging(self.writer, self.tasks)

    def rounds(self, jobs: Sequence[Job], title: str) -> Iterator[list[Encoded]]:
        """Yield what has been finished since the last round, about once a second."""
        self.tasks.add(map(self._batch, batches(jobs, self.tasks.threads)))
        with progress_bar(title, len(jobs), self.progress) as advance:
            while self.tasks:
                done = []
                for work, result in self.tasks.finished():
                    if isinstance(work, Merge):
                        self.merging.finish(work, result)
                    elif isinstance(result, Killed) and len(work.jobs) > 1:
                        self.tasks.add(self._batch([job]) for job in work.jobs)
                    else:
                        done.append(_blame(work.jobs[0]) if isinstance(result, Killed) else result)
                        advance(len(work.jobs), sum(entry.tiles for entry in done[-1].entries))
                yield done

    def _batch(self, jobs: Sequence[Job]) -> Batch:
        return Batch(self.writer.objects, self.writer.manifest.version, self.model, self.keep_features, jobs)


def ingest(encoding: Encoding, jobs: Sequence[Job], descriptions: Descriptions) -> Iterator[Entry]:
    """Index the slides, and yield each one's outcome once it is committed."""
    writer, fit = encoding.writer, encoding.writer.manifest.fit
    started = committed = time.monotonic()
    waiting: list[Encoded] = []
    for done in encoding.rounds(jobs, "indexing"):
        waiting += done
        # A long run commits less often, so that it leaves few manifests and still risks little.
        pause = min((time.monotonic() - started) * _COMMIT_SHARE, _MOST_COMMIT_SECONDS)
        if waiting and (time.monotonic() > committed + pause or not encoding.tasks):
            writer.commit(partial(_admit, writer, fit, waiting, descriptions))
            yield from (entry for encoded in waiting for entry in encoded.entries)
            waiting.clear()
            committed = time.monotonic()
            encoding.merging.start_crowded()
    tidy(encoding)


def tidy(encoding: Encoding) -> None:
    """Leave the store quick to search, without rewriting its full shards."""
    if len(small := undersized(encoding.writer.manifest.segments)) >= FAN_IN:
        encoding.merging.run(small)


def _admit(writer: Writer, fit: Fit | None, done: Sequence[Encoded], descriptions: Descriptions) -> Change:
    """Fit finished slides into the catalogue as it is now, which other writers may have changed."""
    if writer.manifest.fit != fit:
        raise OutdatedError("another writer has fitted the hash again; try again")
    put: dict[str, Entry] = {}
    for entry in (entry for encoded in done for entry in encoded.entries):
        current = writer.entry_at(entry.url)
        if current:
            if current.key and _passing(entry, current):
                continue
            new = entry.inheriting(current)
        elif entry.url in writer.removals or entry.content in writer.removals:
            continue
        elif entry.slide_id in writer.entries or entry.slide_id in put:
            others = [*writer.entries.values(), *put.values()]
            new = replace(entry, slide_id=assign_ids([entry.url], others)[entry.url])
        else:
            new = entry
        if (new := descriptions.apply(new, entry.slide_id)) != current:
            put[new.slide_id] = new
    return Change(put=list(put.values()), add=[encoded.segment for encoded in done if encoded.segment])


def _passing(entry: Entry, current: Entry) -> bool:
    """Whether a failure says nothing against the codes that the slide already has."""
    return (
        entry.state == "failed"
        and not entry.settled_by
        and (entry.stamp == current.stamp or not entry.width_px)
    )


def _blame(job: Job) -> Encoded:
    entry = blank(job) if job.reading else job.entry
    return Encoded(
        [failed(entry, SlideSetupError("every worker that took it died; it may need more memory"))], None
    )
