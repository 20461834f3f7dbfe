from collections import Counter

import pytest

from tests.queries.conftest import varied_slide
from tests.support import run_cli
from wsidask import Region
from wsidask.errors import InputError

QUERY = Region("s002", 256, 256, 512, 512)


def places(hits):
    return [(hit.slide_id, hit.x, hit.y) for hit in hits]


def test_caps_on_columns_and_patients_apply_together_before_the_cut(coded):
    expected, counts = [], Counter()
    for hit in coded.search(QUERY, k=400):
        if (hit.site is None or counts[hit.site] < 3) and counts[hit.patient] < 2:
            counts.update([hit.site, hit.patient])
            expected.append(hit)
    hits = coded.search(QUERY, k=12, per={"Site": 3}, per_patient=2)
    assert places(hits) == places(expected[:12])
    assert "Slides whose Site is unknown (4)" in " ".join(hits.notes)
    assert coded.search(QUERY, per={"patient": 2}) == coded.search(QUERY, per_patient=2)


def test_other_leaves_out_the_querys_value(coded):
    every = coded.search(QUERY, k=400)
    assert places(coded.search(QUERY, other="site")) == places(h for h in every if h.site != "site 1")[:20]
    both = coded.search(QUERY, other=["site", "diagnosis"])
    assert places(both) == places(h for h in every if h.site != "site 1" and h.diagnosis != "kind 1")[:20]
    assert "site is unknown, so" in coded.search(Region("s119", 0, 0, 512, 512), other="site").notes[0]


def test_a_named_patient_is_left_out_and_gives_the_value_for_other(coded):
    codes = coded.codes("s002")[:2, :2]
    assert coded.search(codes)[0].patient == "p1"
    assert "p1" not in {hit.patient for hit in coded.search(codes, patient="P1", k=400)}
    assert "site 1" not in {hit.site for hit in coded.search(codes, patient="p1", other="site", k=400)}
    assert "No slide has the patient 'p999'" in coded.search(codes, patient="p999").notes[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"other": "site"}, "needs a query from an indexed slide"),
        ({"per": {"ward": 1}}, "ward"),
        ({"per": {"site": 0}}, "at least 1"),
        ({"per": "site=2"}, "must map columns"),
        ({"patient": " "}, "cannot be empty"),
    ],
)
def test_bad_groups_are_refused(coded, options, message):
    with pytest.raises(InputError, match=message):
        coded.search(varied_slide(500, 2), **options)


def test_the_command_takes_groups(coded):
    query = "search", coded.url, "--slide", "s002", "--box", "256,256,512,512", "--format", "csv"
    done = run_cli(*query, "--per", "site=1", "--other", "diagnosis", "--min-strength", "0", "--no-turn")
    expected = coded.search(QUERY, per={"site": 1}, other="diagnosis")
    assert [line.split(",")[1] for line in done.stdout.splitlines()[1:]] == [hit.slide_id for hit in expected]
    assert "like site=2" in run_cli(*query, "--per", "site").stderr
