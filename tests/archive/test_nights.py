"""Runs on successive nights, while files, tables and removals change between them."""

import shutil
from pathlib import Path
from random import Random

import numpy as np
import pandas as pd
import pytest

import wsidask
from tests.support import random_slides, run_cli, write_slides
from wsidask import Region
from wsidask.archive.building import indexing
from wsidask.cluster.resident import ResidentShards
from wsidask.errors import InputError, NotFoundError, StoreError


@pytest.fixture
def scan(tmp_path):
    """Put a slide at a path under `slides`. Equal seeds give equal files."""

    def scan(name, seed, **options):
        (path := tmp_path / "slides" / name).parent.mkdir(parents=True, exist_ok=True)
        return write_slides(tmp_path / "drawn", [seed], **options)[0].rename(path)

    return scan


@pytest.fixture
def index(tmp_path, client):
    def index(source="", rows=None, **options):
        table = rows and pd.DataFrame(rows.items(), columns=["slide", "patient"])
        slides, store = tmp_path / "slides" / source, tmp_path / "store"
        return wsidask.index(slides, store, metadata=table, client=client, **options)

    return index


def patients(archive):
    """By the path under `slides`."""
    return {e.url.rpartition("/slides/")[2] or e.slide_id: e.patient for e in archive.entries.values()}


def test_a_later_batchs_row_never_lands_on_an_older_slide_of_that_name(scan, index):
    scan("2023/1.tiff", 0)
    index("2023", {"1.tiff": "A"})
    scan("2024/1.tiff", 1)
    with pytest.raises(InputError, match="fits 2 slides"):
        index("2024", {"1.tiff": "C"})
    assert patients(index("2024", {"2024/1.tiff": "C"})) == {"2023/1.tiff": "A", "2024/1.tiff": "C"}
    by_ids = index("", {"1.tiff": "B", "2024/1.tiff": "D"})
    assert patients(by_ids) == {"2023/1.tiff": "B", "2024/1.tiff": "D"}


def test_a_name_that_one_slide_gave_up_means_the_file_that_has_it_now(scan, index):
    first = scan("a.tiff", 0)
    index()
    first.rename(first.with_name("b.tiff"))
    index()
    scan("a.tiff", 1)
    assert patients(index(rows={"a.tiff": "new", "b.tiff": "old"})) == {"a.tiff": "new", "b.tiff": "old"}


def test_a_removed_slides_row_is_neither_inherited_nor_reported(scan, index):
    scan("2023/1.tiff", 0), scan("2.tiff", 1)
    rows = {"1.tiff": "A", "2.tiff": "B"}
    index(rows=rows).remove("1.tiff")
    assert (
        index(rows=rows).last_run.unmatched_rows
        == index(rows={"2.tiff": "B"}).last_run.unmatched_slides
        == []
    )
    scan("2024/1.tiff", 2)
    with pytest.raises(InputError, match="fits 2 slides"):
        index(rows=rows)


def test_a_patient_changes_only_by_its_own_column_or_a_better_one(tmp_path):
    def amend(patient_column=None, **columns):
        archive.metadata(pd.DataFrame({"slide": ["slide-000"], **columns}), patient_column=patient_column)
        return archive.entry("slide-000").patient

    archive = wsidask.index_codes(random_slides([0]), tmp_path)
    assert amend(case_id="S24-1") == "S24-1"
    assert amend(patient_id="A") == "A"
    assert amend(case_id="S24-2") == "A"
    assert amend(subject="") == "A"
    assert amend(patient_id="") is None
    assert amend(patient_id="B") == "B"
    assert amend("case_id", case_id="S24-3") == "S24-3"


def test_a_slide_leaves_once_a_late_row_gives_it_to_a_removed_patient(scan, index):
    scan("1.tiff", 0), scan("2.tiff", 1), scan("3.tiff", 2)
    archive = index(rows={"1.tiff": "A"})
    archive.remove(patient="A")
    archive.metadata(pd.DataFrame({"slide": ["2.tiff"], "patient": ["a"]}))
    assert list(patients(archive)) == ["3.tiff"]
    scan("4.tiff", 3)
    assert list(patients(index())) == ["3.tiff", "4.tiff"]
    scan("3.tiff", 4)
    archive = index(rows={"3.tiff": "A"})
    assert (list(patients(archive)), archive.last_run.indexed, archive.last_run.withheld) == (
        ["4.tiff"],
        [],
        3,
    )
    assert patients(index("4.tiff", {"4.tiff": "A"}, restore=True)) == {"4.tiff": "A"}


