from functools import partial

import h5py
import numpy as np
import pandas as pd
import pytest
import tifffile

import wsidask
from tests.support import write_slides
from tests.views.samples import Page
from wsidask.errors import InputError, NotFoundError, SlideError
from wsidask.store import manifest
from wsidask.store.models import read_features


def write(path, cells, features, step_px, origin=(0, 0), **attributes):
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        file["features"] = features
        file["coords"] = np.array(cells)[:, ::-1] * step_px + origin
        file["coords"].attrs.update(attributes)


def test_clam_and_trident_patches_snap_to_the_nearest_cell(tmp_path, client):
    features = np.random.default_rng(0).normal(size=(20, 96))
    cells = np.argwhere(np.ones((4, 5)))
    write(tmp_path / "h5/clam.h5", cells, features, 512, origin=(1100, 900))
    write(
        tmp_path / "h5/trident.h5",
        cells,
        features,
        448,
        patch_size_level0=448,
        level0_width=9000,
        level0_height=4000,
    )
    write(tmp_path / "h5/uneven.h5", cells, features[:3], 512)
    archive = wsidask.import_features(tmp_path / "h5", tmp_path / "store", client=client)
    assert list(archive.last_run.failed) == ["uneven.h5"]
    assert archive.codes("clam")[2:, 2:] == archive.codes("trident")[:4, :5]
    best = archive.search(wsidask.Region("trident", 448, 0, 896, 896))[0]
    assert (best.slide_id, best.x, best.y, best.width, best.distance) == ("clam.h5", 1536, 1024, 1024, 0)
    with pytest.raises(InputError, match="--encoder"):
        archive.search(np.zeros((256, 256, 3), np.uint8) + np.uint8([200, 100, 170]), mpp=1.0)


def test_an_image_finds_imported_features_through_the_matching_encoder(tmp_path, client):
    slides = write_slides(tmp_path / "slides", range(3))
    made = wsidask.index(slides, tmp_path / "made", client=client)
    for slide in slides:
        tissue, features = read_features(made._objects, made.entry(slide).features)
        write(tmp_path / f"h5/{slide.stem}.h5", np.argwhere(tissue), features, 256)
    table = pd.DataFrame({"file": map(str, slides), "patient": ["a", "b", "b"]})
    archive = wsidask.import_features(
        tmp_path / "h5", tmp_path / "store", encoder="texture", tile_mpp=1.0, metadata=table, client=client
    )
    (best,) = archive.search(slides[1], k=1, include_own=True)
    assert (best.slide_id, best.distance) == ("slide-001.h5", 0)
    for query in slides[1], wsidask.Region(slides[1], 0, 0, 256, 256):
        hits = archive.search(query)
        assert {hit.slide_id for hit in hits} == {"slide-000.h5"}
        assert Page(hits._repr_html_()).pictures("The query")


@pytest.mark.parametrize("offset_px", [0, 127, 128, 129])
def test_no_patch_is_lost_wherever_the_tissue_begins(tmp_path, client, offset_px):
    cells, features = np.argwhere(np.ones((4, 5))), np.random.default_rng(0).normal(size=(20, 96))
    write(tmp_path / "h5/clam.h5", cells, features, 256, origin=(offset_px, offset_px))
    tissue = wsidask.import_features(tmp_path / "h5", tmp_path / "store", client=client).codes("clam").tissue
    assert np.array_equal(np.argwhere(tissue), cells + (offset_px >= 128))


@pytest.mark.parametrize("at_once", [True, False])
def test_features_of_another_length_or_model_fail_alone(tmp_path, client, at_once):
    cells, random = np.argwhere(np.ones((4, 5))), np.random.default_rng(0)
    files = {"a": (96, "uni"), "b": (96, ""), "long": (128, "uni"), "other": (96, "resnet"), "z": (96, "uni")}
    for name, (length, model) in files.items():
        write(tmp_path / f"h5/{name}.h5", cells, random.normal(size=(20, length)), 256)
        with h5py.File(tmp_path / f"h5/{name}.h5", "a") as file:
            file["features"].attrs["encoder"] = model
        if name == "z" or not at_once:
            archive = wsidask.import_features(tmp_path / "h5", tmp_path / "store", client=client)
    assert [row.slide_id for row in archive.slides() if row.tiles] == ["a.h5", "b.h5", "z.h5"]
    assert archive.last_run.failed == {
        "long.h5": "its features are of length 128, and the store's of length 96",
        "other.h5": "its features are made by resnet, and the store's made by uni",
    }


