"""One store holds several scales, and every job keeps them all right."""

import shutil
import tarfile
from pathlib import Path

import pytest

import wsidask
from tests.support import run_cli, write_slides
from wsidask.demo import draw_tissue, write_slide
from wsidask.errors import InputError
from wsidask.ingest import run
from wsidask.recipe import Recipe, choose_recipe
from wsidask.store import manifest
from wsidask.store.objects import Objects


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scales") / "slides"
    write_slides(folder, range(3), side_px=1024, mpp=2.0)
    write_slides(folder, [3], side_px=512)
    write_slide(folder / "coarse.tiff", draw_tissue("glands", 768, 512, 9), 4.0)
    return folder


@pytest.fixture(scope="module")
def original(folder):
    return wsidask.index(folder, folder.with_name("store"), workers=2)


@pytest.fixture
def store(original, tmp_path):
    return shutil.copytree(original.url, tmp_path / "store")


def codes_at(archive, tile_mpp):
    scale = archive.recipe.scale_number(tile_mpp)
    named = (name for name, entry in archive.entries.items() if entry.coding(scale).key)
    return {name: archive.codes(name, tile_mpp=tile_mpp) for name in named}


def shapes_at(archive, tile_mpp):
    return {name.removesuffix(".tiff"): codes.shape for name, codes in codes_at(archive, tile_mpp).items()}


def finds_itself(archive, name, tile_mpp):
    hit = archive.search(archive.codes(name, tile_mpp=tile_mpp), tile_mpp=tile_mpp)[0]
    return (hit.slide_id, hit.distance) == (name, 0)


@pytest.mark.parametrize(
    ("options", "scales"),
    [
        ({}, (1, 4)),
        ({"encoder": "sift"}, (1, 4)),
        ({"add_scale": 0.25}, (1, 4, 0.25)),
        ({"tile_mpp": 1}, (1,)),
        ({"tile_px": 128}, (1,)),
        ({"preset": "zheng"}, (1.2,)),
        ({"encoder": "imported"}, (1,)),
        ({"tile_mpp": [4, 0.5, 4.0]}, (4, 0.5)),
    ],
)
def test_a_new_store_has_two_scales_unless_its_tiles_are_chosen(options, scales):
    assert choose_recipe(None, **options).scales == scales


def test_options_must_agree_with_the_stores_scales():
    stored = Recipe(other_mpps=(4.0,))
    assert choose_recipe(stored, tile_mpp=1) == choose_recipe(stored, tile_mpp=[1, 4], add_scale=4) == stored
    with pytest.raises(InputError, match=r"--add-scale 0\.5"):
        choose_recipe(stored, tile_mpp=[1, 0.5])
    with pytest.raises(InputError, match=r"conflicts with this store's 1\.0"):
        choose_recipe(stored, tile_mpp=[4, 1])
    for bad in 0, "4", float("nan"):
        with pytest.raises(InputError, match="must be from"):
            choose_recipe(stored, add_scale=bad)


def test_a_slide_too_coarse_or_small_for_one_scale_has_the_other(original):
    large = ["slide-000", "slide-001", "slide-002"]
    assert shapes_at(original, 1) == dict.fromkeys(large, (8, 8)) | {"slide-003": (2, 2)}
    assert shapes_at(original, 4) == dict.fromkeys(large, (2, 2)) | {"coarse": (2, 3)}
    assert {row.state for row in original.slides()} == {"indexed"}
    assert "too coarse" in original.entry("coarse.tiff").reason
    with pytest.raises(InputError, match=r"no codes at 1\.0 µm/px, only at 4\.0"):
        original.codes("coarse.tiff")
    with pytest.raises(InputError, match="--add-scale 2"):
        original.codes("coarse.tiff", tile_mpp=2)
    assert finds_itself(original, "coarse.tiff", 4)
    status = original.status()
    assert (status["scales"], status["tiles"], status["tiles_by_scale"]) == ([1, 4], 196, [196, 18])


def test_the_second_scale_does_not_change_the_main_one(original, folder, tmp_path):
    alone = wsidask.index(folder, tmp_path, tile_mpp=1, workers=2)
    assert codes_at(alone, 1) == codes_at(original, 1)


def test_workers_search_each_scale(original, client):
    remote = wsidask.open(original.url, client=client).load()
    for tile_mpp in 1, 4:
        query = original.codes("slide-001.tiff", tile_mpp=tile_mpp)[:1, :2]
        assert remote.search(query, tile_mpp=tile_mpp) == original.search(query, tile_mpp=tile_mpp) != []


