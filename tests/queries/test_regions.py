import pickle
import shutil

import numpy as np
import pytest
import shapely

import wsidask
from wsidask import Region
from wsidask.demo import write_slide
from wsidask.errors import InputError, NotFoundError


@pytest.mark.parametrize(("side", "tile_mpp"), [(1024, 1.0), (256, 1.0), (128, 0.5), (60, 0.5)])
def test_the_main_scale_serves_unless_a_region_is_too_small(drawn, side, tile_mpp):
    hits = drawn.search(Region("s0.tiff", 512, 0, side, side))
    assert (hits.tile_mpp, hits[0].width) == (tile_mpp, max(side, 128))


def test_a_scale_can_be_asked_for(drawn):
    hits = drawn.search(Region("s0.tiff", 0, 0, 1024, 1024), tile_mpp=4.0)
    assert (hits.tile_mpp, hits.query.matrix) == (4.0, drawn.codes("s0.tiff", tile_mpp=4.0)[:1, :1])
    with pytest.raises(InputError, match="--add-scale 2"):
        drawn.search(Region("s0.tiff", 0, 0, 1024, 1024), tile_mpp=2.0)


def test_a_box_far_smaller_than_a_tile_is_searched_by_its_own_pixels(drawn):
    first, second = (drawn.search(Region("s0.tiff", x, 300, 60, 60), tile_mpp=1.0) for x in (270, 420))
    assert first.query.box == (270, 300, 60, 60)
    assert first.query.matrix != second.query.matrix
    assert "60 x 60 µm" in first.notes[0]
    assert "--add-scale 0.5" in first.notes[0]


@pytest.mark.parametrize("indexed", [True, False])
def test_a_strip_beyond_the_grid_is_not_answered_from_other_tissue(drawn, fields, tmp_path, indexed):
    write_slide(tmp_path / "outside.tiff", fields["s0.tiff"][:, ::-1].copy(), 1.0)
    hits = drawn.search(Region("s0.tiff" if indexed else tmp_path / "outside.tiff", 500, 1030, 500, 194))
    assert hits[0].diagnosis == "lymphoid"


def test_without_its_file_a_region_says_what_was_searched_or_is_refused(fields, tmp_path):
    write_slide(tmp_path / "s.tiff", fields["s0.tiff"], 1.0)
    archive = wsidask.index(tmp_path / "s.tiff", tmp_path / "store", tile_mpp=1.0, progress=False)
    (tmp_path / "s.tiff").unlink()
    assert archive.query(Region("s.tiff", 256, 256, 512, 512)).notes == ()
    (note,) = archive.query(Region("s.tiff", 300, 300, 60, 60)).notes
    assert "(256,256,256,256) were searched" in note
    assert "--add-scale" in note
    with pytest.raises(InputError, match="no stored tile covers the region"):
        archive.query(Region("s.tiff", 500, 1030, 500, 194))


def test_slides_that_lack_the_scale_are_named(drawn, fields, tmp_path):
    write_slide(tmp_path / "coarse.tiff", fields["s0.tiff"], 4.0)
    archive = wsidask.index(
        tmp_path / "coarse.tiff", shutil.copytree(drawn.url, tmp_path / "s"), progress=False
    )
    assert "--tile-mpp 4 searches them" in " ".join(archive.search(Region("s0.tiff", 0, 0, 512, 512)).notes)
    assert archive.search(Region("coarse.tiff", 0, 0, 256, 256)).tile_mpp == 4.0
    assert archive.search(Region("coarse.tiff")).tile_mpp == 4.0


def test_a_regions_own_place_wins_a_tie(tmp_path):
    same = wsidask.CodeMatrix(np.full((6, 6), 7, np.uint64))
    archive = wsidask.index_codes([("a", same), ("b", same)], tmp_path)
    hit = archive.search(Region("b", 768, 256, 512, 512), include_own=True)[0]
    assert (hit.slide_id, hit.x, hit.y, hit.distance) == ("b", 768, 256, 0)


@pytest.mark.parametrize("side", [512, 128])
def test_a_hit_is_a_query_at_its_own_scale(drawn, coded, side):
    hit = drawn.search(Region("s0.tiff", 512, 0, side, side))[0]
    again = drawn.search(hit, include_own=True)
    assert (again[0].to_region(), again[0].distance, again.tile_mpp) == (hit.to_region(), 0, hit.tile_mpp)
    assert hit.patient not in {other.patient for other in drawn.search(hit)}
    with pytest.raises(NotFoundError, match="does not hold the hit's slide"):
        coded.search(hit)


def test_a_region_has_pixels(drawn):
    hit = drawn.search(Region("s0.tiff", 512, 0, 512, 256))[0]
    box = hit.x, hit.y, hit.width, hit.height
    triangle = shapely.Polygon([(hit.x, hit.y), (hit.x + hit.width, hit.y), (hit.x, hit.y + hit.height)])
    assert np.array_equal(hit.to_region().pixels(), hit.pixels())
    assert np.array_equal(Region(hit.url, *box).pixels(), hit.pixels())
    assert np.array_equal(Region(hit.slide_id, polygon=triangle).pixels(archive=drawn), hit.pixels())
    assert Region(hit.url).pixels(max_px=256).shape == (153, 256, 3)
    assert pickle.loads(pickle.dumps(hit.to_region())) == Region(hit.slide_id, *box)


def test_a_whole_slide_states_the_distance_that_was_used(coded):
    assert coded.search(Region("s000"), distance="far").distance == "inter-near"


@pytest.mark.parametrize("degrees", [45, 90])
def test_a_core_finds_itself_lying_at_another_angle(tmp_path, degrees):
    random = np.random.default_rng(degrees)
    core, grid = random.integers(0, 2**64, (2, 12), np.uint64), random.integers(0, 2**64, (20, 20), np.uint64)
    rows, columns = np.mgrid[:20, :20] - 9.5
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    along, across = columns * cosine + rows * sine + 6, rows * cosine - columns * sine + 1
    inside = (along >= 0) & (along < 12) & (across >= 0) & (across < 2)
    grid[inside] = core[across[inside].astype(int), along[inside].astype(int)]
    others = [
        (f"other-{n}", wsidask.CodeMatrix(random.integers(0, 2**64, (20, 20), np.uint64))) for n in (0, 1)
    ]
    archive = wsidask.index_codes([("turned", wsidask.CodeMatrix(grid, inside)), *others], tmp_path)
    hit = archive.search(wsidask.CodeMatrix(core))[0]
    assert (hit.slide_id, hit.angle) == ("turned", degrees)
    assert (
        shapely.contains_xy(shapely.Polygon(hit.outline), *(np.argwhere(inside).T[::-1] + 0.5) * 256).mean()
        > 0.7
    )
    assert archive.search(hit, include_own=True)[0].distance == 0
    assert all(other.outline is None for other in archive.search(wsidask.CodeMatrix(core), turn=False))
