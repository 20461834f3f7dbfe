"""An indexing run on the client: hand out batches, and commit them as they end."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from wsidask.catalogue.entry import Entry
from wsidask.errors import SlideSetupError
from wsidask.ingest.encode import Batch, Encoded, Models, blank, failed
from wsidask.ingest.jobs import Job, batches
from wsidask.ingest.merge import Merges
from wsidask.ingest.tasks import Killed, Tasks
from wsidask.progress import progress_bar
from wsidask.storage import StorageOptions
from wsidask.store.compaction import Merge
from wsidask.store.manifest import OutdatedError
from wsidask.store.writer import Change, Writer

_COMMIT_SHARE, _MOST_COMMIT_SECONDS = 0.01, 30

type Admit = Callable[[Sequence[Encoded]], Change]
"""Fits finished slides into the catalogue as it is now, which other writers may have changed."""


@dataclass(repr=False)
class Encoding:
    """Has slides encoded with one model for each of some scales."""

    writer: Writer
    tasks: Tasks
    models: Models
    keep_features: Collection[int]
    """The scales whose features are kept."""
    options: StorageOptions | None
    progress: bool
    merges: Merges = field(init=False)

    def __post_init__(self) -> None:
        self.merges, self.fits = Merges(self.writer, self.tasks), self.writer.manifest.fits

    def rounds(self, jobs: Sequence[Job], title: str) -> Iterator[list[Encoded]]:
        """Yield what has been finished since the last round, at least once a second."""
        self.tasks.add(map(self._batch, batches(jobs, self.tasks.threads)))
        with progress_bar(title, len(jobs), self.progress) as advance:
            while self.tasks:
                done = []
                for task, result in self.tasks.finished():
                    if isinstance(task, Merge):
                        self.merges.finish(task, result)
                    elif isinstance(result, Killed) and len(task.jobs) > 1:
                        self.tasks.add(self._batch([job]) for job in task.jobs)
                    else:
                        done.append(_blame(task.jobs[0]) if isinstance(result, Killed) else result)
                        advance(len(task.jobs), sum(segment.tiles for segment in done[-1].segments))
                yield done

    def _batch(self, jobs: Sequence[Job]) -> Batch:
        version = self.writer.manifest.version
        return Batch(self.writer.objects, version, self.models, self.keep_features, self.options, jobs)


def ingest(encoding: Encoding, jobs: Sequence[Job], admit: Admit, title: str = "indexing") -> Iterator[Entry]:
    """Encode the slides, and yield each one's outcome once it is committed."""
    writer = encoding.writer
    started = committed = time.monotonic()
    waiting: list[Encoded] = []

    def change() -> Change:
        if writer.manifest.fits != encoding.fits:
            raise OutdatedError("another writer has fitted the hash again; try again")
        return admit(waiting)

    for done in encoding.rounds(jobs, title):
        waiting += done
        # A long run commits less often, so that it leaves few manifests and still risks little.
        pause = min((time.monotonic() - started) * _COMMIT_SHARE, _MOST_COMMIT_SECONDS)
        if waiting and (time.monotonic() > committed + pause or not encoding.tasks):
            writer.commit(change)
            yield from (entry for encoded in waiting for entry in encoded.entries)
            waiting.clear()
            committed = time.monotonic()
            encoding.merges.start_crowded()
    encoding.merges.tidy()


def _blame(job: Job) -> Encoded:
    entry = replace(blank(job), scene=job.entry.scene) if job.reading else job.entry
    fault = SlideSetupError("every worker that took it died; it may need more memory")
    return Encoded([failed(entry, fault)], [], {})
