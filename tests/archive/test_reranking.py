import json
import logging
import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import wsidask
from tests.archive.test_importing import write
from tests.support import write_slides
from wsidask import Region, progress
from wsidask.cli import app
from wsidask.encoding import Model
from wsidask.errors import InputError, StoreError
from wsidask.reranking import cache
from wsidask.reranking.scores import order_by
from wsidask.reranking.squares import Reranker, choose_squares
from wsidask.store.bundles import Bundle, write_bundle
from wsidask.store.objects import Objects

MODEL = "histogram"
"""Any encoder that needs no fit can re-rank."""
QUERY = Region("slide-000", 0, 0, 256, 256)
CELLS = np.argwhere(np.ones((12, 12)))


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reranking")
    wsidask.index(write_slides(folder / "slides", range(8)), folder / "store", tile_px=64, mask="none")
    return folder / "store"


@pytest.fixture
def embedded(monkeypatch):
    """The number of tiles of each call of the re-ranking model."""
    counts, features = [], Model.features

    def counting(model, tiles):
        counts.extend([len(tiles)] * (model.recipe.encoder == MODEL))
        return features(model, tiles)

    monkeypatch.setattr(Model, "features", counting)
    return counts


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    """A folder of features in clusters, whose finer order the codes cannot tell, and those features."""
    folder, random = tmp_path_factory.mktemp("imported"), np.random.default_rng(0)
    centres = random.normal(size=(6, 256))
    features = (
        centres[random.integers(6, size=(12, len(CELLS)))] + random.normal(size=(12, len(CELLS), 256))
    ).astype("f4")
    for number, rows in enumerate(features):
        write(folder / f"h5/{number:02}.h5", CELLS, rows, 256)
    table = pd.DataFrame({"slide": [f"{n:02}.h5" for n in range(12)], "site": list("AB") * 6})
    wsidask.import_features(folder / "h5", folder / "kept", keep_features=True, metadata=table)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("wsidask.store.manifest.PROVISIONAL_BELOW_SLIDES", 1)
        assert (
            not wsidask.import_features(folder / "h5", folder / "bare", metadata=table).entry("00").features
        )
    return folder, features


def places(hits):
    return [(hit.slide_id, hit.x, hit.y) for hit in hits]


def test_a_model_reorders_the_codes_candidates_within_the_caps(store):
    archive = wsidask.open(store)
    hits = archive.search(QUERY, k=6, per_slide=2, rerank=MODEL)
    candidates = archive.search(QUERY, k=60, per_slide=2)
    assert set(places(hits)) < set(places(candidates))
    assert places(hits) != places(candidates[:6])
    assert [hit.rank for hit in hits] == [1, 2, 3, 4, 5, 6]
    assert all(hit.reranked and -1 <= hit.similarity <= 1 for hit in hits)
    assert not hits.exact
    own = archive.search(QUERY, include_own=True, rerank=MODEL)[0]
    assert (own.x, own.y, own.distance, own.similarity) == (0, 0, 0, pytest.approx(1, abs=1e-4))


@pytest.mark.parametrize("side_px", [64, 256, None])
def test_the_work_is_bounded_and_is_not_done_twice(store, embedded, side_px):
    archive, query = wsidask.open(store), Region("slide-000", *(side_px and (0, 0, side_px, side_px)) or ())
    first = archive.search(query, per_slide=20, rerank=MODEL)
    assert 0 < sum(embedded) <= 60 + 32 + 4
    embedded.clear()
    assert places(archive.refresh().search(query, per_slide=20, rerank=MODEL)) == places(first)
    assert sum(embedded) <= 4


