"""A picture's bits count by how sure they are."""

import numpy as np

import wsidask
from tests.support import write_slides
from wsidask.concepts.query_weights import weighted_near
from wsidask.demo import draw_tissue


def plain_weighted_near(margins, codes):
    weights = abs(margins) / abs(margins).mean(1, keepdims=True)
    bits = codes[:, None] >> np.arange(margins.shape[1], dtype=np.uint64) & np.uint64(1)
    return np.mean([((bits != (row > 0)) @ own).min() for row, own in zip(margins, weights, strict=True)])


def test_the_weighted_distance_is_its_plain_statement():
    rng = np.random.default_rng(0)
    margins, windows = rng.normal(size=(5, 48)), [rng.integers(0, 2**48, n, np.uint64) for n in (1, 4, 9)]
    assert np.allclose(weighted_near(margins, windows), [plain_weighted_near(margins, w) for w in windows])


def test_a_picture_keeps_its_surest_hits_and_lists_them_by_the_paper_s_distance(tmp_path):
    slides = write_slides(tmp_path / "slides", range(6))
    archive = wsidask.index(slides, tmp_path / "store.zarr", tile_px=64, workers=1, progress=False)
    picture, changed = draw_tissue("glands", 64, 64, seed=99), 0
    for k in 7, 10, 20:
        hits = archive.search(picture, mpp=1.0, k=k, per_slide=64)
        ranked = archive.search(hits.query.matrix, k=3 * k, per_slide=64)
        margins = archive.source.snapshot.model.margins(hits.query.features)
        codes = [archive.codes(hit.slide_id).codes[hit.window.slices].ravel() for hit in ranked]
        surest = np.argsort([round(plain_weighted_near(margins, own), 9) for own in codes], stable=True)[:k]
        found, expected, hashed = (
            [(hit.slide_id, hit.x, hit.y, hit.distance) for hit in some]
            for some in (hits, [ranked[place] for place in sorted(surest)], ranked[:k])
        )
        assert found == expected
        changed += found != hashed
    assert changed
