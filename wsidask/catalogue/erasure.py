"""Which slides a removal takes."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain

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
    everyone = chain(entries.values(), draft.removals.displaced) if folded else ()
    known = {entry.patient_key for entry in everyone if entry.patient}
    for patient in patients:
        if patient.casefold() not in known:
            raise NotFoundError(f"the archive has no patient {patient!r}" + ": it knows none" * (not known))
    theirs = [entry for entry in entries.values() if entry.patient_key in folded] if folded else []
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
    """A patient's slide takes its copies along, except those that are said to be another patient's."""
    removals, by_digest = draft.removals, defaultdict(list)
    for entry in (*doomed, *unread, *(e for e in removals.displaced if removals.bars(e.patient))):
        if entry.digest:
            by_digest[entry.digest].append(entry)

    def twins(entry: Entry) -> list[Entry]:
        return [twin for twin in by_digest.get(entry.digest, ()) if is_copy(twin, entry)]

    def is_theirs(entry: Entry) -> bool:
        return any(twin.patient and entry.patient_key in ("", twin.patient_key) for twin in twins(entry))

    copies = [e for e in draft.entries().values() if e.coded and is_theirs(e)] if by_digest else []
    taken = list({entry.slide_id: entry for entry in (*doomed, *copies)}.values())
    urls = {entry.url for entry in taken}
    gone, displaced = [], []
    for entry in removals.displaced:
        if twins(entry) or removals.bars(entry.patient):
            gone.append(entry)
        elif entry.url in urls:  # It must not keep a removed slide's name in the store.
            displaced.append(replace(entry, slide_id="", url="", former_urls=()))
        else:
            displaced.append(entry)
    draft.erase(taken)
    draft.removals = replace(removals.adding([*taken, *gone]), displaced=tuple(displaced))
    return taken
