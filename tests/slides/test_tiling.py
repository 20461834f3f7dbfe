import subprocess
import sys

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

from scripts import mosaic
from tests.slides.writers import (
    glass,
    overwrite_tiles,
    read_tiles,
    reduced,
    tiles_of,
    tissue,
    write_svs,
    write_tiff,
)
from wsidask.errors import SlideSetupError
from wsidask.matrix import Window
from wsidask.recipe import Recipe
from wsidask.slides import Tiling, chunks, image_slide, open_slide


@pytest.fixture(scope="module")
def ovals(tmp_path_factory):
    scene = mosaic.Scene(tissue(), 0.93, (3.3, 2.4), texture_mpp=1)
    return mosaic.write_svs(tmp_path_factory.mktemp("ovals") / "x.svs", scene, tile_px=240)


def test_the_grid_starts_at_the_corner_and_drops_partial_cells():
    image = tissue(600, 800)
    mask, tiles = tiles_of(image_slide(image), mpp=1, input_px=256)
    assert mask.shape == (2, 3)
    for cell, tile in tiles.items():
        row, column = divmod(cell, 3)
        assert np.array_equal(tile, image[256 * row : 256 * row + 256, 256 * column : 256 * column + 256])
    assert len(tiles) == 6


@pytest.mark.parametrize("mpp", [None, 0, float("nan"), 2.6])
def test_unusable_resolutions(mpp):
    with pytest.raises(SlideSetupError, match="mpp"):
        Tiling(image_slide(tissue()), Recipe(), mpp, 128)


@settings(max_examples=25)
@given(
    st.sampled_from([None, (16, 48), (80, 64)]),
    st.integers(1, 40),
    st.floats(0.1, 2.4),
    st.sampled_from([16, 32]),
)
def test_any_layout_gives_the_tiles_of_the_plain_array(tmp_path_factory, tile, rows, mpp, input_px):
    image = tissue(333, 451)
    path = tmp_path_factory.getbasetemp() / "layout.tiff"
    write_tiff(path, image, tile=tile, rowsperstrip=rows, compression="zstd")
    mask, tiles = read_tiles(path, mpp=mpp, input_px=input_px, tile_px=32)
    expected_mask, expected = tiles_of(image_slide(image), mpp, input_px, tile_px=32)
    assert np.array_equal(mask, expected_mask)
    assert np.array_equal(list(tiles.values()), list(expected.values()))


@settings(max_examples=20)
@given(st.builds(Window, st.integers(-1, 9), st.integers(-1, 12), st.integers(1, 5), st.integers(1, 5)))
def test_a_window_is_the_same_as_that_part_of_the_whole(ovals, window):
    mask, tiles = read_tiles(ovals)
    inside = np.zeros(np.add(mask.shape, 8), bool)
    inside[Window(window.row + 1, window.column + 1, *window[2:]).slices] = True
    part_mask, part = read_tiles(ovals, window=window)
    assert np.array_equal(part_mask, mask & inside[1:-7, 1:-7])
    assert list(part) == np.flatnonzero(part_mask).tolist()
    assert all(np.array_equal(tile, tiles[cell]) for cell, tile in part.items())


def test_tight_memory_limits_change_no_tile(ovals, monkeypatch):
    _, expected = read_tiles(ovals)
    monkeypatch.setattr(chunks, "PASS_BYTES", 50_000)
    monkeypatch.setattr(chunks, "CACHE_BYTES", 1)
    assert np.array_equal(list(read_tiles(ovals)[1].values()), list(expected.values()))


def test_one_scene_gives_nearly_the_same_tiles_at_any_resolution(tmp_path, data):
    field = cv2.imread(str(data / "fields/bcss/1008.jpg"), cv2.IMREAD_COLOR_RGB)[:2100, :2100]

    def texture(tiles):
        grey = np.array(list(tiles.values()), np.float32).mean(axis=3)
        return np.c_[grey.mean((1, 2)), grey.std((1, 2)), np.abs(np.diff(grey)).mean((1, 2))]

    _, expected = tiles_of(image_slide(field), 0.25)
    for mpp in 0.25, 0.265, 0.46, 0.5, 0.53:
        details, options = b"|MPP = %f" % mpp, {"compressionargs": {"level": 95}}
        _, tiles = read_tiles(write_svs(tmp_path / "x.svs", reduced(field, mpp / 0.25), details, **options))
        assert list(tiles) == [0, 1, 2, 3]
        assert texture(tiles) == pytest.approx(texture(expected), rel=0.07)


