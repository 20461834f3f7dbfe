"""Asking an archive for its own regions, with the patient left out."""

from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from typing import Unpack

import numpy as np

from wsidask import labels as labelling
from wsidask.archive.archive import Archive
from wsidask.archive.searching import SearchOptions
from wsidask.errors import InputError
from wsidask.evaluation.results import Evaluation, Outcome
from wsidask.evaluation.sampling import WHOLE, draw
from wsidask.evaluation.trial import Trial
from wsidask.evaluation.truth import Truth
from wsidask.progress import log, some
from wsidask.search import MAX_K, MAX_QUERY_TILES
from wsidask.storage import Location, StorageOptions
from wsidask.tables import Not, Where
from wsidask.tables.values import words

MAX_QUERIES = 20_000
MAX_SIDE = int(MAX_QUERY_TILES**0.5)
_DRAWS_PER_QUERY = 20  # Where nearly every class has one patient, drawing would otherwise go on for hours.


def evaluate(
    archive: Archive | Location,
    *,
    label_column: str | None = None,
    annotations: Location | None = None,
    normal: str | Collection[str] = (),
    sizes: Iterable[int | str] = (1, 2, 4, 8),
    queries: int = 200,
    scans: int = 25,
    depth: int | None = None,
    seed: int = 0,
    storage_options: StorageOptions | None = None,
    **options: Unpack[SearchOptions],
) -> Evaluation:
    """Score `queries` seeded searches of each size, which is a number of tiles a side or "whole".

    The first `scans` of each size also measure the index against the scan. The precision-recall curve runs
    to `depth` hits, by default ten times k. `options` are those of `Archive.search`, and `where` narrows
    both the queries and the hits.
    """
    sides, k = _sides(sizes), options.get("k", 20)
    depth = min(10 * k, MAX_K) if depth is None else depth
    limits = ("k", k, 1, MAX_K), ("depth", depth, 1, MAX_K), ("queries", queries, 1, MAX_QUERIES)
    for name, value, least, most in (*limits, ("scans", scans, 0, MAX_QUERIES), ("seed", seed, 0, 2**63)):
        if not isinstance(value, int | np.integer) or not least <= value <= most:
            raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}")
    if options.get("include_own") or options.get("whole"):
        raise InputError("evaluate takes neither include_own nor whole: it leaves out the query's patient")
    if annotations and WHOLE in sides:
        raise InputError("a whole slide has no one class among annotations; evaluate it by slide labels")
    if not isinstance(archive, Archive):
        archive = Archive(archive, storage_options=storage_options)

    normal = [normal] if isinstance(normal, str) else normal
    storage = archive.storage_options if storage_options is None else storage_options
    truth, where, notes = _gather(
        archive, label_column, annotations, normal, options.get("where") or {}, storage
    )
    trial, outcomes = Trial(archive, truth, {**options, "k": k, "where": where}, depth), list[Outcome]()
    for side in sides:
        size, before = "whole" if side == WHOLE else f"{side}x{side}", len(outcomes)
        for sample in islice(draw(truth, side, seed), _DRAWS_PER_QUERY * max(queries, 100)):
            if outcome := trial.run(sample, side, size, against_scan=len(outcomes) - before < scans):
                outcomes.append(outcome)
            if len(outcomes) - before == queries:
                break
        if len(outcomes) == before:
            notes.append(f"No query of size {size} fits in tissue of a class that two patients share.")
        else:
            log.info("%s: %s queries", size, f"{len(outcomes) - before:,}")
    if not outcomes:
        raise InputError(
            "nothing can be evaluated: no query of these sizes fits in tissue of a class that two patients "
            "share; try smaller --sizes or another --label-column"
        )
    return Evaluation(outcomes, k, trial.depths.tolist(), notes + _remarks(outcomes, trial.lone, k))


def _sides(sizes: Iterable[int | str]) -> list[int]:
    known = {"whole": WHOLE} | {name: n for n in range(1, MAX_SIDE + 1) for name in (f"{n}", f"{n}x{n}")}
    names = [str(size).strip().lower() for size in ([sizes] if isinstance(sizes, int | str) else sizes)]
    if not names or not known.keys() >= set(names):
        raise InputError(
            f"a size is the tiles along a query's side, 1 to {MAX_SIDE}, or whole; not {','.join(names)!r}"
        )
    return list(dict.fromkeys(known[name] for name in names))


def _gather(
    archive: Archive,
    column: str | None,
    annotations: Location | None,
    normal: Collection[str],
    where: Where,
    storage_options: StorageOptions | None,
) -> tuple[Truth, Where, list[str]]:
    """The labelled slides, the filter that keeps a search to them, and what the reader should know."""
    everything = {row.slide_id: archive.entry(row.slide_id) for row in archive.slides()}
    columns = archive.status()["columns"]
    column = labelling.label_column(columns, column)
    metadata = {name: entry.metadata for name, entry in everything.items()}
    labels = labelling.Labels.gather(metadata, column, annotations, storage_options)
    chosen = [row.slide_id for row in archive.slides(where)] if where else everything
    entries = {name: everything[name] for name in chosen if everything[name].tiles}
    truth, notes = Truth(archive, entries, labels, normal), []
    if not truth.entries:
        raise InputError(
            f"no indexed slide{' that passes --where' * bool(where)} has a label; give --annotations, or "
            f"--label-column with a column of the metadata ({some(columns, 20) or 'there is none'})"
        )
    if archive.recipe.hasher == "ksh":
        notes.append(
            "This store's hash learned from labels. Scores on the slides that it learned from can be near 1 "
            "even for random labels, and say nothing of new cases; use --where to keep to held-out patients."
        )
    if unlabelled := len(entries) - len(truth.entries):
        notes.append(f"{unlabelled:,} slides have no label, and were left out of the queries and the hits.")
        others = [name for name in everything if name not in truth.numbers]
        by_id = {"slide_id": Not(others) if len(others) < len(truth.numbers) else list(truth.numbers)}
        if annotations or not column or words(column) in map(words, where):
            where = by_id
        else:
            where = {column: Not(labelling.NO_LABEL), **where}
    if unknown := sum(not entry.patient for entry in truth.entries):
        notes.append(
            f"The patients of {unknown:,} of the {len(truth.entries):,} slides are unknown, so each "
            "counts as a patient of its own. Hits from the query's patient would flatter these scores."
        )
    return truth, where, notes


def _remarks(outcomes: Sequence[Outcome], lone: set[str], k: int) -> list[str]:
    notes = []
    if unasked := sorted(lone - {outcome.label for outcome in outcomes}):
        notes.append(f"No other patient has these classes, so they were not queried: {some(unasked)}.")
    if few := sum(outcome.possible < k for outcome in outcomes):
        notes.append(
            f"For {few:,} of the {len(outcomes):,} queries the archive holds fewer than {k} hits, so their "
            "precision is over all that it holds, whatever their order. Use a smaller -k."
        )
    return notes
