"""On a worker: from a batch of slides to their catalogue entries, and a segment for each scale."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from wsidask.catalogue.content import Listed, bytes_name, compare
from wsidask.catalogue.entry import Coding, Entry
from wsidask.encoding import Model
from wsidask.errors import SlideError, SlideSetupError
from wsidask.ingest.jobs import Job, each_job, each_scene, stored_reading, survive
from wsidask.ingest.read import Cut, Facts, Grid, Reading, hashed_tiles
from wsidask.ingest.stream import Stream
from wsidask.matrix import CodeMatrix
from wsidask.storage import StorageOptions
from wsidask.store.manifest import SegmentRef
from wsidask.store.models import read_features, write_features
from wsidask.store.objects import Objects
from wsidask.store.segments import new_key, write_segment
from wsidask.version import __version__

_OFF_THE_MAIN_SCALE = "it is {} for the main scale, and is searched at the others only"

type Models = Mapping[int, Model]
"""By the scale's number."""
type _Matrices = dict[int, CodeMatrix]


class Cells(NamedTuple):
    """A slide at one scale: which cells could be read, and their codes or features in row-major order."""

    grid: Grid
    tissue: NDArray[np.bool_]
    values: NDArray[Any]

    @property
    def lost(self) -> int:
        """How many tissue tiles are damaged."""
        return self.grid.tissue_tiles - len(self.values)


class Encoded(NamedTuple):
    entries: list[Entry]
    """One for each scene that was read. A file's scenes all bear their job's slide id."""
    segments: list[SegmentRef]
    scenes: dict[str, int]
    """How many scenes each file has, by URL, where it could be opened."""


@dataclass(frozen=True)
class Batch:
    """A task that codes files, or stored slides anew, at the scales of its models."""

    objects: Objects
    version: int
    models: Models
    keep_features: Collection[int]
    """The scales whose features are kept."""
    options: StorageOptions | None = field(repr=False)
    jobs: Sequence[Job]

    def __call__(self) -> Encoded:
        scenes: dict[str, int] = {}
        with closing(_tile_stream(self.models, self.jobs)) as stream:
            done = each_job(partial(self._job, stream, scenes), self.jobs)
        slides = [slide for some in done for slide in some]
        segments = [
            write_segment(self.objects, self.version, keyed, scale)
            for scale in self.models
            if (keyed := [(entry.coding(scale).key, by[scale]) for entry, by in slides if scale in by])
        ]
        return Encoded([entry for entry, _ in slides], segments, scenes)

    def _job(self, stream: Stream, scenes: dict[str, int], job: Job) -> list[tuple[Entry, _Matrices]]:
        if not job.reading:
            return [self._stored(job)]
        found = each_scene(
            job, partial(read_cells, models=self.models, unhashed=self.keep_features, stream=stream)
        )
        if found.number:
            scenes[job.entry.url] = found.number
        return [self._scene(replace(blank(job), **facts), cells) for facts, cells in found.read]

    def _scene(self, entry: Entry, cells: Mapping[int, Cells] | Exception) -> tuple[Entry, _Matrices]:
        if isinstance(cells, Exception):
            return failed(entry, cells), {}
        if fault := self._fault(cells):
            return failed(entry, fault), {}
        entry, matrices = self._coded(entry, cells)
        return self._described(entry, cells), matrices

    def _stored(self, job: Job) -> tuple[Entry, _Matrices]:
        entry = job.entry
        cells = survive(stored_cells, self.objects, entry, self.models, self.keep_features, self.options)
        if isinstance(cells, Exception):
            return failed(entry, cells), {}
        entry, matrices = self._coded(entry, cells)
        if entry.state == "empty" and matrices:
            entry = replace(entry, state="indexed", reason=_OFF_THE_MAIN_SCALE.format("too small"))
        if entry.state == "indexed" and (damage := self._damage(cells)):
            entry = replace(entry, state="partial", reason=damage)
        return entry, matrices

    def _coded(self, entry: Entry, by_scale: Mapping[int, Cells]) -> tuple[Entry, _Matrices]:
        codings, matrices = dict.fromkeys(by_scale, Coding()), dict[int, CodeMatrix]()
        for scale, (_, tissue, values) in by_scale.items():
            if len(values):
                kept = entry.coding(scale).features if scale in self.keep_features else None
                if scale in self.keep_features and not kept:
                    kept = write_features(self.objects, self.version, tissue, values)
                codes = values if values.ndim == 1 else self.models[scale].hash(values)
                codings[scale], matrices[scale] = (
                    Coding(len(codes), new_key(), kept),
                    CodeMatrix.scatter(tissue, codes),
                )
        return entry.recoded(codings), matrices

    def _fault(self, by_scale: Mapping[int, Cells]) -> SlideError | None:
        if all(cells.grid.refusal for cells in by_scale.values()):
            coarsest = max(by_scale, key=lambda scale: self.models[scale].recipe.tile_mpp)
            return SlideSetupError(by_scale[coarsest].grid.refusal)
        first = next((cells for cells in by_scale.values() if cells.grid.tissue_tiles), None)
        if first and not len(first.values):
            return SlideError(f"all {first.lost:,} tissue tiles are damaged")
        return None

    def _described(self, entry: Entry, by_scale: Mapping[int, Cells]) -> Entry:
        """With its state, and the reason for it."""
        if not entry.coded:
            has_cells = any(cells.tissue.size for cells in by_scale.values())
            reason = "no tissue was found" if has_cells else "it is smaller than one tile"
            return replace(entry, state="empty", reason=reason)
        damage, why = self._damage(by_scale), "too coarse" if by_scale[0].grid.refusal else "too small"
        reasons = damage, "" if entry.key else _OFF_THE_MAIN_SCALE.format(why)
        return replace(
            entry, state="partial" if damage else "indexed", reason="; ".join(filter(None, reasons))
        )

    def _damage(self, by_scale: Mapping[int, Cells]) -> str:
        """In words, for the first scale that lost tiles. Empty if none did."""
        for scale, cells in by_scale.items():
            if cells.lost:
                where = f" at {self.models[scale].recipe.tile_mpp} µm/px" if scale else ""
                return f"{cells.lost:,} of {cells.grid.tissue_tiles:,} tissue tiles{where} are damaged"
        return ""