def test_an_unreadable_hit_keeps_its_place_and_a_removed_slides_embeddings_go(tmp_path, monkeypatch):
    slides = write_slides(tmp_path / "slides", range(4))
    archive = wsidask.index(slides, tmp_path / "store", tile_px=64, mask="none")
    plain = archive.search(QUERY)
    gone = plain[1].slide_id
    (tmp_path / "slides" / gone).unlink()
    hits = archive.search(QUERY, rerank=MODEL)
    unread = [hit for hit in hits if not hit.reranked]
    assert [(h.rank, h.x, h.y) for h in unread] == [(h.rank, h.x, h.y) for h in plain if h.slide_id == gone]
    assert {hit.similarity for hit in unread} == {None}
    assert any("no pixels that can be read" in note for note in hits.notes)
    assert len(archive.source.embeddings)
    monkeypatch.setattr(cache, "MOST_EMBEDDINGS", 5)
    archive.search(Region("slide-000", 0, 0, 64, 64), rerank=MODEL)
    assert len(archive.source.embeddings) == 5
    archive.remove(list(archive.entries))
    assert not len(archive.source.embeddings)


def test_workers_give_the_same_order(store, imported, client):
    for path, query, rerank in (
        (store, QUERY, MODEL),
        (imported[0] / "kept", Region("00", 0, 0, 512, 512), "features"),
    ):
        here, there = (wsidask.open(path, client=c).search(query, rerank=rerank) for c in (None, client))
        assert here.to_dicts() == there.to_dicts()


def test_what_cannot_be_reranked_is_refused(store, imported):
    archive = wsidask.open(store)
    codes = archive.codes("slide-000")[:2, :2]
    for query, rerank, cause in [
        (codes, MODEL, "needs the query's pixels"),
        (codes, "features", "a code matrix has none"),
        (QUERY, "sift", "cannot re-rank"),
        (QUERY, "nonesuch", "unknown encoder"),
        (QUERY, True, "takes a model's name"),
    ]:
        with pytest.raises(InputError, match=cause):
            archive.search(query, rerank=rerank)
    with pytest.raises(InputError, match="needs the query's pixels"):
        wsidask.open(imported[0] / "kept").search(Region("00", 0, 0, 256, 256), rerank=MODEL)


@pytest.mark.parametrize("kind", ["kept", "bare"])
def test_features_give_the_order_of_exact_cosines(imported, kind):
    folder, features = imported
    archive, vector = wsidask.open(folder / kind), features[0, 0] + np.random.default_rng(1).normal(size=256)
    cosines = features @ vector / np.linalg.norm(features, axis=2) / np.linalg.norm(vector)
    hits = archive.search(features=vector, per_slide=20, rerank="features")
    assert [hit.similarity for hit in hits] == pytest.approx(np.sort(cosines, None)[:-21:-1], abs=1e-5)
    assert places(archive.search(features=vector, per_slide=20)) != places(hits)
    best_of_each = np.sort(cosines.max(1).reshape(6, 2), 0)[-2:]
    hits = archive.search(features=vector, per_slide=1, per={"site": 2}, rerank="features")
    assert [hit.similarity for hit in hits] == pytest.approx(np.sort(best_of_each, None)[::-1], abs=1e-5)


@pytest.mark.parametrize("kind", ["kept", "bare"])
def test_features_come_as_anndata_and_go_back_as_a_query(imported, kind, tmp_path):
    folder, features = imported
    archive = wsidask.open(folder / kind)
    table, codes = archive.features("03"), archive.codes("03")
    assert np.array_equal(table.X, features[3])
    assert np.array_equal(table.obsm["spatial"], CELLS[:, ::-1] * 256)
    assert np.array_equal(
        table.obsm["bits"] @ (1 << np.arange(64, dtype=np.uint64)), np.asarray(codes).ravel()
    )
    table.write_h5ad(tmp_path / "03.h5ad")
    grid = features[3].reshape(12, 12, -1)[2:4, 5:8].copy()
    grid[0, 0] = np.nan
    np.save(tmp_path / "grid.npy", grid)
    for query in grid, tmp_path / "grid.npy":
        best = archive.search(features=query, rerank="features")[0]
        assert (*places([best])[0], best.width, best.distance) == ("03.h5", 1280, 512, 768, 0)
    by_region = archive.search(Region("03", 0, 0, 512, 512), rerank="features")
    rows = table[(table.obs.row < 2) & (table.obs.column < 2)]
    assert places(archive.search(features=rows, rerank="features")) == places(by_region)


