"""Every use of an annotation puts it in the same place."""

import numpy as np
import pytest

import wsidask
from tests.evaluation.archives import annotate
from tests.slides.writers import tissue, write_leica
from tests.support import run_cli
from wsidask import Region

TILES = {"tile_px": 64, "tile_mpp": 1.0}
BOX = (100 + 128, 200 + 128, 256, 256)
"""The annotation below, counted from the corner of the glass."""


@pytest.fixture(scope="module")
def folder(tmp_path_factory, client):
    folder = tmp_path_factory.mktemp("leica")
    for seed, name in enumerate(["indexed", "outside"]):
        write_leica(folder / f"{name}.scn", tissue(512, 512, seed), tissue(512, 512, seed + 2))
    annotate(folder, "marks", ("tumour", 0.5, 0.5, 1.5, 1.5))
    wsidask.index(folder / "indexed.scn", folder / "store", client=client, **TILES)
    return folder


@pytest.mark.parametrize("name", ["indexed.scn", "outside.scn"])
def test_a_search_counts_qupaths_coordinates_from_the_scanned_area(folder, name):
    archive, slide = wsidask.open(folder / "store"), folder / name
    expected = archive.search(Region(slide, *BOX), include_own=True)
    (marked,) = wsidask.read_annotations(folder / "marks.geojson")
    hits = archive.search(Region(slide, annotation=marked), include_own=True)
    assert hits == expected
    assert (hits.query.name, hits.query.given.bounds) == ("annotation 1", (228, 328, 484, 584))
    assert archive.search_annotations(slide, folder / "marks.geojson", include_own=True) == [expected]


@pytest.mark.parametrize("stored", [False, True])
def test_so_does_a_map(folder, stored):
    flags, options = (
        (["--store", "store"], {"archive": folder / "store"}) if stored else (["--tile-px", 64], TILES)
    )
    done = run_cli("map", "indexed.scn", "--annotation", "marks.geojson", *flags, cwd=folder)
    assert done.returncode == 0, done.stderr
    expected = wsidask.similarity_map(folder / "indexed.scn", box=BOX, **options)
    assert np.array_equal(np.load(folder / "similarity-map.npy"), expected, equal_nan=True)
