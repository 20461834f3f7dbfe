"""Which slides a removal takes."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec.structs import replace

from wsidask.catalogue.cases import is_copy
from wsidask.catalogue.catalogue import Draft
from wsidask.catalogue.content import Listed, compare
from wsidask.catalogue.entry import Entry
from wsidask.catalogue.moves import Whereabouts
from wsidask.catalogue.names import Names
from wsidask.errors import NotFoundError
from wsidask.storage import Location


def remove(draft: Draft, slides: Sequence[Location], patients: Collection[str]) -> list[Entry]:
    """Take out the named slides and every slide of the named patients, and return them."""
    entries, folded = draft.entries(), {patient.casefold() for patient in patients}
    names = Names(entries)
    named = [entry for name in slides for entry in names.surely(name)]
    known = {entry.patient_key for entry in (*entries.values(), *draft.removals.displaced) if entry.patient}
    for patient in patients:
        if patient.casefold() not in known:
            raise NotFoundError(f"the archive has no patient {patient!r}" + ": it knows none" * (not known))
    theirs = [e for e in (*entries.values(), *draft.removals.displaced) if e.patient_key in folded]
    draft.removals = draft.removals.adding((), folded)
    return _take_out(draft, [*named, *theirs])


def keep_patients_out(
    draft: Draft, files: Mapping[str, Listed], found: Whereabouts, restore: bool
) -> list[Entry]:
    """Take out the slides that turn out to be removed patients', and return those that were indexed.

    With `restore`, those patients come back instead.
    """
    removals, overruled = draft.removals, set[int]()
    if restore:
        slides = (*draft.put.values(), *draft.coming.values())
        draft.removals = removals.without((), (removals.patient_mark(entry.patient) for entry in slides))
        return []
    barred = found.barred
    for url, entry in list(draft.coming.items()):
        presumed, patient = found.presumed.get(url, []), removals.patient_mark(entry.patient)
        if not removals.bars(entry.patient) and all(
            patient not in ("", removals.slides[p].patient) for p in presumed
        ):
            overruled.update(presumed)
            continue
        del draft.coming[url]
        found.withheld.append(files[url])
        barred += [] if presumed else [entry.found_in(files[url])]
    draft.removals = removals.without(overruled)
    if barred:
        draft.removals = draft.removals.adding(barred, by_row=True)
    doomed = [entry for entry in draft.put.values() if removals.bars(entry.patient)]
    return _take_out(draft, doomed, barred) if doomed or barred else []


def remaining_copies(draft: Draft, removed: Iterable[Entry]) -> list[str]:
    """The ids of slides that stay, though they are or may be identical to removed ones."""
    by_digest = {(entry.digest, entry.scene): entry for entry in removed if entry.digest and entry.coded}
    return sorted(
        entry.slide_id
        for entry in (draft.entries().values() if by_digest else ())
        if (twin := by_digest.get((entry.digest, entry.scene))) and compare(twin, entry) is not False
    )


def _take_out(draft: Draft, doomed: list[Entry], unread: Sequence[Entry] = ()) -> list[Entry]:
    """A patient's slide takes along its copies that have no patient: they are that patient's tissue too."""
    by_digest = defaultdict(list)
    for entry in (*doomed, *unread):
        if entry.digest:
            by_digest[entry.digest].append(entry)

    def twins(entry: Entry) -> list[Entry]:
        return [twin for twin in by_digest.get(entry.digest, ()) if is_copy(twin, entry)]

    entries = draft.entries()
    copies = [e for e in entries.values() if e.coded and not e.patient and any(t.patient for t in twins(e))]
    taken = {id(entry): entry for entry in (*doomed, *copies)}
    urls = {entry.url: entry for entry in taken.values()}
    displaced = []
    for entry in draft.removals.displaced:
        successor = urls.get(entry.url)
        if id(entry) in taken or twins(entry) or (successor and successor.patient_key == entry.patient_key):
            taken[id(entry)] = entry
        else:  # It must not keep the name of a removed slide in the store.
            displaced.append(replace(entry, slide_id="", url="", former_urls=()) if successor else entry)
    indexed = [entry for entry in taken.values() if entries.get(entry.slide_id) is entry]
    draft.erase(indexed)
    draft.removals = replace(draft.removals.adding(taken.values()), displaced=tuple(displaced))
    return indexed
