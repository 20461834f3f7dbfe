"""On a worker: from a batch of slides to one segment and their catalogue entries."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from wsidask.catalogue.entry import Entry
from wsidask.encoding import Model
from wsidask.errors import FatalStorageError, NotFoundError, SlideError, SlideSetupError, StorageError
from wsidask.ingest.decoders import CrashError, isolated
from wsidask.ingest.read import Grid, Reading
from wsidask.matrix import CodeMatrix
from wsidask.store.manifest import SegmentRef
from wsidask.store.models import read_features, write_features
from wsidask.store.objects import Objects
from wsidask.store.segments import new_key, write_segment
from wsidask.version import __version__

_REMOTE_LANES = 2
_LEAST_BATCH_BYTES, _MOST_BATCH_BYTES, _MOST_BATCH_SLIDES = 2**20, 2**32, 512


class Job(NamedTuple):
    entry: Entry
    """The slide's entry as it stands, or a blank one."""
    reading: Reading | None
    """How to read its file. Without it, the kept features are hashed again."""


class Encoded(NamedTuple):
    entries: list[Entry]
    segment: SegmentRef | None


@dataclass(frozen=True)
class Batch:
    objects: Objects
    version: int
    model: Model
    keep_features: bool
    jobs: Sequence[Job]

    def __call__(self) -> Encoded:
        done = in_lanes(self._encode, self.jobs)
        slides = [(entry.key, matrix) for entry, matrix in done if matrix]
        segment = write_segment(self.objects, self.version, slides) if slides else None
        return Encoded([entry for entry, _ in done], segment)

    def _encode(self, job: Job) -> tuple[Entry, CodeMatrix | None]:
        if job.reading is None:
            assert job.entry.features
            tissue, features = read_features(self.objects, job.entry.features)
            entry = replace(
                job.entry, key=new_key(), features=job.entry.features if self.keep_features else None
            )
            return entry, CodeMatrix.scatter(tissue, self.model.hash(features))

        facts: dict[str, Any] = {}
        read = survive(partial(read_cells, job.reading, self.model, facts, hashed=not self.keep_features))
        entry = replace(blank(job), **facts)
        if isinstance(read, Exception):
            return failed(entry, read), None
        grid, tissue, values = read
        entry = replace(entry, cell_px=grid.cell_px, tiles=len(values))
        if not grid.tissue_tiles:
            reason = "no tissue was found" if tissue.size else "it is smaller than one tile"
            return replace(entry, state="empty", reason=reason), None
        lost = grid.tissue_tiles - len(values)
        if lost == grid.tissue_tiles:
            return failed(entry, SlideError(f"all {lost:,} tissue tiles are damaged")), None
        damage = f"{lost:,} of {grid.tissue_tiles:,} tissue tiles are damaged" if lost else ""
        entry = replace(
            entry,
            state="partial" if lost or entry.reason else "indexed",
            reason="; ".join(filter(None, [damage, entry.reason])),
            key=new_key(),
            features=write_features(self.objects, self.version, tissue, values)
            if self.keep_features
            else None,
        )
        return entry, CodeMatrix.scatter(tissue, self.model.hash(values) if self.keep_features else values)


def read_cells(
    reading: Reading, model: Model, facts: dict[str, Any], *, hashed: bool
) -> tuple[Grid, NDArray[np.bool_], NDArray[Any]]:
    """Encode a whole slide. What is learned of it lands in `facts`, even if it then fails."""
    with isolated(partial(reading.tiles, model.recipe, model.input_px)) as steps:
        while not isinstance(step := next(steps), Grid):
            facts.update(step)
        return step, *encode_cells(model, (step.rows, step.columns), steps, hashed=hashed)


def encode_cells(
    model: Model,
    shape: tuple[int, int],
    batches: Iterable[tuple[NDArray[np.int64], NDArray[Any]]],
    *,
    hashed: bool,
) -> tuple[NDArray[np.bool_], NDArray[Any]]:
    """Which cells the batches deliver, and their codes or features in row-major order."""
    cells, values = [], []
    for places, tiles in batches:
        features = tiles if tiles.ndim == 2 else model.features(tiles)  # Imported slides come encoded.
        cells.append(places)
        values.append(model.hash(features) if hashed else features)
    tissue = np.zeros(shape, bool)
    if not cells:
        return tissue, np.empty(0, np.uint64)
    order = np.concatenate(cells)
    tissue.flat[order] = True
    return tissue, np.concatenate(values)[np.argsort(order)]


def survive[T](read: Callable[[], T]) -> T | Exception:
    """What reading one slide gives, or the fault that is that slide's alone. A crash gets a second try."""
    try:
        with suppress(CrashError):
            return read()
        return read()
    except FatalStorageError:
        raise
    except (SlideError, StorageError, NotFoundError) as fault:
        return fault


def in_lanes[T](work: Callable[[Job], T], jobs: Sequence[Job]) -> list[T]:
    """Remote slides go two at a time, so that one decodes while the other waits for its headers."""
    with ThreadPoolExecutor(_REMOTE_LANES if is_remote(jobs[0]) else 1) as lanes:
        try:
            return list(lanes.map(work, jobs))
        finally:
            lanes.shutdown(cancel_futures=True)


def lanes_to_fill(first: Job, left: int, threads: int) -> int:
    """What the length of a run of jobs should be a multiple of, unless that would leave threads idle."""
    return _REMOTE_LANES if is_remote(first) and left >= _REMOTE_LANES * threads else 1


def is_remote(job: Job) -> bool:
    return "://" in job.entry.url


def blank(job: Job) -> Entry:
    """An entry for the job's file with nothing yet known of what it holds."""
    assert job.reading
    file = job.reading.file
    return Entry(slide_id=job.entry.slide_id, url=file.url, state="failed", size=file.size, stamp=file.stamp)


def failed(entry: Entry, fault: Exception) -> Entry:
    lasting = isinstance(fault, SlideError) and not isinstance(fault, SlideSetupError)
    return replace(entry, state="failed", reason=str(fault), settled_by=__version__ if lasting else "")


def batches(jobs: Sequence[Job], threads: int) -> Iterator[Sequence[Job]]:
    """Runs of slides, small enough to commit often and to spread evenly, large enough to be worth a task."""
    sizes = [job.reading.file.size if job.reading else job.entry.tiles * 1000 for job in jobs]
    start, left = 0, sum(sizes)
    while start < len(jobs):
        budget = min(max(left / (4 * max(threads, 1)), _LEAST_BATCH_BYTES), _MOST_BATCH_BYTES)
        lanes = lanes_to_fill(jobs[start], len(jobs) - start, threads)
        stop, size = start, 0
        while (
            stop < len(jobs)
            and stop - start < _MOST_BATCH_SLIDES
            and (size < budget or (stop - start) % lanes)
        ):
            size, stop = size + sizes[stop], stop + 1
        yield jobs[start:stop]
        start, left = stop, left - size