def test_a_removed_patients_new_slide_stays_out_after_its_row_is_deleted(scan, index):
    scan("1.tiff", 0), scan("2.tiff", 1)
    index(rows={"1.tiff": "A"}).remove(patient="A")
    later = scan("3.tiff", 2)
    index(rows={"3.tiff": "A"})
    later.rename(later.with_name("4.tiff"))
    assert list(patients(index())) == ["2.tiff"]


def test_bare_codes_of_a_removed_patient_stay_out_until_restored(tmp_path):
    def store(names, **options):
        table = pd.DataFrame({"slide": names[:1], "patient": "A"})
        pairs = [(name, random_slides([0])[0][1]) for name in names]
        return wsidask.index_codes(pairs, tmp_path, metadata=table, **options)

    store(["1", "TCGA-AA-0001-1"]).remove(patient=["A", "TCGA-AA-0001"])
    assert not store(["2", "TCGA-AA-0001-2"]).entries
    assert len(store(["3", "TCGA-AA-0001-3"], restore=True).entries) == 2


def test_a_patients_removal_takes_nameless_copies_and_names_the_others(scan, index, caplog):
    scan("x.tiff", 0), scan("copy.tiff", 0), scan("y.tiff", 1), scan("twin.tiff", 1)
    archive = index(rows={"x.tiff": "A"})
    assert "copy.tiff, twin.tiff, x.tiff, y.tiff" in caplog.text
    assert archive.remove(patient="A") == ["copy.tiff", "x.tiff"]
    caplog.clear()
    assert archive.remove("twin.tiff") == ["twin.tiff"]
    assert "y.tiff" in caplog.text


def test_a_slide_still_moves_after_its_copy_was_removed(scan, index, tmp_path):
    scan("old/x.tiff", 0), scan("old/copy.tiff", 0)
    index(rows={"x.tiff": "A"}).remove("copy.tiff")
    (tmp_path / "slides/old").rename(tmp_path / "slides/new")
    assert patients(index()) == {"new/x.tiff": "A"}


def test_a_move_by_copying_and_deleting_a_night_later_leaves_one_slide(scan, index, tmp_path):
    scan("old/x.tiff", 0), scan("old/y.tiff", 1)
    index("old", {"x.tiff": "A", "y.tiff": "B"})
    shutil.copytree(tmp_path / "slides/old", tmp_path / "slides/new")
    index("new", {"new/y.tiff": "not B"})
    shutil.rmtree(tmp_path / "slides/old")
    archive = index("new")
    assert patients(archive) == {"new/x.tiff": "A", "old/y.tiff": "B", "new/y.tiff": "not B"}
    assert (archive.last_run.relinked, archive.last_run.indexed) == (["x.tiff"], [])
    assert archive.search(Region("x.tiff", 0, 0, 256, 256), include_own=True)[0].slide_id == "x.tiff"
    assert index("new").version == archive.version


def test_a_removed_file_stays_out_under_another_slides_name(scan, index):
    removed, kept = scan("1.tiff", 0), scan("2.tiff", 1)
    before = index()
    before.remove("1.tiff")
    removed.replace(kept)
    archive = index()
    assert (archive.last_run.withheld, archive.codes("2.tiff")) == (1, before.codes("2.tiff"))


def test_restoring_one_file_restores_no_other(scan, index):
    removed, _, _ = scan("1.tiff", 0), scan("x.tiff", 1), scan("copy.tiff", 1)
    index().remove("1.tiff", "x.tiff", "copy.tiff")
    removed.rename(removed.with_name("old.tiff"))
    scan("1.tiff", 2)
    index("1.tiff", restore=True), index("x.tiff", restore=True)
    assert sorted(patients(index())) == ["1.tiff", "x.tiff"]


def test_removing_twice_takes_no_namesake(scan, index):
    scan("1.tiff", 0)
    index()
    scan("2024/1.tiff", 1)
    archive = index()
    assert archive.remove("1.tiff") == ["1.tiff"]
    with pytest.raises(InputError, match=r"2024/1\.tiff"):
        archive.remove("1.tiff")


