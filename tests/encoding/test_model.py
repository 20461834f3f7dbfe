import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from tests.encoding.tiles import batch, fitted
from wsidask.encoding import Model
from wsidask.encoding.model import _evenly
from wsidask.errors import InputError, StoreError
from wsidask.recipe import Recipe

TILES = batch(64, 24)


@pytest.fixture(scope="module", params=["texture", "sift", "histogram", "cooccurrence"])
def model(request):
    return fitted(TILES, encoder=request.param)


def test_a_code_depends_on_its_tile_alone(model):
    features = model.features(TILES)
    with ThreadPoolExecutor(4) as threads:
        alone = np.concatenate(list(threads.map(model.features, TILES[:, None])))
    assert features.dtype == np.float32
    assert np.array_equal(alone, features)
    assert [model.hash(row[None])[0] for row in alone] == model.hash(features).tolist()
    assert len(set(model.hash(features))) > len(TILES) / 2


def test_features_kept_as_float16_are_the_same(model):
    features = model.features(TILES)
    assert np.array_equal(features.astype(np.float16), features)


def test_a_model_survives_a_store_and_a_pickle(model):
    codes = model.hash(model.features(TILES))
    assert all(name.isidentifier() and array.dtype.kind in "uf" for name, array in model.arrays.items())
    for copy in (
        Model(model.recipe, json.loads(json.dumps(model.settings)), dict(model.arrays)),
        pickle.loads(pickle.dumps(model)),
    ):
        assert np.array_equal(copy.hash(copy.features(TILES)), codes)


def test_fitting_is_deterministic_and_a_refit_keeps_the_encoder(model):
    again = fitted(TILES, encoder=model.recipe.encoder)
    assert all(np.array_equal(again.arrays[name], array) for name, array in model.arrays.items())
    refitted = model.fit_hasher(model.features(TILES[:9]), np.arange(9))
    assert np.array_equal(refitted.features(TILES), model.features(TILES))
    assert not np.array_equal(refitted.arrays["hash_centre"], model.arrays["hash_centre"])


def test_no_tiles_blank_tiles_and_views_of_tiles(model):
    assert model.hash(model.features(TILES[:0])).shape == (0,)
    blank = np.stack([np.full_like(TILES[0], value) for value in (0, 255)])
    assert np.isfinite(model.features(blank)).all()
    turned = np.rot90(TILES[:2], axes=(1, 2))
    assert np.array_equal(model.features(turned), model.features(turned.copy()))


@pytest.mark.parametrize("tiles", [TILES[0], TILES[:, :32], TILES[..., :1], TILES / 255])
def test_other_arrays_are_not_tiles(tiles):
    with pytest.raises(InputError, match=r"uint8 of shape \(n, 64, 64, 3\)"):
        Model.create(Recipe(tile_px=64)).features(tiles)


def test_unknown_names_list_the_choices():
    with pytest.raises(InputError, match=r"unknown encoder 'textur'.*texture, sift.*phikon"):
        Model.create(Recipe(encoder="textur"))
    with pytest.raises(InputError, match=r"unknown hasher 'pca'.*itq, lsh, tpca, bfa, ba, ksh"):
        Model.create(Recipe(hasher="pca"))


def test_another_version_hashes_but_does_not_encode(model):
    features = model.features(TILES)
    other = replace(model, settings=model.settings | {"encoder_version": "99"})
    assert np.array_equal(other.hash(features), model.hash(features))
    with pytest.raises(StoreError, match="version 99"):
        other.features(TILES)


def test_imported_features_are_hashed_and_pixels_refused():
    features = np.random.default_rng(0).normal(size=(100, 80))
    model = Model.create(Recipe(encoder="imported", tile_px=64)).fit_hasher(features, np.zeros(100, int))
    assert len(set(model.hash(features))) == 100
    with pytest.raises(InputError, match="--encoder"):
        model.features(TILES)


def test_wrong_features_and_damaged_arrays_are_refused():
    model = fitted(TILES, encoder="histogram")
    with pytest.raises(InputError, match="takes 256 features a tile, not 255"):
        model.hash(np.zeros((1, 255)))
    with pytest.raises(InputError, match="finite"):
        model.hash(np.full((1, 256), np.nan))
    with pytest.raises(InputError, match="no features"):
        model.fit_hasher(np.zeros((0, 256)), np.zeros(0, int))
    with pytest.raises(InputError, match="no hash yet"):
        Model.create(model.recipe).hash(np.zeros((1, 256)))
    for damage in ({"hash_directions": np.zeros((3, 64))}, {"hash_anchors": np.zeros((256, 2))}):
        with pytest.raises(StoreError, match="damaged"):
            replace(model, arrays=model.arrays | damage).hash(np.zeros((1, 256)))


def test_a_large_sample_is_thinned_evenly_over_its_slides():
    slides = np.repeat([7, 3, 5], [100, 2, 50])
    assert np.bincount(slides[_evenly(slides, 22)])[[7, 3, 5]].tolist() == [10, 2, 10]
    assert _evenly(slides, 200).tolist() == list(range(152))


def test_hashing_imports_no_heavy_library():
    script = (
        "import pickle, sys; model = pickle.load(sys.stdin.buffer);"
        "model.hash([[0] * len(model.arrays['hash_centre'])]);"
        "print({'sklearn', 'torch', 'timm', 'transformers'} & set(sys.modules))"
    )
    stored = pickle.dumps(fitted(TILES, encoder="sift"))
    assert subprocess.check_output([sys.executable, "-c", script], input=stored).strip() == b"set()"


PLUGIN = """
import numpy as np
from wsidask.encoding import Encoder

class Corner(Encoder):
    version = "7"
    def features(self, tiles):
        return tiles[:, 0, 0].astype(np.float32)

class Loud(Encoder):
    def features(self, tiles):
        return np.full((len(tiles), 2), 1e6)
"""


def test_another_package_adds_an_encoder(tmp_path, monkeypatch):
    (tmp_path / "corners.py").write_text(PLUGIN)
    (record := tmp_path / "corners-1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: corners\nVersion: 1\n")
    (record / "entry_points.txt").write_text(
        "[wsidask.encoders]\ncorner = corners:Corner\n"
        "loud = corners:Loud\nodd = corners:np\nlost = gone:Lost\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    model = fitted(TILES, encoder="corner")
    assert model.settings["encoder_version"] == "7"
    assert np.array_equal(model.features(TILES), TILES[:, 0, 0])
    for name, cause in [("loud", "65504"), ("odd", "subclass"), ("lost", "gone"), ("other", "corner, loud")]:
        with pytest.raises(InputError, match=cause):
            fitted(TILES, encoder=name)
