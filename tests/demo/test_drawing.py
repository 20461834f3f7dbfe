import numpy as np
import pytest
import tifffile

from wsidask.demo import TISSUES, draw_archive, draw_tissue, write_slide
from wsidask.errors import InputError
from wsidask.tables import match_metadata


@pytest.mark.parametrize("kind", TISSUES)
def test_tissue_has_any_size_and_depends_on_its_seed(kind):
    for width, height in (1, 1), (33, 70), (300, 200):
        rgb = draw_tissue(kind, width, height, 1)
        assert (rgb.shape, rgb.dtype) == ((height, width, 3), np.uint8)
    assert np.array_equal(rgb, draw_tissue(kind, 300, 200, 1))
    assert not np.array_equal(rgb, draw_tissue(kind, 300, 200, 2))


def test_an_unknown_tissue():
    with pytest.raises(InputError, match="choose from glands"):
        draw_tissue("bone", 10, 10, 0)


def test_openslide_reads_a_written_slide(tmp_path):
    openslide = pytest.importorskip("openslide")
    rgb = draw_tissue("stroma", 1100, 600, 0)
    write_slide(tmp_path / "a.tiff", rgb, 0.5)
    with openslide.OpenSlide(tmp_path / "a.tiff") as slide:
        assert slide.level_dimensions == ((1100, 600), (275, 150))
        assert float(slide.properties["openslide.mpp-x"]) == pytest.approx(0.5)
        pixels = np.asarray(slide.read_region((0, 0), 0, (1100, 600)))[..., :3]
    assert np.abs(pixels.astype(int) - rgb).mean() < 6


def test_the_archive(tmp_path):
    demo = draw_archive(tmp_path)
    slides = {path.name: str(path) for path in sorted(demo.slides.iterdir())}
    matches = match_metadata(demo.table, slides)
    diagnoses = [row["diagnosis"] for row in matches.values.values()]
    assert len(diagnoses) == len(set(matches.patients.values())) == 12
    assert all("synthetic" in diagnosis for diagnosis in diagnoses)
    assert matches.values[demo.query_slide]["diagnosis"] == demo.query_diagnosis
    assert diagnoses.count(demo.query_diagnosis) == 4

    x, y, width, height = (length // 256 for length in demo.query_box)
    for name, path in slides.items():
        green = tifffile.imread(path, key=1)[..., 1]
        cover = (green < 236).reshape(len(green) // 64, 64, -1, 64).mean(axis=(1, 3))
        assert (cover > 0.5).sum() >= 60, name
        assert cover[0, 0] < 0.1
        assert cover[y : y + height, x : x + width].min() > 0.8