def noise_after_the_header(count):
    header = imagecodecs.jpeg8_encode(tissue(256, 256))[:700]
    return header + np.random.default_rng(0).bytes(count - 700)


@pytest.mark.parametrize("fill", [bytes, noise_after_the_header])
def test_a_damaged_tile_loses_its_cells_alone(tmp_path, fill):
    path = write_svs(tmp_path / "x.svs", tissue())
    overwrite_tiles(path, 0, [5], fill)
    mask, tiles = read_tiles(path)
    assert mask.all()
    assert set(range(16)) - set(tiles) == {5}


def test_a_damaged_overview_falls_back_to_a_finer_level(tmp_path):
    path = write_svs(tmp_path / "x.svs", np.hstack([tissue(512, 512), glass(512, 512)]))
    overwrite_tiles(path, 1)
    assert list(read_tiles(path)[1]) == [0, 1, 4, 5]
    overwrite_tiles(path, 0)
    mask, tiles = read_tiles(path)
    assert mask.any()
    assert not tiles


@pytest.mark.parametrize("mask", ["auto", "none"])
@pytest.mark.parametrize("stored", [[], [1, 2]])
def test_sparse_tiles_are_background(tmp_path, mask, stored):
    content = (imagecodecs.jpeg8_encode(tissue(256, 256)) if index in stored else b"" for index in range(4))
    tifffile.imwrite(
        tmp_path / "x.tiff",
        content,
        shape=(512, 512, 3),
        dtype="u1",
        tile=(256, 256),
        compression="jpeg",
        photometric="ycbcr",
    )
    found, tiles = read_tiles(tmp_path / "x.tiff", mpp=1, mask=mask)
    assert np.flatnonzero(found).tolist() == list(tiles) == stored
    with open_slide(tmp_path / "x.tiff") as slide:
        assert (slide.read_region(0, 0, 256, 256, 64, 64) == 255).all()


def test_samples_are_seeded_distinct_and_on_tissue(ovals):
    with open_slide(ovals) as slide:
        tiling = Tiling(slide, Recipe(), slide.mpp, 64)
        crops = tiling.sample(300, seed=1)
        assert np.array_equal(crops, tiling.sample(300, seed=1))
        assert not np.array_equal(crops, tiling.sample(300, seed=2))
    assert crops.shape == (300, 64, 64, 3)
    assert len({crop.tobytes() for crop in crops}) == 300
    assert np.median((crops[..., 1] < 220).mean((1, 2))) > 0.9


@pytest.mark.parametrize(
    ("image", "count"), [(tissue(256, 256), 1), (tissue(512, 512), 200), (glass(512, 512), 0)]
)
def test_samples_of_small_images(image, count):
    assert len(Tiling(image_slide(image), Recipe(), 1, 128).sample(200, seed=0)) == count


def test_the_estimate_is_near_the_truth(ovals):
    with open_slide(ovals) as slide, tifffile.TiffFile(ovals) as tiff:
        tiling = Tiling(slide, Recipe(), slide.mpp, 128)
        assert tiling.estimate().tiles == pytest.approx(tiling.tissue.sum(), rel=0.2)
        assert 0.5 < tiling.estimate().bytes / sum(tiff.pages[0].databytecounts) < 1


def test_memory_is_bounded_on_an_enormous_slide_with_no_pyramid(tmp_path):
    """Two rows of tiles span the 200,000 pixels; the rest of the slide is sparse."""
    tile, side = imagecodecs.jpeg8_encode(tissue(512, 512), level=50), 200_000
    content = (tile if index < 2 * 391 else b"" for index in range(391 * 391))
    options = {"tile": (512, 512), "compression": "jpeg", "photometric": "ycbcr"}
    tifffile.imwrite(tmp_path / "x.tiff", content, shape=(side, side, 3), dtype="u1", **options)
    script = """
import sys, tracemalloc
from wsidask.recipe import Recipe
from wsidask.slides import Tiling, open_slide
tracemalloc.start()
with open_slide(sys.argv[1]) as slide:
    tiles = sum(len(cells) for cells, _ in Tiling(slide, Recipe(), 0.5, 256, (0, 0, 4, 400)).batches())
heavy = sys.modules.keys() & {"numba", "pandas", "dask", "zarr"}
print(tiles, tracemalloc.get_traced_memory()[1] >> 20, *heavy)
"""
    output = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "x.tiff"], capture_output=True, check=True
    )
    tiles, peak_mb, *heavy_modules = output.stdout.split()
    assert int(tiles) == 2 * 390
    assert int(peak_mb) < 200
    assert not heavy_modules