def test_a_feature_file_is_a_query(imported, tmp_path):
    folder, features = imported
    archive, outside = wsidask.open(folder / "kept"), tmp_path / "new.h5"
    write(outside, CELLS, features[5] + 0.01, 256)
    assert archive.search(features=outside)[0].slide_id == archive.search(outside)[0].slide_id == "05.h5"
    assert places(archive.search(slide=outside, box=(512, 256, 512, 512), k=1)) == [("05.h5", 512, 256)]
    assert "05.h5" not in {h.slide_id for h in archive.search(shutil.copy(folder / "h5/05.h5", tmp_path))}
    words = ["search", str(folder / "kept"), "--features", str(outside), "--rerank=features", "--format=json"]
    best = json.loads(CliRunner().invoke(app, words).stdout)[0]
    assert (best["slide_id"], best["similarity"]) == ("05.h5", pytest.approx(1, abs=1e-3))
    write(outside, CELLS, features[5, :, :8], 256)
    for wrong, cause in (
        (outside, "of length 8"),
        (np.ones(8), "of length 8"),
        (features[0], "shape"),
        ([[["a"]]], "numbers"),
    ):
        with pytest.raises(InputError, match=cause):
            archive.search(features=wrong)


@given(st.lists(st.sampled_from([np.nan, 0.0, 1.0, 2.5]), max_size=12))
def test_unscored_candidates_stay_and_the_others_are_sorted(scores):
    ordered = np.array(scores)[order_by(np.array(scores))]
    assert np.array_equal(np.isnan(ordered), np.isnan(scores))
    assert np.all(np.diff(ordered[~np.isnan(ordered)]) <= 0)


def test_a_pathology_model_sees_tissue_at_its_own_resolution():
    tissue, reranker = np.zeros((8, 8), bool), Reranker(None, 128.0)
    tissue[5:, :2] = True
    squares = choose_squares(tissue, (1000, 0), 512, reranker.side_cells(tissue.shape, 256), 4)
    assert len(set(squares)) == 4
    assert all(side == 256 and tissue[y // 512, (x - 1000) // 512] for x, y, side in squares)


def test_some_rows_of_a_bundle_are_read_and_verified(tmp_path):
    objects, array = Objects(tmp_path), np.random.default_rng(0).random((900, 100))
    bundle = Bundle(objects, write_bundle(objects, "b", {"rows": array}))
    rows = np.array([899, 81, 0, 81, 400])
    assert np.array_equal(bundle.read_rows("rows", rows), array[rows])
    assert bundle.read_rows("rows", rows[:0]).shape == (0, 100)
    array[400] = 0
    (tmp_path / "b/rows/c.0.0").write_bytes(array.tobytes())
    assert bundle.read_rows("rows", rows[:2]).shape == (2, 100)
    with pytest.raises(StoreError, match="altered"):
        bundle.read_rows("rows", rows)


@pytest.mark.parametrize("patience_seconds", [0, 1000])
def test_only_a_long_query_shows_progress(store, monkeypatch, caplog, patience_seconds):
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", patience_seconds)
    with caplog.at_level(logging.INFO, "wsidask"):
        wsidask.open(store).search(QUERY, rerank=MODEL)
    assert ("Re-ranking: " in caplog.text) is not bool(patience_seconds)


@pytest.mark.parametrize("kind", ["kept", "bare"])
def test_features_are_read_from_a_bucket(imported, s3, kind, monkeypatch):
    folder, features = imported
    monkeypatch.setattr("wsidask.store.manifest.PROVISIONAL_BELOW_SLIDES", 1)
    s3.fs.put_file(str(folder / "h5/00.h5"), f"{s3.url}/h5/00.h5")
    archive = wsidask.import_features(
        f"{s3.url}/h5", f"{s3.url}/store", keep_features=kind == "kept", storage_options=s3.options
    )
    best = archive.search(features=features[0, 13], rerank="features")[0]
    assert (best.x, best.y, best.similarity) == (256, 256, pytest.approx(1, abs=1e-5))
