"""The summaries of pages say what the entries do."""

import tempfile

from hypothesis import given, settings
from hypothesis import strategies as st

from wsidask.catalogue.entry import Coding, Entry, columns_of
from wsidask.store import pages
from wsidask.store.objects import Objects
from wsidask.store.writer import Change, Writer

entries = st.builds(
    Entry,
    slide_id=st.sampled_from("abcdefgé"),
    url=st.just(""),
    state=st.just("indexed"),
    tiles=st.integers(0, 9),
    key=st.integers(0, 2**63 - 1),
    other_codings=st.lists(st.builds(Coding, st.integers(0, 9), st.integers(0, 9)), max_size=2).map(tuple),
    patient=st.sampled_from([None, "p", "P", "q"]),
    metadata=st.dictionaries(st.sampled_from("xyz"), st.integers(0, 1)),
    size=st.just(5),
    digest=st.sampled_from(["", "1", "2"]),
)


def plain_cases(slides):
    """The sets of slides that are joined by a patient or by identical content."""
    cases = []
    for number, slide in enumerate(slides):
        joined = [
            case
            for case in cases
            for other in map(slides.__getitem__, case)
            if (slide.patient and slide.patient_key == other.patient_key)
            or (slide.digest and slide.digest == other.digest and slide.coded and other.coded)
        ]
        cases = [case for case in cases if case not in joined] + [frozenset({number}.union(*joined))]
    return set(cases)


@settings(max_examples=40)
@given(st.lists(st.lists(entries, min_size=1, max_size=5), min_size=1, max_size=3))
def test_a_roster_agrees_with_the_latest_entries(commits):
    with tempfile.TemporaryDirectory() as folder:
        writer = Writer(Objects(folder))
        for put in commits:
            writer.commit(lambda put=put: Change(put=put))
        writer.pages = pages.Pages(writer.objects)
        roster = writer.snapshot().roster
    slides = [entry for _, entry in sorted({e.slide_id: e for put in commits for e in put}.items())]
    assert list(roster.entries) == slides
    assert roster.columns == columns_of(slides)
    for scale in range(3):
        assert roster.tiles(scale).tolist() == [entry.coding(scale).tiles for entry in slides]
        assert roster.keys(scale).tolist() == [entry.coding(scale).key for entry in slides]
    cases = {frozenset((roster.cases == case).nonzero()[0].tolist()) for case in roster.cases}
    assert cases == plain_cases(slides)
    assert {n for case in cases if not any(slides[n].patient for n in case) for n in case} == set(
        roster.anonymous.nonzero()[0].tolist()
    )
