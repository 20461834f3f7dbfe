"""A store of format 1, which every later version must open. Never write the fixture again.

It holds four synthetic slides, of which one was removed and purged, and a file that failed.
"""

import tarfile
from pathlib import Path

import numpy as np
import pytest

import wsidask
from tests.support import write_slides
from wsidask.search import ROUTES

HERE = Path(__file__).parent
CODES = wsidask.CodeMatrix(
    np.array([[0x464C3EFFDDFB0B78, 0xB10D2429415B2F3B], [0x4B5520C404333E6F, 0xD187343513BB432B]], np.uint64)
)


@pytest.fixture
def archive(tmp_path):
    with tarfile.open(HERE / "format-1.tar.gz") as packed:
        packed.extractall(tmp_path / "store", filter="data")
    return wsidask.open(tmp_path / "store")


def test_it_opens_whole(archive):
    assert archive.verify() == []
    assert [(row.slide_id, row.state, row.patient, row.age) for row in archive.slides()] == [
        ("junk.svs", "failed", None, None),
        ("slide-000.tiff", "indexed", "p0", 50),
        ("slide-001.tiff", "indexed", "p1", 51),
        ("slide-003.tiff", "indexed", "p3", 53),
    ]
    assert archive.codes("slide-000.tiff") == CODES
    hits = archive.search(slide="slide-000.tiff", box=(0, 0, 512, 512))
    assert [(hit.diagnosis, hit.distance) for hit in hits] == [("glands", 22.75), ("lymphoid", 34.5)]


@pytest.mark.parametrize("route", ROUTES)
def test_its_index_answers(archive, route):
    best = archive.search(CODES[1:, 1:], proposals=route)[0]
    assert (best.slide_id, best.x, best.y, best.distance) == ("slide-000.tiff", 256, 256, 0)


def test_compaction_gives_it_posting_lists(archive, tiny_lists):
    def listed():
        snapshot = archive.refresh().source.snapshot
        return [segment.shard.lists is not None for segment, _ in snapshot.open(snapshot.segments)]

    before = [archive.search(CODES, proposals=route) for route in ROUTES]
    assert (listed(), before[ROUTES.index("index")].exact) == ([False], True)
    archive.compact()
    assert listed() == [True]
    assert [archive.search(CODES, proposals=route) for route in ROUTES] == before


def test_its_recipe_still_gives_its_codes(archive):
    best = archive.search(HERE / "format-1-tile.png", mpp=1.0)[0]
    assert (best.slide_id, best.x, best.y) == ("slide-000.tiff", 0, 0)
    assert best.distance <= 1


def test_it_can_grow_and_be_fitted_again_from_its_kept_features(archive, tmp_path, client):
    grown = wsidask.index(write_slides(tmp_path / "more", [7]), archive.url, client=client).refit()
    assert grown.status()["fitted_on"] == 4
    assert grown.search(HERE / "format-1-tile.png", mpp=1.0)[0].slide_id == "slide-000.tiff"