def test_a_file_at_hand_is_not_taken_for_the_slide_of_its_name(scan, index, monkeypatch):
    scan("old/1.tiff", 0)
    archive = index()
    monkeypatch.chdir(scan("incoming/1.tiff", 1).parent)
    assert archive.query(Region(Path("1.tiff"))).own is None
    assert archive.query(Region("1.tiff")).own.slide_id == "1.tiff"
    for command in ["search", archive.url, "--slide"], ["map", "--store", archive.url]:
        done = run_cli(*command, "1.tiff", "--box", "0,0,256,256")
        assert (done.returncode, "./1.tiff" in done.stderr) == (1, True)


def test_a_replaced_file_does_not_inherit_a_stated_resolution(scan, index):
    scan("1.tiff", 0, mpp=0.5)
    index()
    scan("1.tiff", 1, mpp=None)
    assert "--mpp" in index().last_run.failed["1.tiff"]


def test_refit_says_so_when_no_slide_is_left(scan, index):
    scan("1.tiff", 0)
    archive = index()
    archive.remove("1.tiff")
    with pytest.raises(InputError, match="no slide"):
        archive.refit()


def test_refresh_follows_a_store_that_was_deleted_and_built_again(tmp_path):
    archive = wsidask.index_codes(random_slides([0]), tmp_path / "store")
    shutil.rmtree(tmp_path / "store")
    with pytest.raises((NotFoundError, StoreError)):
        archive.refresh()
    (pair,) = random_slides([1])
    wsidask.index_codes([pair], tmp_path / "store")
    assert list(archive.refresh().entries) == ["slide-001"]
    assert np.array_equal(archive.codes("slide-001").tissue, pair[1].tissue)


def test_workers_follow_a_store_that_was_moved(tmp_path, client):
    archive = wsidask.index_codes(random_slides(range(3)), tmp_path / "store", client=client)
    hits = archive.search(Region("slide-000", 0, 0, 512, 512))
    moved = wsidask.open((tmp_path / "store").rename(tmp_path / "moved"), client=client)
    assert moved.search(Region("slide-000", 0, 0, 512, 512)) == hits
    held = client.run(lambda dask_worker: [url for url, _ in ResidentShards.of(dask_worker).held])
    assert all(urls[-1] == moved.url for urls in held.values())


def test_a_stale_row_removes_no_other_patients_slide(scan, index, caplog):
    old, _ = scan("2023/1.tiff", 0), scan("2023/2.tiff", 1)
    index("2023", rows := {"1.tiff": "A", "2.tiff": "B"})
    scan("2024/1.tiff", 2)
    index("2024", {"2024/1.tiff": "C"}).remove(patient="A")
    old.unlink()
    archive = index("2023", rows)
    archive.metadata(pd.DataFrame(rows.items(), columns=["slide", "patient"]))
    assert patients(archive) == {"2023/2.tiff": "B", "2024/1.tiff": "C"}
    assert "if they are right, remove 2024/1.tiff" in caplog.text


def test_one_row_serves_identical_copies_and_deleting_the_copy_changes_no_id(scan, index, client, tmp_path):
    scan("main/x.tiff", 0)
    index(rows=(rows := {"x.tiff": "A"}))
    copy = scan("spare/x.tiff", 0)
    assert patients(index(rows=rows)) == {"main/x.tiff": "A", "spare/x.tiff": "A"}
    table = pd.DataFrame({"slide": ["x.tiff"], "mpp": [0.5]})
    assert [row.mpp for row in wsidask.survey(tmp_path / "slides", metadata=table, client=client)] == [
        0.5,
        0.5,
    ]
    copy.unlink()
    archive = index(rows=rows)
    assert (sorted(archive.entries), archive.last_run.vanished) == (
        ["spare/x.tiff", "x.tiff"],
        ["spare/x.tiff"],
    )


@pytest.mark.parametrize("seed", [0, 1])
def test_removed_namesakes_block_no_run(scan, index, seed):
    scan("a/x.tiff", 0), scan("y.tiff", 2)
    index(rows=(rows := {"x.tiff": "A", "y.tiff": "B"}))
    scan("b/x.tiff", seed)
    index().remove("b/x.tiff")
    archive = index(rows=rows)
    assert patients(archive) == {"a/x.tiff": "A", "y.tiff": "B"}
    archive.remove("x.tiff")
    assert patients(index(rows=rows)) == {"y.tiff": "B"}


