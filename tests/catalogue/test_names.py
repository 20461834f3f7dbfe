import pytest
from hypothesis import given
from hypothesis import strategies as st

from wsidask.catalogue.entry import Entry
from wsidask.catalogue.names import Names, assign_ids
from wsidask.errors import InputError

URLS = st.lists(st.sampled_from(["a", "b", "x.svs"]), min_size=1, max_size=3).map(
    lambda parts: "/" + "/".join(parts)
)


def entries(ids):
    return [Entry(slide_id=name, url=url, state="empty") for url, name in ids.items()]


def test_an_id_is_the_shortest_ending_that_tells_slides_apart():
    urls = ["/d/a/x.svs", "/d/b/x.svs", "/d/x.tiff", "s3://d/x.1.svs"]
    assert list(assign_ids(urls, []).values()) == ["a/x.svs", "b/x.svs", "x.tiff", "x.1.svs"]


@given(st.sets(URLS), st.sets(URLS))
def test_ids_are_unique_and_stay(first, second):
    before = assign_ids(sorted(first), [])
    after = assign_ids(sorted(first | second), entries(before))
    assert before.items() <= after.items()
    assert len(set(after.values())) == len(first | second)


@given(st.sets(URLS), st.sets(URLS))
def test_an_interrupted_run_gives_the_same_ids(urls, committed):
    whole = assign_ids(sorted(urls), [])
    assert assign_ids(sorted(urls), entries({url: whole[url] for url in urls & committed})) == whole


def test_a_typed_name_must_mean_one_slide():
    known = entries(assign_ids(["/a/x.svs", "/b/x.svs", "/b/Case 7.SVS"], []))
    names = Names({entry.slide_id: entry for entry in known})
    assert names.find("case 7")[0].slide_id == "Case 7.SVS"
    with pytest.raises(InputError, match=r"any of a/x\.svs, b/x\.svs"):
        names.find("x.svs")
