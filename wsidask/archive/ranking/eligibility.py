"""Which slides may answer a query, and how often each patient or other group of slides may."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsidask.archive.options import Search
from wsidask.archive.version import Version
from wsidask.errors import InputError
from wsidask.queries.query import Query
from wsidask.search import Cap
from wsidask.tables.values import fold

_PATIENT = "patient"


class Scope(NamedTuple):
    """The slides that a search covers."""

    eligible: NDArray[np.bool_]
    """One flag for each slide, by number."""
    notes: list[str]
    caps: tuple[Cap, ...] = ()


class _Grouping(NamedTuple):
    """Slides grouped by patient or by a column."""

    numbers: NDArray[np.int32]
    """Each slide's group. A negative one is none."""
    unknown: NDArray[np.bool_]


def scope_of(source: Version, options: Search, query: Query) -> Scope:
    """The slides that pass the filters and share no excluded group with the query, and the caps on groups."""
    coded = source.snapshot.tiles > 0
    eligible = source.filters.select(options.where) if options.where else np.ones_like(coded)
    own, notes = _own_slides(source, options, query)
    others = [options.other] if isinstance(options.other, str) else list(options.other or ())
    if others and not own.any():
        raise InputError(
            f"--other {others[0]} needs a query from an indexed slide, or the --patient of one; "
            f"for any other query, give --where {others[0]}!=VALUE"
        )
    limits = _limits(source, options)
    excluded = [_PATIENT] * (not options.include_own and bool(own.any())) + others
    groupings = {name: _grouping(source, name) for name in (*excluded, *(name for name, _ in limits))}
    for name in excluded:
        numbers, unknown = groupings[name]
        eligible &= ~own & ~np.isin(numbers, numbers[own & (numbers >= 0)])
        if unknown[own].all():
            notes.append(f"The query's {name} is unknown, so only its own slide was left out.")
            groupings[name] = _Grouping(numbers, unknown & any(name == capped for capped, _ in limits))
    notes += _at_other_scales(source, eligible & ~coded)
    eligible &= coded
    for name, (_, unknown) in groupings.items():
        if count := np.count_nonzero(eligible & unknown):
            notes.append(f"Slides whose {name} is unknown ({count:,}) each count as a {name} of their own.")
    if not eligible.any():
        notes.append(_why_none(source, options))
    return Scope(eligible, notes, tuple(Cap(groupings[name].numbers, most) for name, most in limits))


def _own_slides(source: Version, options: Search, query: Query) -> tuple[NDArray[np.bool_], list[str]]:
    """The query's slide, or else the slides of its patient; and the slides of the patient who was named."""
    snapshot, notes = source.snapshot, []
    own = np.zeros(len(snapshot.tiles), bool)
    if query.own:
        own[source.number(query.own)] = True
    named = None if options.patient is None else str(options.patient).strip()
    if named == "":
        raise InputError("--patient cannot be empty")
    for patient in filter(None, (named, None if query.own else query.patient)):
        if (case := snapshot.patient_numbers.get(patient.casefold())) is not None:
            own |= snapshot.patients == case
        elif patient == named:
            notes.append(f"No slide has the patient {named!r}, so none was left out for it.")
    unplaced = not (query.own or query.patient or named or options.include_own)
    if unplaced and query.open_slide and snapshot.patient_numbers:
        notes.append(
            "The query's patient is unknown, so hits may be the same patient's. --patient names one."
        )
    return own, notes


def _limits(source: Version, options: Search) -> list[tuple[str, int]]:
    """The most hits from one group, for each grouping that has a cap."""
    if not isinstance(options.per or {}, Mapping):
        raise InputError("per must map columns to the most hits from one value, like {'site': 2}")
    limits = [*(options.per or {}).items()]
    if options.per_patient is not None:
        limits.append((_PATIENT, options.per_patient))
    for name, most in limits:
        if not isinstance(most, int | np.integer) or most < 1:
            raise InputError(f"the most hits per {name} must be a whole number of at least 1, not {most!r}")
        if fold(str(name)) == _PATIENT and not source.snapshot.patient_numbers:
            raise InputError("--per-patient needs patients; give --metadata with a patient column")
    return limits


def _grouping(source: Version, name: str) -> _Grouping:
    if fold(str(name)) == _PATIENT:
        return _Grouping(source.snapshot.patients, source.snapshot.anonymous)
    numbers = source.filters.groups(str(name))
    return _Grouping(numbers, numbers < 0)


def _at_other_scales(source: Version, missed: NDArray[np.bool_]) -> list[str]:
    """A note for each other scale that has slides which this one lacks."""
    notes = []
    for scale in source.scales if missed.any() else ():
        if (there := missed & (source.at(scale).snapshot.tiles > 0)).any():
            notes.append(
                f"Slides with no tiles at {source.recipe.tile_mpp:g} µm/px ({there.sum():,}) "
                f"were not searched. --tile-mpp {scale:g} searches them."
            )
            missed = missed & ~there
    return notes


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
