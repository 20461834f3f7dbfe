import shutil
from contextlib import closing

import pytest

import wsidask
from tests.support import random_slides
from tests.views.client import QUERY, asker
from tests.views.samples import Page
from wsidask.demo import draw_tissue, write_slide
from wsidask.errors import InputError
from wsidask.views.viewer import serving
from wsidask.views.viewer.places import Place
from wsidask.views.viewer.saved import Anchored, Item, Saved


def review_of(ask, *slides):
    """A review with the best hit on each of these slides."""
    review = ask("/api/review/create", {"name": "Board"}).json["id"]
    for slide in slides:
        answer = ask("/api/search", QUERY | {"where": [f"slide_id={slide}"]}).json
        [card, *_], query = answer["cards"], answer["query_card"]["place"]
        kept = {"hit": card["place"], "query": query, "figures": card["figures"], "note": f"about {slide}"}
        assert ask("/api/review/keep", {"review": review, **kept}).status == 200
    return review


def test_a_review_is_edited_and_survives_a_restart(serve, archive):
    version = archive.version
    with serve() as viewer:
        ask = asker(viewer)
        review = review_of(ask, "b.tiff", "c.tiff", "d.tiff", "b.tiff")
        first, second, _ = (item["id"] for item in ask("/api/review", review=review).json["items"])
        ask("/api/review/note", {"review": review, "item": first, "note": "changed"})
        ask("/api/review/drop", {"review": review, "item": second})
        ask("/api/review/rename", {"review": review, "name": "Friday/1"})
        assert ask("/api/review/note", {"review": review, "item": second, "note": ""}).status == 404
        assert ask("/api/review/create", {"name": " "}).status == 400
    with serve() as viewer:
        ask = asker(viewer)
        assert [(each["name"], each["items"]) for each in ask("/api/saved").json["reviews"]] == [
            ("Friday/1", 2)
        ]
        items = ask("/api/review", review=review).json["items"]
        assert [(item["name"], item["note"]) for item in items] == [
            ("b.tiff", "changed"),
            ("d.tiff", "about d.tiff"),
        ]
        report = ask("/api/review/report", review=review)
        assert report.headers["Content-Disposition"].endswith("Friday%2F1.html")
        text = Page(report.content.decode()).text
        assert "2 hits for a region of a.tiff" in text
        assert "c.tiff" not in text
        ask("/api/review/delete", {"review": review})
        assert ask("/api/review", review=review).status == 404
    assert archive.refresh().version == version


@pytest.mark.parametrize("is_running", [True, False])
def test_a_removed_patient_leaves_reviews_concepts_and_their_file(serve, archive, tmp_path, is_running):
    def remove():
        wsidask.open(archive.url).remove(patient=["patient-0", "patient-2"])

    def assert_gone(ask):
        answer = ask("/api/review", review=review).json
        assert [(item["name"], item["query"]) for item in answer["items"]] == [("b.tiff", None)]
        assert "lost 1 region" in answer["losses"]
        assert ask("/api/concept", concept=concept).json["like"] == 1
        stored = b"".join(file.read_bytes() for file in tmp_path.glob("state/reviews*"))
        for content in stored, ask("/api/review/report", review=review).content:
            assert b"about b.tiff" in content
            assert not any(text in content for text in (b"a.tiff", b"c.tiff", b"patient-0", b"patient-2"))

    with serve() as viewer:
        ask = asker(viewer)
        review = review_of(ask, "b.tiff", "c.tiff")
        marks = [{"slide": slide, "box": [0, 0, 256, 256]} for slide in ("c.tiff", "e.tiff")]
        concept = ask("/api/concept/teach", {"name": "glands", "like": marks}).json["id"]
        if is_running:
            remove()
            return assert_gone(ask)
    remove()
    with serve() as viewer:
        return assert_gone(asker(viewer))


