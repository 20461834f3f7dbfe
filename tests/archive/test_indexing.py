import os
import shutil

import numpy as np
import pandas as pd
import pytest
import tifffile

import wsidask
from tests.support import all_codes, write_slides
from wsidask.demo import draw_tissue, write_slide
from wsidask.errors import InputError, NotFoundError, SlideError
from wsidask.store import manifest


@pytest.fixture
def folder(tmp_path):
    write_slides(tmp_path / "slides", range(3))
    return tmp_path / "slides"


@pytest.fixture
def index(folder, tmp_path, client):
    def run(sources=folder, **options):
        return wsidask.index(sources, tmp_path / "store", client=client, **options)

    return run


def states(archive):
    return {row.slide_id: row.state for row in archive.slides()}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_rerun_does_only_what_is_left(index, folder, tmp_path):
    first = index()
    before = contents(tmp_path / "store")
    assert (index().last_run.indexed, index().last_run.unchanged) == ([], 3)
    assert contents(tmp_path / "store") == before

    write_slides(folder, [3])
    write_slide(folder / "slide-000.tiff", draw_tissue("stroma", 768, 512, 9), 1.0)
    second = index()
    assert sorted(second.last_run.indexed) == ["slide-000.tiff", "slide-003.tiff"]
    assert second.codes("slide-000.tiff").shape == (2, 3)
    assert second.codes("slide-001.tiff") == first.codes("slide-001.tiff")


def test_a_moved_slide_is_relinked_and_a_vanished_one_is_kept(index, folder, tmp_path):
    codes = all_codes(index())
    (tmp_path / "elsewhere").mkdir()
    moved = (folder / "slide-000.tiff").rename(tmp_path / "elsewhere/renamed.tiff")
    (folder / "slide-001.tiff").unlink()
    archive = index([folder, moved.parent])
    run = archive.last_run
    assert (run.indexed, run.relinked, run.vanished) == ([], ["slide-000.tiff"], ["slide-001.tiff"])
    assert archive.entry("slide-000.tiff").url == str(moved)
    assert all_codes(archive) == codes

    shutil.copy(moved, folder / "copy.tiff")
    assert index().last_run.indexed == ["copy.tiff"]


def test_resolution_comes_from_the_table_then_the_file_then_the_option(index, folder):
    write_slides(folder, [5], side_px=1024, mpp=None)
    archive = index()
    assert "--mpp" in archive.last_run.failed["slide-005.tiff"]
    assert index(mpp=0.5).last_run.indexed == ["slide-005.tiff"]
    assert index().last_run.indexed == []
    assert index(mpp=1.0).codes("slide-005.tiff").shape == (4, 4)
    archive = index(metadata=pd.DataFrame({"slide": ["slide-000.tiff"], "MPP": [0.5]}))
    assert archive.last_run.indexed == ["slide-000.tiff"]
    assert [row.mpp for row in archive.slides()] == [0.5, 1, 1, 1]


def test_every_kind_of_outcome_has_its_state_and_the_batch_goes_on(index, folder):
    write_slide(folder / "glass.tiff", np.full((512, 512, 3), 243, np.uint8), 1.0)
    write_slide(folder / "tiny.tiff", draw_tissue("glands", 100, 100), 1.0)
    (folder / "junk.svs").write_text("not a slide")
    for name, spoiled in ("holed.tiff", [0]), ("ruined.tiff", range(4)):
        pixels = draw_tissue("glands", 512, 512)
        tifffile.imwrite(
            folder / name,
            pixels,
            tile=(256, 256),
            compression="zlib",
            resolution=(1e4, 1e4),
            resolutionunit=3,
        )
        with tifffile.TiffFile(folder / name) as tiff:
            offsets = [tiff.pages[0].dataoffsets[tile] for tile in spoiled]
        with (folder / name).open("r+b") as file:
            for offset in offsets:
                os.pwrite(file.fileno(), bytes(64), offset)
    archive = index()
    assert states(archive) == {
        "glass.tiff": "empty",
        "holed.tiff": "partial",
        "junk.svs": "failed",
        "ruined.tiff": "failed",
        "tiny.tiff": "empty",
        **dict.fromkeys(["slide-000.tiff", "slide-001.tiff", "slide-002.tiff"], "indexed"),
    }
    assert archive.entry("holed.tiff").reason == "1 of 4 tissue tiles are damaged"
    again = index()
    assert (again.version, again.last_run.failed) == (archive.version, archive.last_run.failed)


