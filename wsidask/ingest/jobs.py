"""Jobs, each one file or one stored slide, and how a worker gets through them whatever they hold."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from wsidask.catalogue.entry import Entry
from wsidask.errors import FatalStorageError, NotFoundError, SlideError, StorageError
from wsidask.ingest import decoders
from wsidask.ingest.feature_files import Importing
from wsidask.ingest.read import Facts, Reading, Resolution
from wsidask.slides import stat
from wsidask.storage import StorageOptions

REMOTE_AT_ONCE = 2
"""How many remote files a thread reads at a time, so that one decodes while the others wait for bytes."""
_LEAST_BATCH_BYTES, _MOST_BATCH_BYTES, _MOST_BATCH_SLIDES = 2**20, 2**32, 512


class Job(NamedTuple):
    entry: Entry
    """The slide's entry as it stands, or a blank one."""
    reading: Reading | None
    """How to read a file afresh, with all its scenes. Without it, the job is the stored slide alone."""
    skip: frozenset[int] = frozenset()
    """Scenes of the file that are not to be read."""

    @property
    def remote(self) -> bool:
        return "://" in self.entry.url


def stored_reading(entry: Entry, options: StorageOptions | None) -> Reading:
    """How to read a slide again as it was indexed."""
    kind = Importing if entry.imported else Reading
    return kind(stat(entry.url, options), Resolution(entry.mpp), options, entry.scene)


def decoded(steps: Callable[[], Iterator[Any]], facts: Facts) -> Iterator[Any]:
    """What a method of `Reading` yields in a decoder, less the facts: those go to `facts` as they come."""
    with decoders.isolated(steps) as replies:
        for reply in replies:
            if isinstance(reply, dict):
                facts.update(reply)
            else:
                yield reply


class Scenes[T](NamedTuple):
    number: int
    """How many the file has; 0 if it could not be opened."""
    read: list[tuple[Facts, T | Exception]]
    """For each that was wanted: what was learned of it, and what reading gave or the fault that it met."""


def each_scene[T](job: Job, read: Callable[[Reading, Facts], T]) -> Scenes[T]:
    assert job.reading
    scene, number, outcomes = 0, 0, list[tuple[Facts, T | Exception]]()
    while scene < max(number, 1):
        reading, facts = replace(job.reading, scene=scene), {"scene": scene, "scenes": number}
        if scene not in job.skip:
            outcomes.append((facts, survive(read, reading, facts)))
        elif not scene:
            survive(_count_scenes, reading, facts)
        scene, number = scene + 1, facts["scenes"]
    return Scenes(number, outcomes)


def _count_scenes(reading: Reading, facts: Facts) -> None:
    list(decoded(reading.facts, facts))


def survive[T](read: Callable[..., T], *arguments: Any) -> T | Exception:
    """What reading one slide gives, or the fault that is that slide's alone. A crash gets a second try."""
    try:
        with suppress(decoders.CrashError):
            return read(*arguments)
        return read(*arguments)
    except FatalStorageError:
        raise
    except (SlideError, StorageError, NotFoundError) as fault:
        return fault


def each_job[T](work: Callable[[Job], T], jobs: Sequence[Job]) -> list[T]:
    """The result of each job, in order. Remote files go several at a time."""
    if not jobs[0].remote:
        return [work(job) for job in jobs]
    abandoned = decoders.ABANDONED.get()
    pool = ThreadPoolExecutor(REMOTE_AT_ONCE, initializer=decoders.ABANDONED.set, initargs=(abandoned,))
    try:
        return list(pool.map(work, jobs))
    finally:
        pool.shutdown(cancel_futures=True)


def at_once(first: Job, left: int, threads: int) -> int:
    """What a task's number of jobs should be a multiple of, unless that would leave threads idle."""
    return min(REMOTE_AT_ONCE, max(left // max(threads, 1), 1)) if first.remote else 1


def batches(jobs: Sequence[Job], threads: int) -> Iterator[Sequence[Job]]:
    """Runs of jobs, small enough to commit often and to spread evenly, large enough to be worth a task."""
    start, left = 0, sum(map(_size, jobs))
    while start < len(jobs):
        budget = min(max(left / (4 * max(threads, 1)), _LEAST_BATCH_BYTES), _MOST_BATCH_BYTES)
        multiple = at_once(jobs[start], len(jobs) - start, threads)
        stop, size = start, 0
        while stop < min(len(jobs), start + _MOST_BATCH_SLIDES) and (
            size < budget or (stop - start) % multiple
        ):
            size, stop = size + _size(jobs[stop]), stop + 1
        yield jobs[start:stop]
        start, left = stop, left - size


def _size(job: Job) -> int:
    """Roughly the bytes to read: a file, or a slide's kept features."""
    if job.reading:
        return job.reading.file.size
    return job.entry.tiles * 1000 if job.entry.features else job.entry.size