@pytest.mark.parametrize("share", [1, 0.3, 0.02])
def test_the_step_of_scattered_patches_is_found(tmp_path, client, share):
    random = np.random.default_rng(0)
    cells = np.argwhere(random.random((60, 60)) < share)
    write(tmp_path / "h5/sampled.h5", cells, random.normal(size=(len(cells), 8)), 512)
    diagonal = [(n, n) for n in range(5)] + [(0, 20)]
    write(tmp_path / "h5/diagonal.h5", diagonal, random.normal(size=(6, 8)), 512)
    archive = wsidask.import_features(tmp_path / "h5", tmp_path / "store", client=client)
    assert [(e.cell_px, e.tiles) for _, e in sorted(archive.entries.items())] == [(512, 6), (512, len(cells))]


@pytest.mark.parametrize("source", ["h5", "h5/*"])
def test_files_are_found_as_slides_are(tmp_path, client, source):
    (tmp_path / "h5").mkdir()
    for name in "h5/batch/a.h5", "h5/.snapshot/a.h5", "elsewhere/b.H5":
        write(tmp_path / name, [(0, 0), (0, 1)], np.eye(2), 256)
    (tmp_path / "h5/link").symlink_to(tmp_path / "elsewhere")
    archive = wsidask.import_features(tmp_path / source, tmp_path / "store", client=client)
    assert sorted(archive.entries) == ["a.h5", "b.H5"]


def test_refit_says_why_if_no_slide_can_be_sampled(tmp_path, client, monkeypatch):
    monkeypatch.setattr(manifest, "PROVISIONAL_BELOW_SLIDES", 1)
    write(tmp_path / "h5/a.h5", [(0, 0), (0, 1)], np.eye(2), 256)
    archive = wsidask.import_features(tmp_path / "h5", tmp_path / "store", client=client)
    (tmp_path / "h5/a.h5").write_text("spoilt")
    with pytest.raises(SlideError, match=r"nothing was refitted.* a\.h5: it is not an HDF5 file"):
        archive.refit()


def test_an_encoder_that_learns_from_pixels_is_refused(tmp_path):
    with pytest.raises(InputError, match="learns from pixels"):
        wsidask.import_features(tmp_path, tmp_path / "store", encoder="sift", tile_mpp=1)


def test_a_row_keeps_to_its_folder_and_an_empty_file_pins_nothing(tmp_path, client):
    for seed, name in enumerate(["2023/1", "2024/3"]):
        write(tmp_path / f"{name}.h5", [(0, 0), (0, 1)], np.eye(2) + seed, 256)
    write(tmp_path / "2023/0.h5", np.empty((0, 2)), np.empty((0, 0)), 256)
    table = pd.DataFrame({"slide": ["2024/1.svs", "2024/3.svs"], "patient": ["C", "D"]})
    archive = wsidask.import_features(tmp_path / "202*", tmp_path / "store", metadata=table, client=client)
    found = {name: (entry.tiles, entry.patient) for name, entry in archive.entries.items()}
    assert found == {"0.h5": (0, None), "1.h5": (2, None), "3.h5": (2, "D")}


CELLS = np.argwhere(np.ones((3, 4)))
TRIDENT = {"patch_size": 224, "target_magnification": 20, "patch_size_level0": 448}


def features_of(seed, length=64):
    return np.random.default_rng(seed).normal(size=(len(CELLS), length)).astype(np.float32)


def write_stamp(path, features, side_um=256.0):
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        file["feats"], file["coords"] = features.astype(np.float16), CELLS[:, ::-1] * side_um
        file.attrs.update(unit="um", tile_size_um=side_um, tile_size_px=224, extractor="mahmood-uni-0a1b2c3d")


def write_picture(path, mpp, size=(2048, 1536), seed=0):
    """A slide whose every pixel tells its place."""
    rgb = np.zeros((size[1], size[0], 3), np.uint8) + np.uint8(seed)
    rgb[..., 0], rgb[..., 1] = np.arange(size[0]) // 16, np.arange(size[1])[:, None] // 16
    path.parent.mkdir(parents=True, exist_ok=True)
    resolution = {"resolution": (1e4 / mpp,) * 2, "resolutionunit": "centimeter"}
    tifffile.imwrite(path, rgb, tile=(256, 256), compression="zlib", **resolution)


