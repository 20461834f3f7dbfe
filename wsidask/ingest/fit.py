"""Fitting a model on a seeded sample that is spread over the slides."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from wsidask.cluster.tasks import Tasks
from wsidask.encoding import Model
from wsidask.errors import InputError
from wsidask.ingest.decoders import isolated
from wsidask.ingest.encode import Job, in_lanes, lanes_to_fill, read_cells, survive
from wsidask.labels import Labels
from wsidask.store.models import read_features
from wsidask.store.objects import Objects

SAMPLE_SLIDES, SAMPLE_TILES = 2000, 8192
_MOST_TILES_A_SLIDE = 256
_OBSERVED_TILES, _FEWEST_SLOW_TILES = 1024, 512


class _Rows(NamedTuple):
    """One slide's share of the sample."""

    values: NDArray[np.float32]
    labels: list[str | None]


class Fitted(NamedTuple):
    model: Model
    slides: int
    """How many it saw. With none, it is not fitted, and `fault` tells of one."""
    fault: str = ""


@dataclass(frozen=True)
class Sample:
    objects: Objects
    model: Model
    jobs: Sequence[Job]
    least_tiles: int
    most_tiles: int
    labels: Labels
    observe: bool

    def __call__(self) -> list[_Rows | str]:
        """Each slide's rows, or why it has none."""
        found = in_lanes(lambda job: survive(partial(self._rows, job)), self.jobs)
        return [
            rows
            if isinstance(rows, _Rows) and len(rows.values)
            else f"{job.entry.slide_id}: {rows if isinstance(rows, Exception) else 'it has no tissue'}"
            for job, rows in zip(self.jobs, found, strict=True)
        ]

    def _rows(self, job: Job) -> _Rows | None:
        entry, model = job.entry, self.model
        if job.reading is None:
            assert entry.features
            tissue, features = read_features(self.objects, entry.features)
        elif self.labels.annotated(entry.slide_id) and not self.observe:
            facts: dict[str, Any] = {}
            grid, tissue, features = read_cells(job.reading, model, facts, hashed=False)
            entry = replace(entry, cell_px=grid.cell_px, **facts)
        else:
            describe: Callable[[Any], Any] = model.observe if self.observe else model.features
            counts = self.least_tiles, self.most_tiles
            with isolated(partial(job.reading.crops, model.recipe, model.input_px, *counts)) as steps:
                parts = [crops if crops.ndim == 2 else describe(crops) for crops in steps]
            if not parts:
                return None
            values = np.concatenate(parts)
            return _Rows(values, [self.labels.of_slide(entry.slide_id)] * len(values))
        chosen = np.random.default_rng(len(features)).permutation(len(features))[: self.most_tiles]
        classes = self.labels.of_cells(entry.slide_id, tissue.shape, entry.cell_px, entry.origin_px)
        return _Rows(features[chosen], classes[tissue][chosen].tolist())


def fit(
    tasks: Tasks, objects: Objects, model: Model, jobs: Sequence[Job], labels: Labels, *, fresh: bool
) -> Fitted:
    faults: list[str] = []
    shuffled = [jobs[place] for place in np.random.default_rng(0).permutation(len(jobs))]
    if model.supervised:
        shuffled.sort(key=lambda job: not labels.cover(job.entry.slide_id))

    def share(tiles: int) -> int:
        return min(-(-tiles // min(len(jobs), SAMPLE_SLIDES)), _MOST_TILES_A_SLIDE)

    def sample(observe: bool) -> list[_Rows]:
        most = share(_OBSERVED_TILES if observe else SAMPLE_TILES)
        least = share(_FEWEST_SLOW_TILES) if model.slow else most
        found: list[_Rows] = []
        for start in range(0, len(jobs), SAMPLE_SLIDES):
            drawn = shuffled[start : start + SAMPLE_SLIDES]
            runs = tasks.spread(drawn, lanes_to_fill(drawn[0], len(drawn), tasks.threads))
            works = (
                Sample(objects, model, run, least, most, labels.only(j.entry.slide_id for j in run), observe)
                for run in runs
            )
            sampled = [rows for run in tasks.map(works) for rows in run]
            found += [rows for rows in sampled if isinstance(rows, _Rows)]
            faults.extend(rows for rows in sampled if isinstance(rows, str))
            if 2 * len(found) >= SAMPLE_SLIDES:
                break
        return found

    if fresh and model.learns_from_tiles:
        if not (observed := sample(observe=True)):
            return Fitted(model, 0, faults[0])
        model = model.fit_encoder(np.concatenate([rows.values for rows in observed]))
    if not (found := sample(observe=False)):
        return Fitted(model, 0, faults[0])
    if len(widths := {rows.values.shape[1] for rows in found}) > 1:
        raise InputError(f"the slides' features differ in length: {sorted(widths)}")
    features = np.concatenate([rows.values for rows in found])
    slides = np.repeat(np.arange(len(found)), [len(rows.values) for rows in found])
    numbered = _number([label for rows in found for label in rows.labels]) if model.supervised else None
    return Fitted(model.fit_hasher(features, slides, numbered), len(found))


def _number(labels: list[str | None]) -> NDArray[np.int64]:
    numbers: dict[str | None, int] = {name: n for n, name in enumerate(sorted(set(filter(None, labels))))}
    if len(numbers) < 2:
        raise InputError(
            "this hasher learns from labels, and the slides have fewer than two different ones; "
            "give --metadata with a label or diagnosis column (or --label-column), or --annotations"
        )
    return np.array([numbers.get(label, -1) for label in labels], np.int64)
