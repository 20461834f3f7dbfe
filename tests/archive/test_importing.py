import h5py
import numpy as np
import pandas as pd
import pytest

import wsidask
from tests.support import write_slides
from tests.views.samples import Page
from wsidask.errors import InputError, SlideError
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
