"""Every named method, from slide files through `index` to `search`."""

import numpy as np
import pandas as pd
import pytest

import wsidask
from tests.evaluation.archives import annotate
from tests.support import all_codes, running_cluster, write_slides
from wsidask.demo import draw_tissue, write_slide
from wsidask.encoding import Model
from wsidask.errors import InputError
from wsidask.evaluation import evaluate
from wsidask.maps import similarity_map

BOX = 0, 0, 256, 256
TISSUES = ("glands", "lymphoid", "stroma")
NAMES = [f"slide-{number:03}.tiff" for number in range(6)]
TABLE = pd.DataFrame({"slide": NAMES, "label": TISSUES * 2})


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("cluster"), workers=1) as cluster:
        yield cluster.client


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    return write_slides(tmp_path_factory.mktemp("slides"), range(6), side_px=256)[0].parent


@pytest.fixture
def index(slides, client, tmp_path):
    def run(sources=slides, **options):
        options = {"tile_px": 128, "mask": "none", "metadata": TABLE, "client": client, **options}
        return wsidask.index(sources, tmp_path / "store.zarr", progress=False, **options)

    return run


def assert_finds_like_tissue(archive):
    """A slide's pixels find that slide, and its codes find the other slide of its tissue."""
    for number, name in enumerate(NAMES):
        with archive.open_slide(name) as slide:
            own = archive.search(slide.thumbnail(256), mpp=1.0, k=1)[0]
        assert (own.slide_id, own.distance) == (name, 0)
        assert archive.search(slide=name, box=BOX, k=1)[0].slide_id == NAMES[number - 3]


@pytest.mark.parametrize("encoder", ["texture", "sift", "histogram", "cooccurrence"])
def test_every_encoder(index, encoder, tmp_path):
    """Slides little larger than a tile offer the fit few crops, which keeps SIFT quick."""
    archive = index(write_slides(tmp_path / "smaller", range(6), side_px=131), encoder=encoder)
    assert archive.recipe.encoder == encoder
    assert archive.recipe.hasher == ("contrastive" if encoder == "texture" else "itq")
    assert_finds_like_tissue(wsidask.open(archive.url))


@pytest.mark.parametrize("hasher", ["contrastive", "itq", "lsh", "tpca", "bfa", "ba", "ksh"])
def test_every_hasher_at_fewer_bits(index, hasher):
    archive = wsidask.open(index(hasher=hasher, bits=12).url)
    assert (archive.recipe.hasher, archive.recipe.bits) == (hasher, 12)
    codes = np.concatenate([matrix.codes.ravel() for matrix in all_codes(archive).values()])
    assert 2**8 <= np.bitwise_or.reduce(codes) < 2**12
    nearest = [archive.search(slide=name, box=BOX, k=1)[0].label for name in NAMES]
    assert sum(TABLE.label == nearest) >= 5


def test_ksh_follows_slide_labels_over_looks(index):
    """Glands and stroma share a label, which no hash without labels would guess."""
    table = TABLE.assign(label=["a", "b", "a"] * 2)
    archive = index(hasher="ksh", bits=16, metadata=table)
    distances = {hit.slide_id: hit.distance for hit in archive.search(slide=NAMES[0], box=BOX)}
    assert max(distances[NAMES[2]], distances[NAMES[5]]) < 4 < min(distances[NAMES[1]], distances[NAMES[4]])