def test_a_batch_of_one_slide_is_read(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["features"], file["coords"] = features_of(0)[None], CELLS[None, :, ::-1] * 512
        file["coords_patching"] = CELLS[:, ::-1] * 512
        file["coords_patching"].attrs.update(patch_level=0, patch_size=512)
    entry = wsidask.import_features(tmp_path / "a.h5", tmp_path / "store").entry("a")
    assert (entry.tiles, entry.cell_px) == (12, 512)


def test_microns_become_pixels_only_once_the_resolution_is_known(tmp_path, caplog):
    for seed, name in enumerate("ab"):
        write_stamp(tmp_path / f"h5/{name}.h5", features_of(0) + 0.01 * features_of(seed))
    archive = wsidask.import_features(tmp_path / "h5", tmp_path / "store")
    assert "places are microns" in caplog.text
    assert [(e.in_microns, e.mpp, e.cell_px) for e in archive.entries.values()] == [(True, 1, 256)] * 2
    assert (archive.recipe.tile_px, archive.recipe.tile_mpp) == (224, 256 / 224)
    notes = " ".join(archive.search(features=features_of(0)[0]).notes)
    assert "placed in microns" in notes
    assert "no slide" in notes
    archive = wsidask.import_features(tmp_path / "h5", tmp_path / "store", mpp=0.25)
    assert [(e.in_microns, e.cell_px) for e in archive.entries.values()] == [(False, 1024)] * 2
    write_picture(tmp_path / "slides/b.tif", 0.5)
    archive = wsidask.import_features([], tmp_path / "store", slides=tmp_path / "slides")
    hit = archive.search(wsidask.Region("a", 2048, 1024, 1024, 1024))[0]
    assert (hit.slide_id, hit.x, hit.y, hit.width) == ("b.h5", 1024, 512, 512)
    assert wsidask.import_features(tmp_path / "h5", tmp_path / "store", mpp=0.25).last_run.unchanged == 2


@pytest.mark.parametrize("later", [False, True])
def test_tied_features_have_pictures_and_answer_to_their_slides_name(tmp_path, client, later):
    for seed, name in enumerate(["a", "b", "lonely"]):
        write(tmp_path / f"h5/{name}.h5", CELLS, features_of(0) + 0.01 * features_of(seed), 512)
    for seed, name in enumerate(["a.tif", "b.ome.tif", "spare.tif"]):
        write_picture(tmp_path / "slides" / name, 0.5, seed=seed)
    take_in = partial(wsidask.import_features, tmp_path / "h5", tmp_path / "store", client=client)
    if later:
        with pytest.raises(NotFoundError, match="no pixels"):
            take_in().search(wsidask.Region("a", 0, 0, 512, 512))[0].pixels()
    archive = take_in(slides=tmp_path / "slides")
    assert sorted(archive.last_run.tied) == ["a.h5", "b.h5"]
    assert take_in(slides=tmp_path / "slides").version == archive.version
    for name in "a.tif", tmp_path / "slides/a.tif":
        hits = archive.search(wsidask.Region(name, 1024, 512, 512, 512), per_slide=1)
        assert {hit.slide_id for hit in hits} == {"b.h5", "lonely.h5"}
    (hit,) = (hit for hit in hits if hit.slide_id == "b.h5")
    assert hit.pixels()[0, 0].tolist() == [64, 32, 1]
    assert Page(hits._repr_html_()).pictures("The query")
    write(tmp_path / "h5/b.h5", CELLS, features_of(7), 512)
    assert take_in().entry("b.ome.tif").slide_url == str(tmp_path / "slides/b.ome.tif")


def test_features_are_never_tied_to_a_mere_namesake(tmp_path):
    for seed, name in enumerate(["2023/1", "2024/1", "2024/small", "2024/twice"]):
        write(tmp_path / f"{name}.h5", CELLS, features_of(seed), 512)
    for name in "2024/1.tif", "x/twice.tif", "y/twice.tif":
        write_picture(tmp_path / "slides" / name, 0.5)
    write_picture(tmp_path / "slides/small.tif", 0.5, (512, 512))
    archive = wsidask.import_features(tmp_path / "202*", tmp_path / "store", slides=tmp_path / "slides")
    assert [e.url for e in archive.entries.values() if e.slide_url] == [str(tmp_path / "2024/1.h5")]
    assert "512 x 512 px, and the features span 2048 x 1536" in archive.last_run.untied["small.h5"]
    assert "several" in archive.last_run.untied["twice.h5"]


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({"target_magnification": 10}, "a magnification of 10x (1 µm/px), and the store's of 20x"),
        ({"patch_size": 256}, "patch size is 256 px, and the store's 224 px"),
        ({"encoder": "uni_v2"}, "made by uni_v2, and the store's made by uni_v1"),
        ({"patch_size_level0": 224, "encoder": "UNI"}, None),
    ],
)
@pytest.mark.parametrize("at_once", [True, False])
def test_a_file_that_contradicts_the_store_is_refused(tmp_path, attributes, reason, at_once):
    write(tmp_path / "h5/a.h5", CELLS, features_of(0), 448, **TRIDENT, encoder="uni_v1")
    if not at_once:
        wsidask.import_features(tmp_path / "h5", tmp_path / "store")
    write(tmp_path / "h5/b.h5", CELLS, features_of(1), 448, **TRIDENT | attributes)
    failed = wsidask.import_features(tmp_path / "h5", tmp_path / "store").last_run.failed
    assert list(failed) == ["b.h5"] * bool(reason)
    assert not reason or reason in failed["b.h5"]