def read_cells(
    reading: Reading, facts: Facts, models: Models, unhashed: Collection[int], stream: Stream | None = None
) -> dict[int, Cells]:
    """Encode one scene at each model's scale: as features at the `unhashed` scales, and else as codes.

    What is learned of the scene lands in `facts`, even if it then fails.
    """
    grids: list[Grid] = []
    batches = defaultdict(list)
    for step in (stream or _tile_stream(models)).read(reading, facts):
        if isinstance(step, Grid):
            grids.append(step)
        else:
            scale, cells, features = step
            batches[scale].append((cells, features if scale in unhashed else models[scale].hash(features)))
    return {grid.scale: Cells(grid, *_arrange(grid.shape, batches[grid.scale])) for grid in grids}


def stored_cells(
    objects: Objects, entry: Entry, models: Models, unhashed: Collection[int], options: StorageOptions | None
) -> dict[int, Cells]:
    """As `read_cells`, for a slide in the store: from its kept features, or else from its file."""
    by_scale, unread = dict[int, Cells](), dict[int, Model]()
    for scale in scales_to_read(entry, models):
        if ref := entry.coding(scale).features:
            tissue, features = read_features(objects, ref)
            by_scale[scale] = Cells(Grid(scale, tissue.shape, len(features)), tissue, features)
        else:
            unread[scale] = models[scale]
    if unread:
        reading, facts = stored_reading(entry, options), dict[str, Any]()
        by_scale |= read_cells(reading, facts, unread, unhashed)
        whole = {name: value for name, value in facts["hashes"].items() if name == bytes_name(entry.size)}
        if not compare(
            entry, Listed(entry.url, reading.file.size, reading.file.stamp, facts["digest"], whole)
        ):
            raise SlideSetupError(
                "its file has changed since it was indexed; run `wsidask index` on it first"
            )
    return by_scale


def scales_to_read(entry: Entry, scales: Collection[int]) -> list[int]:
    """Of these scales, those at which a stored slide has codes. If there are none, the scales are new."""
    return [scale for scale in scales if entry.coding(scale).key] or list(scales)


def _tile_stream(models: Models, jobs: Sequence[Job] = ()) -> Stream:
    cuts = [Cut(scale, model.recipe, model.input_px) for scale, model in models.items()]
    return Stream(partial(hashed_tiles, cuts), {scale: m.features for scale, m in models.items()}, jobs)


def _arrange(
    shape: tuple[int, int], batches: Sequence[tuple[NDArray[np.int64], NDArray[Any]]]
) -> tuple[NDArray[np.bool_], NDArray[Any]]:
    tissue = np.zeros(shape, bool)
    if not batches:
        return tissue, np.empty(0, np.uint64)
    cells, values = map(np.concatenate, zip(*batches, strict=True))
    tissue.flat[cells] = True
    return tissue, values[np.argsort(cells)]


def blank(job: Job) -> Entry:
    """An entry for the job's file with nothing yet known of what it holds."""
    assert job.reading
    file = job.reading.file
    return Entry(slide_id=job.entry.slide_id, url=file.url, state="failed", size=file.size, stamp=file.stamp)


def failed(entry: Entry, fault: Exception) -> Entry:
    lasting = isinstance(fault, SlideError) and not isinstance(fault, SlideSetupError)
    return replace(entry, state="failed", reason=str(fault), settled_by=__version__ if lasting else "")