def test_ksh_learns_from_annotations(index, tmp_path):
    """Only glands are marked, so lymphoid tissue and stroma are both normal."""
    (tmp_path / "mixed").mkdir()
    for seed, name in enumerate("ab"):
        rgb = np.vstack([draw_tissue(tissue, 512, 128, seed) for tissue in TISSUES])
        write_slide(tmp_path / "mixed" / f"{name}.tiff", rgb, mpp=1.0)
        marks = annotate(tmp_path / "marks", name, ("tumour", 0, 0, 2, 0.5))
    archive = index(tmp_path / "mixed", hasher="ksh", bits=16, metadata=None, annotations=marks)
    similarity = similarity_map(
        "b.tiff", wsidask.Region("a.tiff", 0, 128, 512, 128), archive=archive
    ).similarity
    assert similarity[1:].min() > 0.75 > similarity[0].max()
    with pytest.raises(InputError, match="memory and not skill"):
        evaluate(archive, annotations=marks, sizes=[1], k=3)

    with pytest.raises(InputError, match="give them again with --annotations"):
        archive.refit()
    assert archive.refit(annotations=marks).status()["fitted_on"] == 2
    assert (index().status()["indexed"], archive.refresh().status()["fitted_on"]) == (8, 2)


def test_every_later_fit_of_ksh_learns_from_the_same_column(index, slides):
    table = TABLE.assign(grade=["a", "b", "a"] * 2)
    index([slides / name for name in NAMES[:3]], hasher="ksh", bits=16, metadata=table, label_column="grade")
    grown = index(metadata=table)
    assert grown.status()["fitted_on"] == 6
    for archive in grown, wsidask.open(grown.url, client=grown.client).refit():
        distances = {hit.slide_id: hit.distance for hit in archive.search(slide=NAMES[0], box=BOX)}
        assert distances[NAMES[2]] < 4 < distances[NAMES[1]]
    with pytest.raises(InputError, match="memory and not skill"):
        evaluate(grown, sizes=[2], k=1)


def test_options_that_cannot_apply_are_named(index, caplog):
    index(label_column="label")
    assert "only --hasher ksh learns from labels" in caplog.text
    with pytest.raises(InputError, match="--preset zheng, with its"):
        index(preset="zheng", tile_px=None)


def test_ksh_needs_labels(index):
    with pytest.raises(InputError, match="labels"):
        index(hasher="ksh", metadata=None)


def test_c1_proposes_windows_with_an_equal_code_in_the_same_place_and_c2_anywhere(index):
    archive = index(tile_px=64, bits=6)
    matrices, found = all_codes(archive), {}
    query = matrices.pop(NAMES[0])[:2, :2].codes
    windows = [m.codes[y : y + 2, x : x + 2] for m in matrices.values() for y, x in np.ndindex(3, 3)]
    for route in "c1", "c2":
        hits = archive.search(slide=NAMES[0], box=(0, 0, 128, 128), proposals=route)
        found[hits.route] = hits.proposals
    assert found == {
        "c1": sum((window == query).any() for window in windows),
        "c2": sum(np.isin(window, query).any() for window in windows),
    }
    assert 0 < found["c1"] <= found["c2"] < len(windows)


def test_the_zheng_preset(index, tmp_path):
    paths = write_slides(tmp_path / "larger", range(3), side_px=512, mpp=1.2)
    archive = index(paths, preset="zheng", tile_px=None, metadata=TABLE[:3])
    recipe = {"tile_px": 512, "tile_mpp": 1.2, "encoder": "sift", "hasher": "tpca", "bits": 48}
    assert archive.status().items() >= recipe.items()
    hits = archive.search(paths[1], include_own=True)
    assert (hits.route, hits.proposals, hits[0].slide_id, hits[0].distance) == ("c2", 1, NAMES[1], 0)
    assert hits.vote() == {"lymphoid": 1}
    others = archive.search(paths[1])
    assert (len(others), others.proposals) == (0, 0)
    assert any("no proposals" in note for note in others.notes)


@pytest.mark.parametrize(("slow", "crops"), [(False, 4 * 256), (True, 512)])
def test_a_slow_encoder_is_fitted_on_fewer_crops(index, slow, crops, tmp_path, monkeypatch):
    fit_hasher, rows = Model.fit_hasher, []
    monkeypatch.setattr(Model, "slow", slow)
    monkeypatch.setattr(Model, "fit_hasher", lambda *given: rows.append(len(given[1])) or fit_hasher(*given))
    index(write_slides(tmp_path / "four", range(4)), encoder="histogram", client=None)
    assert rows == [crops]
