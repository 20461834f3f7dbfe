"""Id, patient, metadata and removal belong to the tissue, and follow it wherever its file goes."""

import os
import shutil
import time
from pathlib import Path

import pandas as pd
import pytest
import tifffile

import wsidask
from tests.catalogue.lookalikes import SIZE, holders, lookalike, tissue_of, write_lookalike
from tests.proxy import Proxy
from tests.slides.writers import write_tiff
from tests.support import random_matrix, random_slides
from wsidask.archive.current import TRUST_SECONDS
from wsidask.errors import InputError, NotFoundError, SlideError
from wsidask.ingest.fingerprints import MOST_LOCAL_BYTES
from wsidask.slides import digest, stat

QUICK = {"tile_mpp": 1.0, "hasher": "itq", "workers": 1, "progress": False}


@pytest.fixture
def slides(tmp_path):
    """A and B, which hold tissues 0 and 1."""
    for number, name in enumerate("AB"):
        scan(tmp_path / f"slides/{name}.tiff", number)
    return tmp_path / "slides"


@pytest.fixture
def index(slides, tmp_path):
    def index(rows=None, source=slides, **options):
        return wsidask.index(source, tmp_path / "store", metadata=table(rows), **QUICK, **options)

    return index


def scan(path, number):
    path.parent.mkdir(parents=True, exist_ok=True)
    write_tiff(path, tissue_of(number), compression="zlib")


def table(rows):
    return rows and pd.DataFrame(rows.items(), columns=["slide", "patient"])


