"""Vendors' files, held to OpenSlide and tifffile."""

import numpy as np
import pytest
import tifffile

from tests.slides.writers import difference, read_tiles, reduced, whole
from wsidask.errors import SlideError, SlideSetupError
from wsidask.slides import discover, open_slide

NDPI = "test3-TRITC 2 (560).ndpi"


@pytest.mark.parametrize(
    ("name", "x", "y"),
    [
        ("CMU-1-Small-Region.svs", 896, 1200),
        ("CMU-1-Small-Region.jpeg.tiff", 896, 1200),
        ("luna-1065626.svs", 4800, 6160),
        ("tcga-cr-7395-01a-01-ts1.svs", 2000, 1600),
        (NDPI, 1600, 2000),
        ("camelyon-jpeg.dcm", 400, 96),
        ("dicom-boxes/boxes_0.dcm", 0, 0),
        ("boxes.tiff", 0, 0),
        ("small.svs", 0, 0),
    ],
)
def test_pixels_match_openslide_at_full_and_reduced_size(data, name, x, y):
    openslide = pytest.importorskip("openslide")
    with open_slide(data / "slides" / name) as slide, openslide.OpenSlide(data / "slides" / name) as other:
        assert (slide.width_px, slide.height_px) == other.dimensions
        side = min(512, slide.height_px // 8 * 8)
        expected = np.asarray(other.read_region((x, y), 0, (side, side)).convert("RGB"))
        assert difference(slide.read_region(x, y, side, side, side, side), expected) < 1
        for shrink in 2, 4:
            small = slide.read_region(x, y, side, side, side // shrink, side // shrink)
            assert np.abs(small.mean((0, 1)) - expected.mean((0, 1))).max() < 2


@pytest.mark.parametrize(
    "name", ["CMU-1-Small-Region.svs", "OS-1-detail.ome.tif", "CMU-1-Small-Region.jpeg.tiff"]
)
def test_jpeg_colours_match_tifffile_on_the_scaled_path(data, name):
    expected = tifffile.imread(data / "slides" / name, key=0)[:1024, :1024]
    with open_slide(data / "slides" / name) as slide:
        assert np.array_equal(slide.read_region(0, 0, 1024, 1024, 1024, 1024), expected)
    with open_slide(data / "slides" / name) as slide:
        slide.levels[0]._kept = None  # As on a large slide, where libjpeg does the scaling.
        assert difference(slide.read_region(0, 0, 1024, 1024, 256, 256), reduced(expected, 4)) < 1.5


def test_bio_formats_jpeg_2000_is_rgb(data):
    assert np.array_equal(
        whole(data / "slides/bfconvert-j2k.ome.tiff"), whole(data / "slides/bfconvert-lzw.ome.tiff")
    )


def test_planar_tiles(data):
    path = data / "slides/rgb.separate.tiled.u1.tif"
    assert np.array_equal(whole(path), tifffile.imread(path, key=0).transpose(1, 2, 0))


@pytest.mark.parametrize(
    ("name", "mpp"),
    [
        ("CMU-1-Small-Region.svs", 0.499),
        ("OS-1-detail.ome.tif", 0.2271),
        (NDPI, 0.2282),
        ("camelyon-jpeg.dcm", 28.969),
        ("tcga-cr-7395-01a-01-ts1.svs", None),
        ("CMU-1-Small-Region.jpeg.tiff", None),
        ("boxes.tiff", None),
    ],
)
def test_resolution(data, name, mpp):
    with open_slide(data / "slides" / name) as slide:
        assert slide.mpp == (mpp and pytest.approx(mpp, rel=1e-3))


def test_a_slide_with_no_resolution_needs_one_given(data):
    path = data / "slides/tcga-cr-7395-01a-01-ts1.svs"
    with pytest.raises(SlideSetupError, match="--mpp"):
        read_tiles(path)
    assert len(read_tiles(path, mpp=0.25)[1]) >= 10


def test_a_coarse_scan_is_refused_with_both_resolutions(data):
    with pytest.raises(SlideSetupError, match=r"29 µm/px.* 1 µm/px"):
        read_tiles(data / "slides/camelyon-jpeg.dcm")


def test_label_macro_and_thumbnail_are_not_levels(data):
    with open_slide(data / "slides/CMU-1-Small-Region.svs") as slide:
        assert len(slide.levels) == 1
    with open_slide(data / "slides" / NDPI) as slide:
        assert [level.downsample[0] for level in slide.levels] == [1, 2, 4, 8]


def test_each_bad_file_has_its_own_reason(data, tmp_path, capfd, caplog):
    half = tmp_path / "half.svs"
    half.write_bytes((data / "slides/CMU-1-Small-Region.svs").read_bytes()[:970_000])
    reasons = {
        half: "truncated",
        data / "slides/broken/histolab-broken.svs": "not a slide",
        data / "slides/broken/unopenable.tiff": "compression 52479",
        data / "slides/broken/Mirax2-Fluorescence-1.mrxs": "data folder",
        data / "slides/minerva-2048-ome6.ome.tif": "not a brightfield RGB",
    }
    for path, reason in reasons.items():
        with pytest.raises(SlideError, match=reason):
            open_slide(path)
    assert capfd.readouterr().err == caplog.text == ""


def test_an_unreadable_tile_is_damage(data):
    tissue, tiles = read_tiles(data / "slides/broken/unreadable.svs", mpp=2, tile_px=32, input_px=32)
    assert tissue.tolist() == [[True]]
    assert not tiles


def test_a_slide_under_one_tile_is_empty(data):
    assert read_tiles(data / "slides/small.svs")[0].size == 0


def test_a_series_is_one_slide(data):
    (slide,) = discover([data / "slides/dicom-boxes"])
    assert len(slide.members) == 2


def test_pale_fragments_are_kept_and_their_glass_dropped(data):
    tissue, _ = read_tiles(data / "slides/luna-1065626.svs")
    assert tissue[[12, 12, 13, 14], [9, 10, 14, 16]].all()
    assert tissue.sum() <= 12


def test_tinted_glass_is_dropped_and_its_tissue_kept(data):
    shares = np.array([read_tiles(file, mpp=1)[0].mean() for file in discover([data / "endometrium"])[::5]])
    assert shares.min() > 0.6
    assert (shares < 1).any()
