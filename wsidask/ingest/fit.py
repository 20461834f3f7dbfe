"""Fitting a model for each scale, on a seeded sample that is spread over the slides."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from operator import methodcaller
from typing import NamedTuple

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from wsidask.catalogue.entry import Entry
from wsidask.encoding import Model
from wsidask.errors import InputError
from wsidask.ingest.encode import Cells, Models, read_cells, scales_to_read, stored_cells
from wsidask.ingest.jobs import Job, at_once, each_job, each_scene, stored_reading, survive
from wsidask.ingest.read import Cut, Facts, Reading, Tiles
from wsidask.ingest.stream import Stream
from wsidask.ingest.tasks import Tasks
from wsidask.labels import TAUGHT, Labels, teaching_marks
from wsidask.progress import progress_bar
from wsidask.storage import StorageOptions
from wsidask.store.objects import Objects

SAMPLE_SLIDES, SAMPLE_TILES = 2000, 8192
FEWEST_TILES = 128
"""With fewer, a scale is better served by the model of another."""
_MOST_TILES_A_SLIDE, _COARSE_TILES_A_CROP = 256, 8
_OBSERVED_TILES, _FEWEST_SLOW_TILES = 1024, 512


class _Rows(NamedTuple):
    """One slide's share of the sample at one scale."""

    values: NDArray[np.float32]
    labels: list[str | None]
    marks: Sequence[int] = ()
    """What a model records of a slide whose labels it learned from."""


type _Sampled = dict[int, _Rows] | str
"""A slide's rows by scale, or why it has none."""


class Fitted(NamedTuple):
    model: Model
    slides: int
    """How many it saw."""


@dataclass(frozen=True)
class _Sampling:
    """A task that draws each of some slides' share of the sample."""

    objects: Objects
    models: Models
    cuts: list[Cut]
    observe: bool
    """Whether the rows are what the encoder learns from, in place of features."""
    options: StorageOptions | None = field(repr=False)
    labels: Labels
    jobs: Sequence[Job]

    def __call__(self) -> list[list[_Sampled]]:
        cropped = (job for job in self.jobs if not (self.observe or self._annotated(job.entry)))
        with closing(self._stream(self.cuts, cropped)) as stream:
            return each_job(partial(self._job, stream), self.jobs)

    def _stream(self, cuts: list[Cut], jobs: Iterable[Job] = ()) -> Stream:
        describe = {scale: m.observe if self.observe else m.features for scale, m in self.models.items()}
        return Stream(methodcaller("crops", cuts), describe, jobs)

    def _job(self, stream: Stream, job: Job) -> list[_Sampled]:
        if job.reading:
            found = [rows for _, rows in each_scene(job, partial(self._file, stream, job.entry)).read]
        else:
            found = [survive(self._stored, job.entry)]
        marks = teaching_marks(job.entry.slide_id, job.entry.patient_key)
        return [
            {scale: each._replace(marks=marks) for scale, each in rows.items()}
            if rows and isinstance(rows, dict)
            else f"{job.entry.slide_id}: {rows or 'it has no tissue'}"
            for rows in found
        ]

    def _file(self, stream: Stream, entry: Entry, reading: Reading, facts: Facts) -> dict[int, _Rows]:
        if self._annotated(entry) and reading.scene == entry.scene:
            cells = read_cells(reading, facts, self.models, self.models)
            return self._among(structs.replace(entry, **facts), cells)
        return self._crops(entry.slide_id, stream.read(reading, facts))

    def _stored(self, entry: Entry) -> dict[int, _Rows]:
        cuts = [cut for cut in self.cuts if cut.scale in scales_to_read(entry, self.models)]
        cropped = [cut for cut in cuts if not (entry.coding(cut.scale).features or self._annotated(entry))]
        whole = {cut.scale: self.models[cut.scale] for cut in cuts if cut not in cropped}
        cells = stored_cells(self.objects, entry, whole, whole, self.options)
        rows = self._among(entry, cells)
        if cropped:
            rows |= self._crops(
                entry.slide_id, self._stream(cropped).read(stored_reading(entry, self.options), {})
            )
        return rows

    def _annotated(self, entry: Entry) -> bool:
        return not self.observe and self.labels.annotated(entry.slide_id)

    def _crops(self, slide_id: str, steps: Iterable[Tiles]) -> dict[int, _Rows]:
        parts = defaultdict(list)
        for scale, _, rows in steps:
            parts[scale].append(rows)
        joined = {scale: np.concatenate(some) for scale, some in parts.items()}
        label = self.labels.of_slide(slide_id)
        return {scale: _Rows(rows, [label] * len(rows)) for scale, rows in joined.items() if len(rows)}

    def _among(self, entry: Entry, by_scale: dict[int, Cells]) -> dict[int, _Rows]:
        """Some of the slide's own tiles, each with the label of the place where it lies."""
        rows = {}
        for cut in self.cuts:
            if cut.scale in by_scale and len(by_scale[cut.scale].values):
                _, tissue, features = by_scale[cut.scale]
                cell_px = cut.recipe.cell_px(entry.mpp) if cut.scale and entry.mpp else entry.cell_px
                classes = self.labels.of_cells(entry.slide_id, tissue.shape, cell_px, entry.origin_px)
                chosen = np.random.default_rng(len(features)).permutation(len(features))[: cut.most_crops]
                rows[cut.scale] = _Rows(features[chosen], classes[tissue][chosen].tolist())
        return rows


