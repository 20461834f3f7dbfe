import tracemalloc

import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image

from tests.evaluation.archives import annotate
from tests.maps import plain
from tests.support import run_cli
from wsidask import Region
from wsidask.demo import draw_tissue, write_slide
from wsidask.errors import InputError, NoTissueError
from wsidask.maps import similarity_map
from wsidask.maps.result import outline

RED, BLUE = (255, 0, 0), (0, 0, 255)


def save(path, rgb):
    Image.fromarray(rgb).save(path)
    return path


@pytest.fixture(scope="module")
def rgb():
    """Two columns of 128 px tiles each of lymphoid tissue, of stroma and of glass."""
    parts = [draw_tissue(kind, 256, 384) for kind in ("lymphoid", "stroma")]
    return np.hstack([*parts, np.full((384, 256, 3), 244, np.uint8)])


@pytest.fixture(scope="module")
def slide(tmp_path_factory, rgb):
    path = tmp_path_factory.mktemp("maps") / r"$\x$.tiff"
    write_slide(path, rgb, mpp=1.0)
    return path


@pytest.mark.parametrize(
    ("metric", "half"), [("l1", 1 - 1 / 2), ("l2", 1 - 0.5**0.5 / 2**0.5), ("chi2", 1 - (1 / 6 + 1 / 2) / 2)]
)
def test_equal_half_equal_and_disjoint_tiles_by_hand(tmp_path, metric, half):
    path = save(tmp_path / "a.png", np.array([[RED] * 48 + [BLUE] * 48] * 32, np.uint8))
    found = similarity_map(path, box=(0, 0, 32, 32), metric=metric, tile_px=32, mask="none")
    assert np.asarray(found) == pytest.approx(np.array([[1, half, 0]]), abs=1e-6)


@pytest.mark.parametrize("metric", ["l1", "l2", "chi2"])
@pytest.mark.parametrize("descriptor", ["histogram", "cooccurrence"])
def test_a_map_equals_the_papers_equations(tmp_path, rgb, descriptor, metric):
    rgb = rgb[:100, 190:330]
    path, tiles = save(tmp_path / "a.png", rgb), np.empty((3, 4), object)
    for row, column in np.ndindex(3, 4):
        tiles[row, column] = plain.descriptor(rgb[32 * row :, 32 * column :][:32, :32], descriptor)
    corner = shapely.Polygon([(0, 0), (70, 0), (0, 70)])
    queries = [
        (Region(path, polygon=corner), (tiles[0, 0] + tiles[0, 1] + tiles[1, 0]) / 3),
        (rgb[5:25, 7:90], plain.descriptor(rgb[5:25, 7:90], descriptor)),
    ]
    for query, wanted in queries:
        found = similarity_map(path, query, descriptor=descriptor, metric=metric, tile_px=32, mask="none")
        expected = [[plain.similarity(tile, wanted, metric) for tile in row] for row in tiles]
        assert found.similarity == pytest.approx(np.array(expected), abs=1e-5)


def test_like_tissue_stands_out_and_glass_is_blank(slide):
    found = similarity_map(slide, box=(0, 128, 128, 256), tile_px=128)
    assert found.similarity[:, :2].min() > found.similarity[:, 2:4].max()
    assert np.isnan(found.similarity[:, 5]).all()
    assert np.argwhere(found.query_cells).tolist() == [[1, 0], [2, 0]]
    assert (found.cell_px, found.notes) == (128, ())


def test_a_query_from_another_file_is_brought_to_the_tiles_resolution(slide, rgb, tmp_path):
    expected = similarity_map(slide, rgb[:128, :128], mpp=1.0, descriptor="cooccurrence", tile_px=128)
    finer = save(tmp_path / "finer.png", rgb[:128, :128].repeat(2, 0).repeat(2, 1))
    for query in finer, Region(finer):
        found = similarity_map(slide, query, mpp=0.5, descriptor="cooccurrence", tile_px=128)
        assert found.similarity == pytest.approx(expected.similarity, nan_ok=True)
        assert not found.query_cells.any()


def test_memory_does_not_hold_the_slide(tmp_path, rgb, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    side, tiles = 32 * 256, (np.ascontiguousarray(rgb[:256, :256]) for _ in range(32 * 32))
    path = tmp_path / "large.tiff"
    tifffile.imwrite(path, tiles, shape=(side, side, 3), dtype=np.uint8, tile=(256, 256), compression="jpeg")
    similarity_map(path, box=(0, 0, 1, 1), tile_px=32, tile_mpp=64, mpp=1, mask="none")
    tracemalloc.start()
    try:
        found = similarity_map(path, box=(0, 0, 256, 256))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert found.similarity == pytest.approx(np.ones((32, 32)))
    assert peak < side * side * 3 / 3


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, InputError, "give one query"),
        ({"box": (0, 0, 9)}, InputError, "give one query"),
        ({"box": (640, 0, 128, 128)}, NoTissueError, "no readable tissue"),
        ({"box": (9000, 0, 128, 128)}, NoTissueError, "lies outside"),
        ({"box": (0, 0, 9, 9), "metric": "cosine"}, InputError, "l1, l2, chi2"),
        ({"box": (0, 0, 9, 9), "tile_px": 512}, InputError, "smaller than one tile"),
        ({"query": np.zeros((9, 9, 3), np.uint8)}, InputError, "the query states no resolution"),
        ({"query": np.zeros((9, 9, 3), np.uint8), "mpp": 900}, InputError, "4096 x 4096"),
        ({"query": __file__}, InputError, "test_from_file.py: not a slide"),
        ({"query": 7}, InputError, "not int"),
    ],
)
def test_bad_input_names_its_cause(slide, options, error, message):
    with pytest.raises(error, match=message):
        similarity_map(slide, **{"tile_px": 128, **options})


def test_the_outline_runs_round_the_cells():
    edges = {tuple(edge.ravel().tolist()) for edge in outline(np.array([[0, 1, 1]], bool))}
    assert edges == {(1, 0, 1, 1), (3, 0, 3, 1), (1, 0, 2, 0), (2, 0, 3, 0), (1, 1, 2, 1), (2, 1, 3, 1)}


def test_the_command_writes_the_picture_and_the_array(slide, tmp_path):
    marks = annotate(tmp_path, "marks", ("tumour", 0, 0, 0.5, 1)) / "marks.geojson"
    done = run_cli("map", slide, "--annotation", marks, "--tile-px", 128, "--metric", "chi2", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    expected = similarity_map(slide, box=(0, 0, 128, 256), tile_px=128, metric="chi2")
    assert np.array_equal(np.load(tmp_path / "similarity-map.npy"), expected, equal_nan=True)
    picture = np.asarray(Image.open(tmp_path / "similarity-map.png").convert("RGB"))
    assert (picture == (0, 0xE5, 0xFF)).all(2).sum() > 500, "the query is outlined"


def test_the_command_will_not_write_over_its_input(rgb, tmp_path):
    path = save(tmp_path / "field.png", rgb)
    done = run_cli("map", path, "--box", "0,0,9,9", "-o", "field.png", cwd=tmp_path)
    assert (done.returncode, "overwrite" in done.stderr) == (2, True)