def test_a_spare_row_goes_to_no_namesake(scan, index):
    scan("2023/1.tiff", 0)
    index()
    scan("2024/1.tiff", 1)
    with pytest.raises(InputError, match="fits 2 slides"):
        index(rows={"1.tiff": "A", "2023/1.tiff": "A"})


def test_ids_that_differ_in_letter_case_keep_their_rows(scan, index):
    scan("a/S.tiff", 0), scan("b/s.tiff", 1)
    assert patients(index(rows={"S.tiff": "A", "s.tiff": "B"})) == {"a/S.tiff": "A", "b/s.tiff": "B"}


def test_unfinished_uploads_are_not_copies_of_each_other(scan, index):
    for name in "a.tiff", "b.tiff":
        scan(name, 0).write_bytes(b"")
    scan("c.tiff", 1)
    assert index(rows={"a.tiff": "A"}).remove(patient="A") == ["a.tiff"]


def test_copies_leave_with_a_slide_that_turns_out_to_be_a_removed_patients(scan, index, caplog):
    scan("1.tiff", 0), scan("2.tiff", 1), scan("2 copy.tiff", 1), scan("kept.tiff", 3)
    index(rows={"1.tiff": "A"}).remove(patient="A")
    scan("3.tiff", 2), scan("3 copy.tiff", 2)
    assert list(patients(index(rows={"2.tiff": "A", "3.tiff": "A"}))) == ["kept.tiff"]
    assert "were removed: 2 copy.tiff, 2.tiff" in caplog.text


def test_a_restored_slide_stays_even_if_it_moves_back(scan, index):
    file, _ = scan("1.tiff", 0), scan("2.tiff", 1)
    index(rows={"1.tiff": "A"}).remove(patient="A")
    away = file.rename(file.with_name("away.tiff"))
    index("away.tiff", restore=True)
    away.rename(file)
    assert patients(index(rows={"1.tiff": "A"})) == {"1.tiff": "A", "2.tiff": None}


def test_a_copy_with_codes_outlives_an_original_that_failed(scan, index):
    original = scan("old/x.tiff", 0, mpp=None)
    index()
    scan("new/x.tiff", 0, mpp=None)
    index("new", mpp=1)
    original.unlink()
    assert index("new").entry("new/x.tiff").tiles == 4


def test_a_row_does_not_follow_an_id_that_another_writer_took(scan, index, monkeypatch):
    def plan_and_lose(*arguments):
        monkeypatch.undo()
        planned = indexing.plan(*arguments)
        index("q", {"1.tiff": "C"})
        return planned

    scan("p/1.tiff", 0), scan("q/1.tiff", 1), scan("2.tiff", 2)
    index("2.tiff")
    monkeypatch.setattr(indexing, "plan", plan_and_lose)
    assert patients(index("p", {"p/1.tiff": "A"})) == {"2.tiff": None, "p/1.tiff": "A", "q/1.tiff": "C"}


@pytest.mark.parametrize("seed", range(3))
def test_any_run_of_nights_ends_with_each_file_under_its_patient(scan, index, tmp_path, seed):
    """Scan n is of patient n // 2, wherever it lies and however often. The table is keyed by path."""
    random, slides = Random(seed), tmp_path / "slides"
    scans, removed = {"always/0.tiff": 0}, set()
    scan("always/0.tiff", 0)
    for night in range(8):
        for step in range(3):
            old = random.choice([*scans][1:] or [None])
            new = f"{night}-{step}/{random.choice([old or '1.tiff', '1.tiff', '2.tiff']).rpartition('/')[2]}"
            action = random.choice(["scan", "scan", "copy", "move", "delete"]) if old else "scan"
            if action != "delete":
                scans[new] = random.randrange(2, 12) if action == "scan" else scans[old]
                scan(new, scans[new])
            if action in ("move", "delete"):
                (slides / old).unlink()
                del scans[old]
        rows = {path: f"patient-{number // 2}" for path, number in scans.items()}
        archive = index(rows=rows)
        present = {path: patient for path, patient in patients(archive).items() if path in scans}
        assert present == {path: patient for path, patient in rows.items() if patient not in removed}
        assert not removed & {*patients(archive).values()}
        assert index(rows=rows).version == archive.version
        if random.random() < 0.3 and (others := sorted({*present.values()} - {"patient-0"})):
            removed.add(patient := random.choice(others))
            archive.remove(patient=patient)