def move(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    return source.replace(target)


def swap(one, other):
    aside = one.replace(one.with_name("aside"))
    other.replace(one)
    aside.replace(other)


def found(archive, number):
    """The id and the patient of each slide that holds a tissue."""
    return sorted((e.slide_id, e.patient) for e in holders(archive, number, Path(archive.url).parent))


@pytest.mark.parametrize("rows", [None, {"old/A.tiff": "P", "A.tiff": "R"}])
def test_a_patient_follows_a_file_whose_path_another_scan_took(index, slides, rows):
    index({"A.tiff": "P"})
    move(slides / "A.tiff", slides / "old/A.tiff")
    scan(slides / "A.tiff", 2)
    with pytest.raises(InputError, match=r"A\.tiff.*A\.tiff"):
        index({"A.tiff": "P"})
    with pytest.raises(InputError, match=r"disagree.*patient P, which moved.*slides/A\.tiff"):
        index({str(slides / "A.tiff"): "P"})
    archive = index(rows)
    assert (archive.last_run.relinked, archive.last_run.indexed) == (["A.tiff"], ["slides/A.tiff"])
    assert archive.remove(patient="P") == ["A.tiff"]
    archive.compact(now=True, workers=1)
    archive = index(rows)
    assert (found(archive, 0), found(archive, 2)) == ([], [("slides/A.tiff", rows and "R")])


def test_patients_follow_swapped_files_and_a_table_that_does_not_is_stopped(index, slides):
    before = index(stale := {"A.tiff": "P", "B.tiff": "Q"})
    hit = before.search(before.codes("A.tiff"))[0]
    pixels = hit.pixels()
    swap(slides / "A.tiff", slides / "B.tiff")
    with pytest.raises(SlideError, match="has changed"):
        hit.pixels()
    for _ in "before and after a run that follows them", "":
        with pytest.raises(InputError, match=r"disagree.*patient [PQ].*patient [PQ]"):
            index(stale)
        archive = index({"A.tiff": "Q", "B.tiff": "P"})
    with pytest.raises(InputError, match="disagree"):
        archive.metadata(table(stale))
    assert (found(archive, 0), found(archive, 1)) == ([("A.tiff", "P")], [("B.tiff", "Q")])
    before.refresh()
    assert (hit.pixels() == pixels).all()

    with pytest.raises(InputError, match="may mean"):
        archive.metadata(pd.DataFrame({"slide": ["A.tiff"], "grade": [1]}))
    assert archive.metadata(pd.DataFrame({"slide_id": ["A.tiff"], "grade": [1]})) == ["A.tiff"]
    assert archive.metadata(pd.DataFrame({"url": [str(slides / "A.tiff")], "grade": [2]})) == ["B.tiff"]


def test_a_file_renamed_onto_another_keeps_its_patient(index, slides):
    index({"A.tiff": "P", "B.tiff": "Q"})
    move(slides / "B.tiff", slides / "A.tiff")
    with pytest.raises(InputError, match="disagree"):
        index({"A.tiff": "P"})
    archive = index()
    assert (found(archive, 0), found(archive, 1)) == ([], [("B.tiff", "Q")])
    assert archive.last_run.overwritten == ["A.tiff"]


@pytest.mark.parametrize("removed", [False, True])
def test_overwritten_tissue_leaves_nothing_to_the_new_and_is_known_if_it_turns_up(index, slides, removed):
    index({"A.tiff": "P"})
    away = move(slides / "A.tiff", slides.parent / "away.tiff")
    scan(slides / "A.tiff", 2)
    archive = index()
    assert (found(archive, 0), found(archive, 2)) == ([], [("A.tiff", None)])
    if removed:
        assert archive.remove(patient="P") == []
    move(away, slides / "back.tiff")
    assert found(index(), 0) == ([] if removed else [("back.tiff", "P")])


@pytest.mark.parametrize("removed", [False, True])
def test_editing_a_header_changes_no_tissue(index, slides, removed):
    archive = index({"A.tiff": "P"})
    if removed:
        archive.remove("A.tiff")
    with tifffile.TiffFile(slides / "A.tiff", mode="r+b") as tiff:
        tiff.pages[0].tags["Software"].overwrite("other")
    archive = index()
    assert (found(archive, 0), archive.last_run.overwritten) == ([] if removed else [("A.tiff", "P")], [])
    assert index().version == archive.version


@pytest.mark.parametrize(("completed", "name"), [(False, "C.tiff"), (True, "C.tiff"), (True, "A.tiff")])
def test_a_removed_truncated_file_stays_out(index, slides, completed, name):
    whole = (slides / "A.tiff").read_bytes()
    (slides / "A.tiff").write_bytes(whole[: len(whole) * 3 // 4])
    archive = index()
    assert "truncated" in archive.last_run.failed["A.tiff"]
    archive.remove("A.tiff")
    if completed:
        (slides / "A.tiff").write_bytes(whole)
    move(slides / "A.tiff", slides / name)
    archive = index()
    assert (list(archive.entries), archive.last_run.withheld) == (["B.tiff"], 1)


def test_a_new_patients_scan_may_take_a_removed_slides_path(index, slides):
    index({"A.tiff": "P", "B.tiff": "Q"}).remove("B.tiff", patient="P")
    scan(slides / "A.tiff", 2), scan(slides / "B.tiff", 3)
    archive = index({"A.tiff": "P"})
    assert (found(archive, 2), found(archive, 3)) == ([], [("B.tiff", None)])
    assert found(index({"A.tiff": "R"}), 2) == [("A.tiff", "R")]


def test_the_row_of_a_removed_file_does_not_come_to_the_slide_whose_path_it_took(index, slides):
    index({"A.tiff": "P", "B.tiff": "Q"}).remove("A.tiff")
    move(slides / "A.tiff", slides / "B.tiff")
    scan(slides / "C.tiff", 2)
    archive = index(rows := {"B.tiff": "P", "C.tiff": "R"})
    assert archive.metadata(table(rows)) == []
    assert (found(archive, 0), found(archive, 1)) == ([], [("B.tiff", "Q")])


def test_copies_are_one_case(index, slides):
    shutil.copy(slides / "A.tiff", slides / "copy.tiff")
    archive = index({"A.tiff": "P", "B.tiff": "Q"})
    for name in "A.tiff", "copy.tiff":
        assert [hit.slide_id for hit in archive.search(slide=name, box=(0, 0, 256, 256))] == ["B.tiff"]
    assert len(archive.search(slide="B.tiff", box=(0, 0, 256, 256), per_patient=1)) == 1
    assert [row.slide_id for row in archive.slides({"patient": wsidask.Not("P")})] == ["B.tiff"]
    shutil.copy(slides / "B.tiff", slides / "spare.tiff")
    archive = index({"spare.tiff": "Q"})
    assert archive.remove("A.tiff", "spare.tiff") == ["A.tiff", "B.tiff", "copy.tiff", "spare.tiff"]


def test_a_slide_that_a_run_meets_half_uploaded_again_regains_its_patient(index, slides):
    index({"A.tiff": "P"})
    whole = (slides / "A.tiff").read_bytes()
    (slides / "A.tiff").write_bytes(whole[:20_000])
    assert list(index().last_run.failed) == ["A.tiff"]
    (slides / "A.tiff").write_bytes(whole)
    assert found(index(), 0) == [("A.tiff", "P")]


def test_a_moved_slide_is_not_relinked_to_the_file_of_its_removed_copy(index, slides):
    shutil.copyfile(slides / "A.tiff", slides / "copy.tiff")
    index({"A.tiff": "P", "copy.tiff": "R"}).remove(patient="P")
    move(slides / "copy.tiff", slides / "moved.tiff")
    assert Path(index().entries["copy.tiff"].url).name == "moved.tiff"


def test_lookalikes_on_disk_are_never_taken_for_one(index, slides):
    first = write_lookalike(slides / "x.tiff", 2)
    second = write_lookalike(slides.parent / "y.tiff", 3)
    assert digest(stat(first)) == digest(stat(second))
    archive = index({"x.tiff": "P"})
    assert archive.query(wsidask.Region(second)).own is None
    first.replace(slides.parent / "x.tiff")
    shutil.copy2(second, slides / "y.tiff")
    archive = index()
    assert (archive.last_run.relinked, found(archive, 3)) == ([], [("y.tiff", None)])
    assert archive.remove(patient="P") == ["x.tiff"]
    write_lookalike(slides / "z.tiff", 4)
    assert index().last_run.indexed == ["z.tiff"]


@pytest.mark.parametrize("nanoseconds", [10**18, 10**18 + 1])
def test_lookalikes_of_one_time_that_are_too_large_to_hash_keep_their_patients(index, slides, nanoseconds):
    for number, name in enumerate("xy", 2):
        os.truncate(path := write_lookalike(slides / f"{name}.tiff", number), MOST_LOCAL_BYTES + 1)
        os.utime(path, ns=(nanoseconds, nanoseconds))
    index({"x.tiff": "P", "y.tiff": "Q"})
    swap(slides / "x.tiff", slides / "y.tiff")
    archive = index()
    assert [Path(archive.entries[name].url).name for name in ("x.tiff", "y.tiff")] == ["y.tiff", "x.tiff"]
    assert (found(archive, 2), found(archive, 3)) == ([("x.tiff", "P")], [("y.tiff", "Q")])


def test_in_a_bucket_files_are_confirmed_without_being_read_whole(s3, s3_endpoint, tmp_path):
    def upload(name, number, in_parts=False):
        """An upload in parts gives the same bytes another ETag."""
        content = lookalike(number).ljust(11 * SIZE, b"\0")
        s3.fs.pipe_file(f"{s3.url}/{name}", content, chunksize=(5 if in_parts else 50) * SIZE)

    def index(rows=None):
        proxy.reset()
        store = tmp_path / "store"
        return wsidask.index(s3.url, store, metadata=table(rows), storage_options=proxy.options, **QUICK)

    with Proxy(s3_endpoint) as proxy:
        upload("a.tiff", 0), upload("b.tiff", 1)
        index({"a.tiff": "P", "b.tiff": "Q"}).remove(patient="Q")
        assert proxy.bytes < 3 * SIZE
        s3.fs.rm([f"{s3.url}/a.tiff", f"{s3.url}/b.tiff"])
        upload("c.tiff", 0, in_parts=True), upload("d.tiff", 1, in_parts=True), upload("e.tiff", 2)
        archive = index()
        assert proxy.bytes < 3 * SIZE
        run = archive.last_run
        assert (run.relinked, run.withheld, run.indexed) == (["a.tiff"], 1, ["e.tiff"])
        assert archive.entry("a.tiff").url.endswith("c.tiff")
        assert index().version == archive.version
        assert [path for _, path, *_ in proxy.log if path.endswith(".tiff")] == []


def test_scenes_share_their_files_row_and_name_and_may_have_their_own(index, slides):
    with tifffile.TiffWriter(slides / "two.tif") as tiff:
        for number in 2, 3:
            tiff.write(tissue_of(number), resolution=(1e4, 1e4), resolutionunit=3, metadata=None)
    archive = index({str(slides / "two.tif"): "P"})
    assert (found(archive, 2), found(archive, 3)) == ([("two.tif#1", "P")], [("two.tif#2", "P")])
    assert (archive.search(archive.codes("two.tif#2"))[0].pixels() == tissue_of(3)).all()
    assert archive.metadata(pd.DataFrame({"slide": ["two"], "stain": "HE"})) == ["two.tif#1", "two.tif#2"]
    assert archive.metadata(pd.DataFrame({"slide": ["two.tif#2"], "stain": "PAS"})) == ["two.tif#2"]

    assert archive.remove("two.tif#1") == ["two.tif#1"]
    move(slides / "two.tif", slides / "renamed.tif")
    archive = index()
    assert (found(archive, 2), found(archive, 3)) == ([], [("two.tif#2", "P")])
    assert index().version == archive.version
    assert index(restore=True).last_run.indexed == ["two.tif#1"]
    assert archive.remove("renamed") == ["two.tif#1", "two.tif#2"]
    assert index().last_run.withheld == 1


def test_an_open_archive_stops_serving_a_patient_whom_another_removes(index, client):
    writer = index({"A.tiff": "P"})
    readers = [wsidask.open(writer.url), wsidask.open(writer.url, client=client)]
    hits = [reader.search(reader.codes("A.tiff"))[0] for reader in readers]
    assert [hit.slide_id for hit in hits] == ["A.tiff", "A.tiff"]
    writer.remove(patient="P")
    time.sleep(TRUST_SECONDS)
    for reader, hit in zip(readers, hits, strict=True):
        with pytest.raises(NotFoundError):
            hit.pixels()
        with pytest.raises(NotFoundError):
            reader.codes("A.tiff")
        assert (found(reader, 0), list(reader.entries)) == ([], ["B.tiff"])
        assert reader.was_removed(stat(hit.url))


def test_an_open_archive_stays_on_its_version_through_other_changes(tmp_path):
    reader = wsidask.index_codes(random_slides([0]), tmp_path)
    wsidask.index_codes([("slide-000", random_matrix(1))], tmp_path)
    time.sleep(TRUST_SECONDS)
    assert reader.codes("slide-000") == random_matrix(0)


def test_filters_take_the_names_that_are_shown(tmp_path):
    glass = wsidask.CodeMatrix([[0]], [[False]])
    manifest = pd.DataFrame({"slide": ["slide-000", "glass"], "state": "released", "distance": [1, 2]})
    archive = wsidask.index_codes([*random_slides([0]), ("glass", glass)], tmp_path, metadata=manifest)
    for where in {"state": "empty"}, {"tiles": 0}, {"distance": 2}, {"metadata_distance": 2}:
        assert [row.slide_id for row in archive.slides(where)] == ["glass"]
    assert len(archive.slides({"metadata_state": "released"})) == 2


def test_a_failure_of_a_file_that_is_no_longer_taken_for_a_slide_is_forgotten(index, slides):
    picture = slides / "A_label.png"
    picture.write_bytes(b"\x89PNG")
    archive = index(source=picture)
    assert Path(archive.entry("A_label.png").url) == picture
    assert (list(index().entries), index().last_run.failed) == (["A.tiff", "B.tiff"], {})
