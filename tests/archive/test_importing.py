import h5py
import numpy as np
import pytest

import wsidask
from tests.support import write_slides
from wsidask.errors import InputError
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
    archive = wsidask.import_features(
        tmp_path / "h5", tmp_path / "store", encoder="texture", tile_mpp=1.0, client=client
    )
    assert [(hit.slide_id, hit.distance) for hit in archive.search(slides[1], k=1)] == [("slide-001.h5", 0)]


@pytest.mark.parametrize("offset_px", [0, 127, 128, 129])
def test_no_patch_is_lost_wherever_the_tissue_begins(tmp_path, client, offset_px):
    cells, features = np.argwhere(np.ones((4, 5))), np.random.default_rng(0).normal(size=(20, 96))
    write(tmp_path / "h5/clam.h5", cells, features, 256, origin=(offset_px, offset_px))
    tissue = wsidask.import_features(tmp_path / "h5", tmp_path / "store", client=client).codes("clam").tissue
    assert np.array_equal(np.argwhere(tissue), cells + (offset_px >= 128))
