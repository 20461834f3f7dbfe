import cv2
import numpy as np
import pytest

from tests.slides.writers import GLASS, fat, glass, read_tiles, tissue, write_svs
from wsidask.recipe import Recipe
from wsidask.slides import Tiling, image_slide


def mask_of(image, **recipe):
    return Tiling(image_slide(image), Recipe(**recipe), 1.0, 64).tissue


def faded(image, strength):
    return (GLASS * (image / GLASS) ** strength).astype(np.uint8)


@pytest.mark.parametrize(
    "tint", [(255, 255, 255), (200, 200, 200), (236, 218, 232), (170, 160, 120), (110, 135, 125)]
)
def test_tinted_shaded_and_noisy_glass(tint):
    image = np.hstack([tissue(512, 512), glass(512, 512)]) / GLASS * tint
    image *= np.linspace(1, 0.85, 1024)[:, None]
    image += np.random.default_rng(0).normal(0, 3, image.shape)
    assert mask_of(image.clip(0, 255).astype(np.uint8)).tolist() == [[True, True, False, False]] * 2


def test_a_faded_section_beside_a_dark_one():
    image = np.hstack([faded(tissue(256, 512), 2), glass(256, 256), faded(tissue(256, 512), 0.12)])
    assert mask_of(image).tolist() == [[True, True, False, True, True]]


def test_fat(tmp_path):
    centres = np.full((1024, 1024), 255, np.uint8)
    grid = np.mgrid[40:1024:80, 40:1024:80].reshape(2, -1)
    centres[tuple(grid + np.random.default_rng(0).integers(-20, 20, grid.shape))] = 0
    cells = cv2.distanceTransformWithLabels(centres, cv2.DIST_L2, 5)[1].astype(np.uint8)
    image = glass(1024, 1024)
    image[cv2.morphologyEx(cells, cv2.MORPH_GRADIENT, np.ones((3, 3))) > 0] = 220, 170, 205
    assert read_tiles(write_svs(tmp_path / "x.svs", image))[0].all()


def share_kept(path, image, downsamples):
    """At 8 microns a pixel, a level that is stored so loses more to JPEG than one that is shrunk to it."""
    noisy = image + np.random.default_rng(0).normal(0, 1.5, (*image.shape[:2], 1))
    write_svs(
        path, noisy.clip(0, 255).astype(np.uint8), downsamples=downsamples, compressionargs={"level": 70}
    )
    return read_tiles(path)[0].mean()


@pytest.mark.parametrize(("cell_um", "darkening"), [(60, 25), (100, 40), (140, 60), (100, 250)])
@pytest.mark.parametrize("downsamples", [(1, 4), (1, 8)])
def test_fat_with_colourless_walls(tmp_path, cell_um, darkening, downsamples):
    assert (
        share_kept(tmp_path / "x.svs", GLASS * fat(1024, cell_um, darkening).repeat(3, 2), downsamples) >= 0.9
    )


@pytest.mark.parametrize("downsamples", [(1, 4), (1, 8)])
def test_dusty_glass(tmp_path, downsamples):
    image = glass(2560, 2560)
    for x, y, radius, grey in np.random.default_rng(0).integers(
        (0, 0, 1, 60), (2560, 2560, 5, 220), (500, 4)
    ):
        cv2.circle(image, (x, y), radius, (int(grey),) * 3, -1)
    assert share_kept(tmp_path / "x.svs", image, downsamples) <= 0.02


@pytest.mark.parametrize("stains", [(2, 1, 0), (0, 2, 1), (1, 0, 2)])
def test_other_stains(stains):
    assert mask_of(faded(tissue(512, 512), 0.6)[..., stains]).all()


@pytest.mark.parametrize("width_px", [8, 40, 120, 500])
@pytest.mark.parametrize(
    "ink", [(20, 120, 60), (60, 170, 140), (30, 50, 170), (0, 0, 255), (15, 15, 15), (50, 50, 50)]
)
def test_pen_strokes(tmp_path, ink, width_px):
    image = glass(1024, 1536)
    cv2.line(image, (700, 0), (1500, 1000), ink, width_px, cv2.LINE_AA)
    cv2.circle(image, (1100, 500), 330, ink, width_px, cv2.LINE_AA)
    image[:, :256] = tissue(1024, 256)
    mask, _ = read_tiles(write_svs(tmp_path / "x.svs", image, downsamples=(1, 8)))
    assert mask.tolist() == [[True] + [False] * 5] * 4


@pytest.mark.parametrize("width_px", [4, 20, 60])
def test_coverslip_edges_dust_and_a_black_border(tmp_path, width_px):
    image = glass(1024, 1024)
    cv2.polylines(
        image, [np.array([(100, 130), (900, 90), (950, 700), (60, 760)])], True, (130, 128, 130), width_px
    )
    for x, y in np.random.default_rng(0).integers(0, 1024, (12, 2)).tolist():
        cv2.circle(image, (x, y), 5, (90, 80, 90), -1)
    image[900:] = 0
    assert not read_tiles(write_svs(tmp_path / "x.svs", image))[0].any()


def test_the_hole_in_a_ring_is_not_tissue():
    image = tissue(768, 768).copy()
    image[256:512, 256:512] = GLASS
    assert np.flatnonzero(~mask_of(image)).tolist() == [4]


@pytest.mark.parametrize("tile_px", [32, 96, 256, 512])
def test_an_image_of_one_tile(tile_px):
    assert mask_of(tissue(tile_px, tile_px), tile_px=tile_px).tolist() == [[True]]
    assert mask_of(glass(tile_px, tile_px), tile_px=tile_px).tolist() == [[False]]
    assert mask_of(glass(tile_px, tile_px), tile_px=tile_px, mask="none").tolist() == [[True]]


def test_smooth_eosin_is_tissue():
    assert mask_of(glass(256, 256, (225, 150, 195))).all()
