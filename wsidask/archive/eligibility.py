"""Which slides may answer a query."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsidask.archive.options import Search
from wsidask.archive.version import Version
from wsidask.errors import InputError
from wsidask.queries.query import Query


class Scope(NamedTuple):
    """The slides that a search covers."""

    eligible: NDArray[np.bool_]
    """One flag for each slide, by number."""
    notes: list[str]


def scope_of(source: Version, options: Search, query: Query) -> Scope:
    """The slides that pass the filters and are not the query's own."""
    snapshot, notes = source.snapshot, []
    eligible = snapshot.tiles > 0
    if options.where:
        eligible &= source.filters.select(options.where)
    if options.per_patient is not None and not snapshot.patient_numbers:
        raise InputError("--per-patient needs patients; give --metadata with a patient column")
    leaves_out = not options.include_own and bool(query.own or query.patient)
    if leaves_out and query.own:
        eligible[source.number(query.own)] = False
    if leaves_out and (patient := (query.patient or "").casefold()) in snapshot.patient_numbers:
        eligible &= snapshot.patients != snapshot.patient_numbers[patient]
    if leaves_out and not query.patient:
        notes.append("The query's patient is unknown, so only its own slide was left out.")
    elif (
        not (options.include_own or leaves_out)
        and snapshot.patient_numbers
        and query.given is not query.matrix
    ):
        notes.append(
            "The query's patient is unknown, so hits may be the same patient's. --where can exclude one."
        )
    if (options.per_patient or (leaves_out and query.patient)) and (
        unknown := (eligible & snapshot.anonymous).sum()
    ):
        notes.append(f"Slides whose patient is unknown ({unknown:,}) each count as a patient of their own.")
    if not eligible.any():
        notes.append(_why_none(source, options))
    return Scope(eligible, notes)


def _why_none(source: Version, options: Search) -> str:
    indexed = source.snapshot.tiles > 0
    for column, condition in (options.where or {}).items():
        if not (indexed & source.filters.select({column: condition})).any():
            return f"No indexed slide has {column} {condition!r}; `wsidask slides` shows the values."
    if (indexed & source.filters.select(options.where or {})).any():
        return "No indexed slide is eligible once the query's own are left out (see --include-own)."
    return (
        "No indexed slide passes all of the filters."
        if options.where
        else "The archive has no indexed slide."
    )