def test_a_note_follows_a_moved_slide_but_never_other_pixels(ask, archive, tmp_path):
    (tmp_path / "slides").mkdir()
    for number, name in enumerate(("moved.tiff", "rescanned.tiff")):
        write_slide(tmp_path / "slides" / name, draw_tissue("glands", 600, 600, 50 + number), mpp=1.0)
    wsidask.index(tmp_path / "slides", archive.url, workers=1)
    review = review_of(ask, "moved.tiff", "rescanned.tiff")
    shutil.move(tmp_path / "slides" / "moved.tiff", tmp_path / "slides" / "renamed.tiff")
    write_slide(tmp_path / "slides" / "rescanned.tiff", draw_tissue("stroma", 600, 600, 52), mpp=1.0)
    now = wsidask.index(tmp_path / "slides", archive.url, workers=1).entry(
        tmp_path / "slides" / "renamed.tiff"
    )
    moved, rescanned = ask("/api/review", review=review).json["items"]
    assert (moved["name"], moved["note"], moved.get("fault")) == (now.slide_id, "about moved.tiff", None)
    assert ("replaced" in rescanned["fault"], rescanned["note"]) == (True, "about rescanned.tiff")
    page = Page(ask("/api/review/report", review=review).content.decode())
    assert [len(page.pictures(alt)) for alt in ("Hit 1", "Hit 2")] == [1, 0]


def test_a_slide_that_is_missing_for_a_while_keeps_its_notes(archive, tmp_path):
    entries, place = dict(archive.entries), Place("b.tiff", (0, 0, 9, 9))
    with closing(Saved(tmp_path / "reviews.sqlite", archive.url, entries)) as saved:
        saved.follow(entries, "")
        saved.add(saved.create("review", "Board", ""), [Item(Anchored.on(place, entries.pop("b.tiff")), "")])
        saved.follow(entries, "")
        assert len(saved.items()) == 1
        saved.follow(entries, "a removal")
        assert not saved.items()


def test_marks_that_teach_nothing_make_no_concept(ask):
    glass = {"slide": "half.tiff", "box": [800, 0, 200, 200]}
    for marks in {}, {"like": [glass]}:
        assert ask("/api/concept/teach", {"name": "none", **marks}).status == 400
    assert ask("/api/saved").json["concepts"] == []


def test_the_state_is_kept_out_of_the_store_and_from_another_archive(serve, archive, tmp_path):
    with pytest.raises(InputError, match="outside the store"):
        serve(state=tmp_path / "archive.zarr" / "state").__enter__()
    with serve() as viewer:
        review = review_of(asker(viewer), "b.tiff")
    other = wsidask.index_codes(random_slides(range(2)), tmp_path / "other.zarr")
    with pytest.raises(InputError, match="holds the reviews of"):
        serving(other, port=0, state=tmp_path / "state").__enter__()
    moved = wsidask.open(shutil.move(archive.url, tmp_path / "moved.zarr"))
    with serving(moved, port=0, state=tmp_path / "state") as viewer:
        assert len(asker(viewer)("/api/review", review=review).json["items"]) == 1


def test_a_store_on_s3_is_followed(folder, s3, tmp_path):
    options = {"storage_options": s3.options, "workers": 1}
    for name in "a.tiff", "b.tiff", "c.tiff":
        s3.fs.put_file(str(folder / "slides" / name), f"{s3.url}/slides/{name}")
    writer = wsidask.index(f"{s3.url}/slides", f"{s3.url}/store", metadata=folder / "cases.csv", **options)
    archive = wsidask.open(writer.url, storage_options=s3.options)
    with serving(archive, port=0, state=tmp_path / "state") as viewer:
        ask = asker(viewer)
        review, before = review_of(ask, "b.tiff", "c.tiff"), ask("/api/search", QUERY).json
        assert ask("/api/picture", slide="c.tiff").status == 200

        s3.fs.put_file(str(folder / "slides" / "e.tiff"), f"{s3.url}/slides/e.tiff")
        wsidask.index(f"{s3.url}/slides", writer.url, **options)
        assert ask("/api/version").json["version"] > before["version"]
        assert "e.tiff" in ask("/api/search", QUERY).json["mpp"]

        writer.remove(patient="patient-2")
        writer.compact(now=True)
        assert ask("/api/picture", slide="c.tiff").status == 404
        assert ask("/api/result", search=before["search"]).status == 404
        assert set(ask("/api/search", QUERY).json["mpp"]) == {"a.tiff", "b.tiff", "e.tiff"}
        assert [item["name"] for item in ask("/api/review", review=review).json["items"]] == ["b.tiff"]