@pytest.mark.parametrize(
    ("options", "length", "reason"),
    [
        ({"encoder": "histogram", "tile_mpp": 1.0}, 256, "magnification"),
        ({"encoder": "histogram", "tile_px": 256}, 256, "patch size"),
        ({"encoder": "histogram"}, 64, "of length 64"),
        ({"encoder": "texture"}, 322, "made by histogram"),
    ],
)
def test_a_file_that_contradicts_the_options_is_refused_until_they_change(tmp_path, options, length, reason):
    write(tmp_path / "h5/a.h5", CELLS, features_of(0, length), 448, **TRIDENT, encoder="histogram")
    if not options.get("tile_mpp"):
        options |= {"tile_mpp": 0.5}
    assert (
        reason
        in wsidask.import_features(tmp_path / "h5", tmp_path / "store", **options).last_run.failed["a.h5"]
    )
    archive = wsidask.import_features(tmp_path / "h5", tmp_path / "store")
    assert (archive.entry("a").tiles, archive.recipe.tile_px, archive.recipe.tile_mpp) == (12, 224, 0.5)


def test_clams_patches_are_measured_by_their_slide(tmp_path):
    for seed, (name, mpp) in enumerate({"at-20x": 0.5, "at-40x": 0.25}.items()):
        write(tmp_path / f"h5/{name}.h5", CELLS, features_of(seed), 256, patch_size=256, patch_level=0)
        write_picture(tmp_path / f"slides/{name}.tif", mpp)
    for _ in range(2):
        archive = wsidask.import_features(
            tmp_path / "h5", tmp_path / "store", slides=tmp_path / "slides", tile_px=256, tile_mpp=0.5
        )
        assert list(archive.last_run.failed) == ["at-40x.h5"]
        assert "64 µm, and the store's 128 µm" in archive.entry("at-40x").reason
    assert archive.verify() == []


@pytest.mark.parametrize("shapes", [((0,), (0,)), ((0, 2), (0, 64)), ((1, 0, 2), (1, 0, 99)), ((0, 2), (0,))])
@pytest.mark.parametrize("alone", [True, False])
def test_a_file_with_no_patch_is_an_empty_slide(tmp_path, shapes, alone):
    if not alone:
        write(tmp_path / "h5/b.h5", CELLS, features_of(0), 512)
    (tmp_path / "h5").mkdir(exist_ok=True)
    with h5py.File(tmp_path / "h5/a.h5", "w") as file:
        file["coords"], file["features"] = map(np.empty, shapes)
    assert wsidask.import_features(tmp_path / "h5", tmp_path / "store").entry("a").state == "empty"
    write(tmp_path / "h5/c.h5", CELLS, features_of(1), 512)
    assert wsidask.import_features(tmp_path / "h5", tmp_path / "store").entry("c").tiles == 12


@pytest.mark.parametrize("length", [1536, 3072])
def test_midnight_is_imported_in_either_length_at_its_own_resolution(tmp_path, monkeypatch, length):
    pytest.importorskip("timm")
    (tmp_path / "midnight").mkdir()
    (tmp_path / "midnight/config.json").write_text('{"hidden_size": 1536}')
    (tmp_path / "midnight/model.safetensors").write_text("never loaded")
    monkeypatch.setenv("WSIDASK_WEIGHTS", str(tmp_path / "midnight"))
    write(tmp_path / "h5/a.h5", CELLS, features_of(0, 1024), 448)
    write(tmp_path / "h5/b.h5", CELLS, features_of(0, length), 448, encoder="midnight12k")
    archive = wsidask.import_features(tmp_path / "h5", tmp_path / "store", encoder="midnight")
    assert (list(archive.last_run.failed), archive.last_run.indexed) == (["a.h5"], ["b.h5"])
    assert (archive.recipe.tile_px, archive.recipe.scales) == (224, (0.5,))
