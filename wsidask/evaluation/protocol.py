"""Asking an archive for its own regions, with the patient left out."""

from collections.abc import Collection, Iterable, Sequence
from itertools import compress, islice
from typing import Unpack

import numpy as np

from wsidask import labels as labelling
from wsidask.archive.archive import Archive
from wsidask.archive.options import SearchOptions
from wsidask.archive.version import Version
from wsidask.errors import InputError
from wsidask.evaluation.labelled_queries import WHOLE, draw
from wsidask.evaluation.outcome import Outcome
from wsidask.evaluation.results import Evaluation
from wsidask.evaluation.trial import Trial
from wsidask.evaluation.truth import Truth
from wsidask.progress import log, some
from wsidask.search import MAX_K, MAX_QUERY_TILES
from wsidask.storage import Location, StorageOptions
from wsidask.tables import Not, Where
from wsidask.tables.values import find_column, fold, words

MAX_QUERIES = 20_000
MAX_ROUNDS = 20
SITE_COLUMNS = ("site", "laboratory", "lab", "hospital", "centre", "center")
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
    rounds: int = 0,
    seed: int = 0,
    storage_options: StorageOptions | None = None,
    **options: Unpack[SearchOptions],
) -> Evaluation:
    """Score `queries` seeded searches of each size, which is a number of tiles a side or "whole".

    The first `scans` of each size also measure the index against the scan. The precision-recall curve runs
    to `depth` hits, by default ten times k. Each of `rounds` marks the hits by their labels, and searches
    again. `options` are those of `Archive.search`, and `where` narrows both the queries and the hits.
    """
    sides, k = _sides(sizes), options.get("k", 20)
    depth = min(10 * k, MAX_K) if depth is None else depth
    limits = ("k", k, 1, MAX_K), ("depth", depth, 1, MAX_K), ("queries", queries, 1, MAX_QUERIES)
    counts = ("scans", scans, 0, MAX_QUERIES), ("rounds", rounds, 0, MAX_ROUNDS), ("seed", seed, 0, 2**63)
    for name, value, least, most in (*limits, *counts):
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
    source = archive.source.at(options.get("tile_mpp"))
    truth, where, notes = _gather(
        source, label_column, annotations, normal, options.get("where") or {}, storage
    )
    sites = _site_columns(source.columns, options.get("other"))
    trial = Trial(archive, truth, {**options, "k": k, "where": where}, depth, rounds, sites)
    outcomes: list[Outcome] = []
    for side in sides:
        size, before = "whole" if side == WHOLE else f"{side}x{side}", len(outcomes)
        for query in islice(draw(truth, side, seed), _DRAWS_PER_QUERY * max(queries, 100)):
            if outcome := trial.run(query, side, size, against_scan=len(outcomes) - before < scans):
                outcomes.append(outcome)
            if len(outcomes) - before == queries:
                break
        if len(outcomes) == before:
            notes.append(f"No query of size {size} fits in tissue of a class that two patients share.")
        else:
            log.info("%s: %s queries", size, f"{len(outcomes) - before:,}")
    if not outcomes:
        apart = " across the values of --other" if options.get("other") else ""
        raise InputError(
            "nothing can be evaluated: no query of these sizes fits in tissue of a class that two patients "
            f"share{apart}; try smaller --sizes or another --label-column"
        )
    return Evaluation(outcomes, k, trial.depths.tolist(), notes + _remarks(outcomes, trial.unanswerable, k))


def _sides(sizes: Iterable[int | str]) -> list[int]:
    known = {"whole": WHOLE} | {name: n for n in range(1, MAX_SIDE + 1) for name in (f"{n}", f"{n}x{n}")}
    names = [str(size).strip().lower() for size in ([sizes] if isinstance(sizes, int | str) else sizes)]
    if not names or not known.keys() >= set(names):
        raise InputError(
            f"a size is the tiles along a query's side, 1 to {MAX_SIDE}, or whole; not {','.join(names)!r}"
        )
    return list(dict.fromkeys(known[name] for name in names))


def _site_columns(columns: Collection[str], other: str | Sequence[str] | None) -> list[str]:
    """The columns that `other` names, or else the one that looks like the slides' laboratory."""
    if other:
        return [find_column(name, columns) for name in ([other] if isinstance(other, str) else other)]
    return [column for column in columns if fold(column) in SITE_COLUMNS][:1]


def _gather(
    source: Version,
    column: str | None,
    annotations: Location | None,
    normal: Collection[str],
    where: Where,
    storage_options: StorageOptions | None,
) -> tuple[Truth, Where, list[str]]:
    """The labelled slides, the filter that keeps a search to them, and what the reader should know."""
    everything, columns = {entry.slide_id: entry for entry in source.snapshot.entries}, source.columns
    column = labelling.label_column(columns, column)
    metadata = {name: entry.metadata for name, entry in everything.items()}
    labels = labelling.Labels.gather(metadata, column, annotations, storage_options)
    entries = dict(compress(everything.items(), (source.snapshot.tiles > 0) & source.filters.select(where)))
    truth, notes = Truth(source, entries, labels, normal), []
    if not truth.entries:
        raise InputError(
            f"no indexed slide{' that passes --where' * bool(where)} has a label; give --annotations, or "
            f"--label-column with a column of the metadata ({some(columns, 20) or 'there is none'})"
        )
    if truth.taught.all():
        raise InputError(
            "this store's hash learned the labels of all these patients, so their scores would be memory and "
            "not skill; refit it with a --label-column that is empty for the patients to evaluate"
        )
    if taught := int(truth.taught.sum()):
        notes.append(f"The hash learned from the patients of {taught:,} slides, which gave no queries.")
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


def _remarks(outcomes: Sequence[Outcome], unanswerable: set[str], k: int) -> list[str]:
    notes = []
    if unasked := sorted(unanswerable - {outcome.label for outcome in outcomes}):
        notes.append(f"No other patient has these classes, so they were not queried: {some(unasked)}.")
    if few := sum(outcome.possible < k for outcome in outcomes):
        notes.append(
            f"For {few:,} of the {len(outcomes):,} queries the archive holds fewer than {k} hits, so their "
            "precision is over all that it holds, whatever their order. Use a smaller -k."
        )
    return notes