@dataclass(repr=False)
class Fitting:
    """One fit of some scales' models."""

    tasks: Tasks
    objects: Objects
    jobs: Sequence[Job]
    labels: Labels
    options: StorageOptions | None
    progress: bool
    fault: str = ""
    """What was wrong with the first slide that gave no rows."""

    def fit(self, models: Models, *, fresh: bool) -> dict[int, Fitted]:
        """The scales that have enough tissue to be fitted. A new store's encoder learns too, if it can."""
        first = next(iter(models.values()))
        if fresh and first.learns_from_tiles:
            if not (observed := self._sample(models, observe=True)):
                return {}
            learned = first.fit_encoder(np.concatenate([rows.values for rows in observed[min(observed)]]))
            models = {scale: replace(learned, recipe=model.recipe) for scale, model in models.items()}
        sample = self._sample(models, observe=False)
        needed = min(sample) if fresh and sample else 0
        scales = [
            scale for scale in sorted(sample) if scale == needed or _suffice(models[scale], sample[scale])
        ]
        return {scale: _fit_hash(models[scale], sample[scale]) for scale in scales}

    def _sample(self, models: Models, observe: bool) -> dict[int, list[_Rows]]:
        labels, cuts = self.labels, _cuts(models, min(len(self.jobs), SAMPLE_SLIDES), observe)
        jobs = [self.jobs[place] for place in np.random.default_rng(0).permutation(len(self.jobs))]
        if next(iter(models.values())).supervised:
            jobs.sort(key=lambda job: not labels.cover(job.entry.slide_id))
        task = partial(_Sampling, self.objects, models, cuts, observe, self.options)
        sample, slides = defaultdict[int, list[_Rows]](list), 0
        for start in range(0, len(jobs), SAMPLE_SLIDES):
            drawn = jobs[start : start + SAMPLE_SLIDES]
            runs = self.tasks.split(drawn, at_once(drawn[0], len(drawn), self.tasks.threads))
            with progress_bar("fitting", len(drawn), self.progress) as advance:
                tasks = (task(labels.only(job.entry.slide_id for job in run), run) for run in runs)
                results = self.tasks.map(tasks, partial(_report, advance))
            for slide in (slide for result in results for file in result for slide in file):
                if isinstance(slide, str):
                    self.fault = self.fault or slide
                    continue
                slides += 1
                for scale, rows in slide.items():
                    sample[scale].append(rows)
            if 2 * slides >= SAMPLE_SLIDES:
                break
        return sample


def _cuts(models: Models, slides: int, observe: bool) -> list[Cut]:
    """A slide gives as many crops as it has tiles, within limits that make the sample's size about right."""

    def share(tiles: int) -> int:
        return min(math.ceil(tiles / slides), _MOST_TILES_A_SLIDE)

    first = next(iter(models.values()))
    most = share(_OBSERVED_TILES if observe else SAMPLE_TILES)
    fewest = share(_FEWEST_SLOW_TILES) if first.slow else most
    cuts = []
    for scale, model in models.items():
        # A coarser scale has fewer tiles, and its part of the fit's time is kept in proportion.
        part = min((first.recipe.tile_mpp / model.recipe.tile_mpp) ** 2, 1)
        limits = math.ceil(fewest * part), most, 1 if part == 1 else _COARSE_TILES_A_CROP
        cuts.append(Cut(scale, model.recipe, model.input_px, *limits))
    return cuts


def _report(advance: Callable[[int, int], None], files: list[list[_Sampled]]) -> None:
    slides = (slide for file in files for slide in file if isinstance(slide, dict))
    advance(len(files), sum(len(rows.values) for slide in slides for rows in slide.values()))


def _classes(sample: Sequence[_Rows]) -> list[str]:
    return sorted({label for rows in sample for label in rows.labels if label})


def _suffice(model: Model, sample: Sequence[_Rows]) -> bool:
    enough_labels = not model.supervised or len(_classes(sample)) > 1
    return enough_labels and sum(len(rows.values) for rows in sample) >= FEWEST_TILES


def _fit_hash(model: Model, sample: Sequence[_Rows]) -> Fitted:
    if len(widths := {rows.values.shape[1] for rows in sample}) > 1:
        raise InputError(f"the slides' features differ in length: {sorted(widths)}")
    features = np.concatenate([rows.values for rows in sample])
    slides = np.repeat(np.arange(len(sample)), [len(rows.values) for rows in sample])
    if not model.supervised:
        return Fitted(model.fit_hasher(features, slides), len(sample))
    fitted = model.fit_hasher(features, slides, _numbered(sample))
    taught = np.unique(
        np.array([mark for rows in sample if any(rows.labels) for mark in rows.marks], np.uint32)
    )
    return Fitted(replace(fitted, arrays=fitted.arrays | {TAUGHT: taught}), len(sample))


def _numbered(sample: Sequence[_Rows]) -> NDArray[np.int64]:
    """Each row's label as a number, or -1."""
    numbers: dict[str | None, int] = {name: number for number, name in enumerate(_classes(sample))}
    if len(numbers) < 2:
        raise InputError(
            "this hasher learns from labels, and the slides have fewer than two different ones; "
            "give --metadata with a label or diagnosis column (or --label-column), or --annotations"
        )
    return np.array([numbers.get(label, -1) for rows in sample for label in rows.labels], np.int64)
