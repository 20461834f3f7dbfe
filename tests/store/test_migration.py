"""A store that the first release wrote, with its slides and its own answers. Never write the fixture again.

A slide and a patient were removed. `large.tiff` has a copy, and a lookalike with the same digest. The
release dropped a scene of `two-pages.tif`, and read one region of the DICOM series as a level of the other.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pandas as pd
import pytest

import wsidask
from tests.slides.writers import write_tiff
from wsidask.slides import open_slide

KILLED_WRITER = """
import os, signal, sys, wsidask
from wsidask.store import objects
place, left = objects._place, int(sys.argv[2])
def place_or_die(*arguments):
    global left
    if (left := left - 1) < 0:
        os.kill(os.getpid(), signal.SIGKILL)
    place(*arguments)
objects._place = place_or_die
wsidask.open(sys.argv[1]).remove("two-pages.tif")
"""


@pytest.fixture
def old(tmp_path):
    with tarfile.open(Path(__file__).with_name("format-1-with-slides.tar.xz")) as packed:
        packed.extractall(tmp_path, filter="data")
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_answers_as_the_release(archive, folder, without=""):
    answers = json.loads((folder / "answers.json").read_text())
    assert archive.slides().to_dicts() == [row for row in answers["slides"] if row["slide_id"] != without]
    hits = archive.search(slide="kept.tiff", box=(0, 0, 256, 256), proposals="scan")
    columns = ["slide_id", "x", "y", "width", "height", "distance", "patient", "diagnosis"]
    expected = [[hit[c] for c in columns] for hit in answers["hits"] if hit["slide_id"] != without]
    assert [[hit[c] for c in columns] for hit in hits] == expected
    assert archive.verify() == []


def test_reading_changes_nothing(old):
    before = contents(old / "store")
    archive = wsidask.open(old / "store")
    assert_answers_as_the_release(archive, old)
    assert (archive.status()["format"], contents(old / "store")) == (1, before)


def test_the_first_write_migrates_it_with_no_slide_read_and_tells_copies_from_lookalikes(old):
    shutil.rmtree(old / "slides")
    archive = wsidask.open(old / "store")
    assert archive.remove(patient="p3") == ["large-copy.tiff", "large.tiff"]
    assert (archive.status()["format"], "lookalike.tiff" in archive.entries) == (2, True)
    assert json.loads((old / "store/zarr.json").read_text())["attributes"] == {"wsidask_format": 2}


def test_a_kill_at_any_write_leaves_it_whole(old):
    formats = []
    for writes in range(5):
        store = shutil.copytree(old / "store", old / f"killed-{writes}")
        killed = subprocess.run([sys.executable, "-c", KILLED_WRITER, store, str(writes)], check=False)
        assert killed.returncode == -9
        archive = wsidask.open(store)
        assert_answers_as_the_release(archive, old)
        formats.append(archive.status()["format"])
        archive.remove("two-pages.tif")
        assert_answers_as_the_release(archive, old, without="two-pages.tif")
    assert formats == [1, 1, 1, 1, 2]


@pytest.mark.parametrize("times_kept", [True, False])
def test_a_rerun_finds_dropped_scenes_mends_the_misread_one_and_keeps_the_removed_out(old, times_kept):
    pytest.importorskip("pydicom")
    for file in () if times_kept else contents(old / "slides"):
        os.utime(file)
    misread = wsidask.open(old / "store").codes("region-0.dcm")
    archive = wsidask.index(old / "slides", old / "store", workers=1)
    run = archive.last_run
    assert sorted(run.indexed) == ["region-0.dcm", "region-0.dcm#2", "two-pages.tif", "two-pages.tif#2"]
    assert (run.withheld, run.vanished) == (2, [])
    assert {e.slide_id: (e.patient, e.tiles, Path(e.url).name) for e in archive.entries.values()} == {
        "kept.tiff": ("p0", 1, "kept.tiff"),
        "large.tiff": ("p3", 1, "large.tiff"),
        "large-copy.tiff": (None, 1, "large-copy.tiff"),
        "lookalike.tiff": ("p4", 1, "lookalike.tiff"),
        "two-pages.tif": ("p5", 1, "two-pages.tif"),
        "two-pages.tif#2": ("p5", 1, "two-pages.tif"),
        "region-0.dcm": ("p6", 4, "region-0.dcm"),
        "region-0.dcm#2": ("p6", 1, "region-0.dcm"),
    }
    assert archive.codes("region-0.dcm") != misread
    for scene, name in enumerate(["region-0.dcm", "region-0.dcm#2"]):
        with open_slide(old / "slides/series/region-0.dcm", scene=scene) as slide:
            alone = write_tiff(old / f"{scene}.tiff", slide.thumbnail(512))
        assert archive.search(archive.query(wsidask.Region(alone)).matrix)[0].slide_id == name
    assert wsidask.index(old / "slides", old / "store").version == archive.version
    table = pd.DataFrame({"slide": ["kept.tiff"], "patient": ["p2"]})
    assert archive.metadata(table) == []


def test_a_file_that_is_kept_out_on_a_sample_alone_is_named(old, caplog):
    wsidask.open(old / "store").remove("lookalike.tiff", patient="p3")
    newcomer = shutil.copyfile(old / "slides/large.tiff", old / "newcomer.tiff")
    assert wsidask.index(newcomer, old / "store", workers=1).last_run.withheld == 1
    assert re.search(r"resembling a removed slide.*newcomer\.tiff", caplog.text)
