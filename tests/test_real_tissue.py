"""The main job on real tissue, with every default, through a scheduler of two workers."""

import numpy as np
import pytest
from PIL import Image

import wsidask
from tests.support import running_cluster

SLIDE = "CMU-1-Small-Region.svs"


@pytest.fixture(scope="module")
def archives(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    with running_cluster(folder / "cluster") as cluster:
        sources = [data / "slides" / SLIDE, data / "fields"]
        remote = wsidask.index(sources, folder / "store", mpp=1.0, client=cluster.client)
        yield wsidask.open(remote.url), remote


@pytest.mark.parametrize("proposals", ["index", "scan"])
def test_each_tissue_cell_of_a_slide_finds_its_own_place(archives, proposals):
    local, remote = archives
    cells, cell_px = np.argwhere(local.codes(SLIDE).tissue), local.entry(SLIDE).cell_px
    assert len(cells) >= 8
    for y, x in np.rint(cells * cell_px):
        asked = {"slide": SLIDE, "box": (x, y, cell_px, cell_px), "include_own": True, "proposals": proposals}
        hits = local.search(**asked)
        assert (hits[0].slide_id, hits[0].x, hits[0].y, hits[0].distance) == (SLIDE, x, y, 0)
        assert remote.search(**asked) == hits


def test_the_index_finds_what_the_scan_finds(archives, tiny_lists, tmp_path):
    matrices = {row.slide_id: archives[0].codes(row.slide_id) for row in archives[0].slides() if row.tiles}
    # Each field is cut up, so that there are enough slides for the index to leave some out.
    pieces = [
        (f"{name}-{row}-{column}", matrix[row : row + 2, column : column + 2])
        for name, matrix in matrices.items()
        for row in range(0, matrix.shape[0], 2)
        for column in range(0, matrix.shape[1], 2)
    ]
    archive, found, exact = wsidask.index_codes(pieces, tmp_path / "store"), [], []
    for matrix in matrices.values():
        if (query := matrix[1:3, 1:3]).tiles == 4:
            hits, truth = (archive.search(query, proposals=route, effort=0.5) for route in ("index", "scan"))
            assert hits[0].distance == truth[0].distance
            found += [hit.distance <= truth[-1].distance for hit in hits]
            exact.append(hits.exact)
    assert np.mean(found) >= 0.98
    assert np.mean(exact) < 0.8


def test_most_crops_off_the_grid_find_their_source(archives, data):
    local, random, found = archives[0], np.random.default_rng(0), []
    for path in sorted(data.glob("fields/*/*.jpg")):
        field = np.asarray(Image.open(path).convert("RGB"))
        for y, x in random.integers(0, np.subtract(field.shape[:2], 512), (2, 2)):
            crop = field[y : y + 512, x : x + 512]
            if (crop.min(2) < 210).mean() >= 0.6:
                best = local.search(crop, mpp=1.0, k=1)[0]
                found.append(best.slide_id == path.name and max(abs(best.x - x), abs(best.y - y)) <= 256)
    print(f"{np.mean(found):.1%} of {len(found)} crops")
    assert len(found) >= 100
    assert np.mean(found) >= 0.65