def test_removal_compaction_and_refit_reach_every_scale(store, original):
    archive = wsidask.open(store)
    archive.remove("slide-001.tiff", "coarse.tiff")
    archive.compact(now=True)
    segments = manifest.latest(Objects(store)).segments
    assert sorted((ref.scale, ref.slides) for ref in segments) == [(0, 3), (1, 2)]
    assert len(list(store.glob("features/*-*"))) == 5
    assert codes_at(archive, 4).items() <= codes_at(original, 4).items()
    archive.refit().compact(now=True)
    assert shapes_at(archive, 4) == {"slide-000": (2, 2), "slide-002": (2, 2)}
    assert codes_at(archive, 4)["slide-000.tiff"] != codes_at(original, 4)["slide-000.tiff"]
    assert all(finds_itself(archive, "slide-002.tiff", tile_mpp) for tile_mpp in (1, 4))
    assert archive.verify() == []


def test_verify_reads_the_other_scales(store):
    latest = manifest.latest(Objects(store))
    features = wsidask.open(store).entry("coarse.tiff").coding(1).features
    for ref in latest.segments_at(1)[0], latest.fits[1], features:
        next((store / ref.path).glob("*/c.*")).write_bytes(b"spoilt")
    assert len(wsidask.verify(store)) == 3


def test_an_added_scale_is_hidden_until_whole_and_resumes(store, original, tmp_path, monkeypatch):
    monkeypatch.setattr(run, "batches", lambda jobs, _: ([job] for job in jobs))
    whole = wsidask.index([], shutil.copytree(store, tmp_path / "whole"), add_scale=2, workers=1)
    assert shapes_at(whole, 2)["coarse"] == (4, 6)
    assert all(codes_at(whole, tile_mpp) == codes_at(original, tile_mpp) for tile_mpp in (1, 4))

    def interrupt(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(run.Merges, "start_crowded", interrupt)
        with pytest.raises(KeyboardInterrupt):
            wsidask.index([], store, add_scale=2, workers=1)
    halfway = wsidask.open(store)
    assert (halfway.status()["scales"], halfway.status()["unfinished_scales"]) == ([1, 4], [2])
    with pytest.raises(InputError, match="still being added"):
        halfway.codes("coarse.tiff", tile_mpp=2)
    resumed = wsidask.index([], store, add_scale=2, workers=1)
    assert 0 < len(resumed.last_run.indexed) < 5
    assert codes_at(resumed, 2) == codes_at(whole, 2)
    assert wsidask.index([], store, add_scale=2).version == resumed.version


def test_a_scale_can_be_added_after_a_compaction(store):
    wsidask.open(store).compact(now=True)
    archive = wsidask.index([], store, add_scale=8, workers=1)
    assert shapes_at(archive, 8)["coarse"] == (1, 1)
    assert archive.verify() == []


def test_a_new_scale_takes_no_pixels_from_another_file_and_finds_small_slides(tmp_path):
    slides, store = tmp_path / "slides", tmp_path / "store"
    write_slides(slides, range(3), mpp=0.5)
    write_slides(slides, [3], side_px=256, mpp=0.5)
    assert wsidask.index(slides, store, workers=1).entry("slide-003.tiff").state == "empty"
    write_slide(slides / "slide-000.tiff", draw_tissue("stroma", 512, 512, 9), 0.5)
    (slides / "slide-001.tiff").unlink()
    done = run_cli("index", "--store", store, "--add-scale", 0.25, "--workers", 1)
    assert done.returncode == 3
    assert "slide-000.tiff failed: its file has changed" in done.stderr
    archive = wsidask.open(store)
    assert shapes_at(archive, 0.25) == {"slide-002": (4, 4), "slide-003": (2, 2)}
    assert [row.state for row in archive.slides()] == ["indexed"] * 4


def test_a_scale_that_the_first_slides_lacked_gets_its_own_fit_later(tmp_path, monkeypatch):
    monkeypatch.setattr(manifest, "PROVISIONAL_BELOW_SLIDES", 2)
    write_slides(tmp_path / "slides", range(2))
    wsidask.index(tmp_path / "slides", tmp_path / "store", workers=1)
    assert [fit.slides for fit in manifest.latest(Objects(tmp_path / "store")).fits] == [2, 0]
    write_slides(tmp_path / "slides", range(2, 4), side_px=1024, mpp=8.0)
    archive = wsidask.index(tmp_path / "slides", tmp_path / "store", workers=1)
    assert [fit.slides for fit in manifest.latest(Objects(tmp_path / "store")).fits] == [2, 2]
    assert finds_itself(archive, "slide-003.tiff", 4)


def test_a_store_of_format_1_takes_a_new_scale(folder, tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "store/format-1.tar.gz") as packed:
        packed.extractall(tmp_path, filter="data")
    before = wsidask.open(tmp_path).codes("slide-000.tiff")
    archive = wsidask.index(folder / "coarse.tiff", tmp_path, add_scale=4, workers=1)
    assert archive.codes("slide-000.tiff") == before
    assert finds_itself(archive, "coarse.tiff", 4)
    assert archive.verify() == []
