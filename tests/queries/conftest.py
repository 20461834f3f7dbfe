"""An archive of drawn slides at three scales, and one of codes alone."""

import numpy as np
import pandas as pd
import pytest

import wsidask
from wsidask.demo import draw_tissue, write_slide

KINDS = ("glands", "lymphoid", "stroma")


@pytest.fixture(scope="package")
def fields():
    """Each slide's pixels, at 1 µm/px. Their last 200 rows lie beyond the grid, and hold another tissue."""
    drawn = {}
    for number in range(6):
        drawn[f"s{number}.tiff"] = rgb = draw_tissue(KINDS[number % 3], 2048, 1224, number)
        rgb[1024:] = draw_tissue(KINDS[(number + 1) % 3], 2048, 200, number + 50)
    return drawn


@pytest.fixture(scope="package")
def drawn(tmp_path_factory, fields):
    folder = tmp_path_factory.mktemp("drawn")
    for name, rgb in fields.items():
        write_slide(folder / name, rgb, 1.0)
    cases = pd.DataFrame({"slide": list(fields), "patient": list("abcdef"), "diagnosis": KINDS * 2})
    slides = [folder / name for name in fields]
    return wsidask.index(slides, folder / "store", metadata=cases, tile_mpp=[1.0, 4.0, 0.5], progress=False)


def varied_slide(seed, side=8):
    """Codes that vary about one of four centres, by an amount that differs from slide to slide."""
    random = np.random.default_rng(seed)
    centre = np.random.default_rng(seed % 4).normal(size=64)
    values = centre + random.normal(size=(side, side, 64)) * random.uniform(0.2, 1)
    return wsidask.CodeMatrix(np.packbits(values > 0, axis=-1).view(np.uint64)[..., 0])


@pytest.fixture(scope="package")
def coded(tmp_path_factory):
    """120 slides, two a patient, from three sites. The last four state no site."""
    numbers = np.arange(120)
    cases = pd.DataFrame(
        {
            "slide": [f"s{number:03}" for number in numbers],
            "patient": [f"p{number // 2}" for number in numbers],
            "site": [f"site {number // 2 % 3}" if number < 116 else None for number in numbers],
            "diagnosis": [f"kind {number // 2 % 2}" for number in numbers],
        }
    )
    slides = zip(cases["slide"], map(varied_slide, numbers), strict=True)
    return wsidask.index_codes(slides, tmp_path_factory.mktemp("coded"), metadata=cases)
