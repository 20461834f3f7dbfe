"""Cases: the slides of one patient, together with their identical copies."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence

from wsidask.catalogue.content import compare
from wsidask.catalogue.entry import Entry


def is_copy(one: Entry, other: Entry) -> bool:
    """Whether two slides are the same scene of identical files."""
    return one.scene == other.scene and one.size == other.size and bool(compare(one, other))


def copy_groups(entries: Collection[Entry]) -> list[list[Entry]]:
    """Each set of two or more identical slides. Files that hold no tissue are nobody's copies."""
    return _identical(entries, lambda entry: entry.coded)


def copy_tokens(entries: Collection[Entry]) -> dict[str, str]:
    """By id, a text that identical files share, read or not. Those with no copy are left out."""
    groups = _identical(entries, lambda _: True)
    return {entry.slide_id: group[0].slide_id for group in groups for entry in group}


def _identical(entries: Collection[Entry], wanted: Callable[[Entry], bool]) -> list[list[Entry]]:
    counts = Counter(entry.digest for entry in entries if entry.digest)
    groups: dict[str, list[list[Entry]]] = defaultdict(list)
    for entry in entries:
        if counts[entry.digest] > 1 and wanted(entry):
            nominated = groups[entry.digest]
            if group := next((group for group in nominated if is_copy(group[0], entry)), None):
                group.append(entry)
            else:
                nominated.append([entry])
    return [group for nominated in groups.values() for group in nominated if len(group) > 1]


def case_numbers(patients: Sequence[str], copies: Sequence[Sequence[int]]) -> list[int]:
    """For each slide, the place of one slide of its case: the same for the whole case.

    `patients` has each slide's `patient_key`, and `copies` the places of each set of identical slides.
    """
    first: dict[str, int] = {}
    cases = [first.setdefault(patient, place) if patient else place for place, patient in enumerate(patients)]
    if not copies:
        return cases

    def root(place: int) -> int:
        while cases[place] != place:
            cases[place] = cases[cases[place]]
            place = cases[place]
        return place

    for original, *others in copies:
        for copy in others:
            cases[root(copy)] = root(original)
    return [root(place) for place in range(len(cases))]