def test_a_listed_slide_that_cannot_be_reached_keeps_its_codes(index, folder, tmp_path):
    table = tmp_path / "list.csv"
    table.write_text("url\n" + "\n".join(map(str, sorted(folder.iterdir()))))
    codes = all_codes(index(table))
    (folder / "slide-001.tiff").unlink()
    archive = index(table)
    assert list(archive.last_run.failed) == ["slide-001.tiff"]
    assert all_codes(archive) == codes


def test_bad_input_leaves_the_store_as_it_was(index, folder, tmp_path):
    with pytest.raises(NotFoundError):
        index(tmp_path / "nowhere")
    assert not (tmp_path / "store").exists()
    index()
    before = contents(tmp_path / "store")
    write_slides(folder, [3])
    (tmp_path / "junk.svs").write_text("not a slide")
    with pytest.raises(InputError, match="--tile-px 128 conflicts with this store's 256"):
        index(tile_px=128)
    with pytest.raises(NotFoundError, match=r"cases\.csv"):
        index(metadata=tmp_path / "cases.csv")
    with pytest.raises(SlideError, match=r"junk\.svs: not a slide"):
        index(tmp_path / "junk.svs")
    assert contents(tmp_path / "store") == before


def test_a_removed_slide_stays_out_even_if_moved_until_it_is_restored(index, folder, tmp_path):
    archive = index()
    archive.remove("slide-000.tiff", folder / "slide-001.tiff")
    archive.compact(now=True)
    assert not any(b"slide-000" in content for content in contents(tmp_path / "store").values())
    assert len(list(tmp_path.glob("store/features/*-*"))) == 1
    (folder / "slide-001.tiff").rename(folder / "other.tiff")
    archive = index()
    assert (archive.last_run.withheld, list(states(archive))) == (2, ["slide-002.tiff"])
    assert index(folder / "other.tiff", restore=True).last_run.indexed == ["other.tiff"]
    assert list(states(index())) == ["other.tiff", "slide-002.tiff"]


def test_later_slides_of_a_removed_patient_stay_out_until_one_is_restored(index, folder, tmp_path):
    patients = ["Case-x", "p2", "p3", "case-x", "p2", "CASE-X"]
    table = pd.DataFrame({"slide": [f"slide-00{number}" for number in range(6)], "patient": patients})
    archive = index(metadata=table[:3])
    archive.remove("slide-001.tiff", patient="Case-x")
    write_slides(folder, [3, 4])
    archive = index(metadata=table[1:])
    assert (archive.last_run.withheld, list(states(archive))) == (3, ["slide-002.tiff", "slide-004.tiff"])
    archive.compact(now=True)
    assert not any(b"case-x" in content.lower() for content in contents(tmp_path / "store").values())
    assert index(folder / "slide-003.tiff", metadata=table, restore=True).last_run.indexed == [
        "slide-003.tiff"
    ]
    write_slides(folder, [5])
    assert index(metadata=table).last_run.indexed == ["slide-005.tiff"]


def test_metadata_is_amended_without_encoding_and_survives_a_rerun(index, folder):
    table = pd.DataFrame(
        {"slide": ["slide-000", "slide-001", "ghost"], "diagnosis": ["a", "b", "c"], "x": "1"}
    )
    archive = index(metadata=table)
    assert (archive.last_run.unmatched_rows, archive.last_run.unmatched_slides) == (
        ["ghost"],
        ["slide-002.tiff"],
    )
    assert archive.metadata(pd.DataFrame({"slide": ["slide-001"], "diagnosis": ["z"]})) == ["slide-001.tiff"]
    os.utime(folder / "slide-001.tiff", (0, 0))
    archive = index()
    assert archive.last_run.indexed == ["slide-001.tiff"]
    assert [(row.diagnosis, row.x) for row in archive.slides()] == [("a", 1), ("z", 1), (None, None)]


def test_a_pilot_is_fitted_again_when_the_archive_doubles(index, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(manifest, "PROVISIONAL_BELOW_SLIDES", 6)
    pilot = index()
    write_slides(folder, [3, 4])
    assert index().status()["fitted_on"] == 3
    picture = tifffile.imread(folder / "slide-000.tiff")
    (folder / "slide-000.tiff").unlink()
    write_slides(folder, [5])
    grown = index()
    assert (grown.status()["fitted_on"], grown.status()["provisional"]) == (6, False)
    assert grown.codes("slide-000.tiff") != pilot.codes("slide-000.tiff")
    assert grown.search(picture, mpp=1.0)[0].slide_id == "slide-000.tiff"
    grown.compact(now=True)
    assert not list(tmp_path.glob("store/features/*-*"))


@pytest.mark.parametrize("keep_features", [True, False])
def test_refit_uses_kept_features_or_else_the_slides(index, folder, monkeypatch, keep_features):
    monkeypatch.setattr(manifest, "PROVISIONAL_BELOW_SLIDES", 1)
    index(keep_features=keep_features)
    write_slides(folder, range(3, 7))
    archive = index()
    before, version = all_codes(archive), archive.version
    away = folder.rename(folder.with_name("away"))
    if not keep_features:
        with pytest.raises(NotFoundError, match="slide-000"):
            archive.refit()
        assert archive.version == version
        away.rename(folder)
    assert archive.refit().status()["fitted_on"] == 7
    assert archive.version == version + 1
    assert all_codes(archive) != before
    slide = (away if keep_features else folder) / "slide-004.tiff"
    assert archive.search(slide, include_own=True).query.matrix == archive.codes("slide-004.tiff")


def test_codes_do_not_depend_on_the_workers_or_the_folder(index, folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    assert all_codes(wsidask.index(copy, tmp_path / "other", workers=2)) == all_codes(index())


def test_survey_reads_headers_and_foresees_failures(folder, client):
    write_slides(folder, [5], mpp=None)
    found = wsidask.survey(folder, client=client)
    assert [(row.state, row.mpp, row.tiles) for row in found] == [("readable", 1, 4)] * 3 + [
        ("failed", None, None)
    ]
    assert "--mpp" in found[3].reason
    assert "4 slides: 3 readable, 1 failed. A full run would encode about 12 tiles" in found.summary()


def test_survey_takes_the_key_column_that_its_error_asks_for(folder, client):
    names = [f"slide-00{number}" for number in range(3)]
    table = pd.DataFrame({"scan": names, "next": [*names[1:], names[0]], "mpp": [0.5, 1, 2]})
    with pytest.raises(InputError, match="--key-column"):
        wsidask.survey(folder, metadata=table, client=client)
    found = wsidask.survey(folder, metadata=table, key_column="next", client=client)
    assert [row.mpp for row in found] == [2, 0.5, 1]


def test_a_name_that_is_not_utf_8_is_indexed_and_known_again(index, folder):
    (folder / "slide-000.tiff").rename(folder / os.fsdecode(b"caf\xe9.tiff"))
    assert states(index())["caf\\xe9.tiff"] == "indexed"
    assert index().last_run.unchanged == 3


def test_a_file_of_several_scans_gives_a_slide_for_each(index, folder):
    with tifffile.TiffWriter(folder / "scenes.ome.tif") as tiff:
        first = draw_tissue("glands", 768, 512)
        for name, pixels in (
            ("first", first),
            ("first reduced", first[::4, ::4]),
            ("second", draw_tissue("glands", 512, 512)),
            ("label", draw_tissue("glands", 300, 200)),
        ):
            about = {"Name": name, "PhysicalSizeX": 1.0, "PhysicalSizeY": 1.0}
            tiff.write(pixels, tile=(256, 256), metadata=about)
    archive = index()
    scenes = [(row.slide_id, row.state, row.tiles) for row in archive.slides() if "scenes" in row.url]
    assert scenes == [("scenes.ome.tif#1", "indexed", 6), ("scenes.ome.tif#2", "indexed", 4)]
    assert (index().version, index().last_run.unchanged) == (archive.version, 5)
