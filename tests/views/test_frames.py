import math

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays

from wsidask.reports import pictures
from wsidask.reports.frames import ROW_GAP, Box, Frame, outline_of
from wsidask.slides import image_slide


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=7)))
def test_an_outline_surrounds_just_the_marked_cells(cells):
    outline = outline_of(cells, Box(100, 200, 10 * cells.shape[1], 10 * cells.shape[0]))
    y, x = np.indices(cells.shape) * 10 + 5
    depth = sum(shapely.contains_xy(shapely.Polygon(ring), x + 100, y + 200) for ring in outline)
    assert np.array_equal(depth % 2, cells) if outline else cells.all() or not cells.any()


@pytest.mark.parametrize("degrees", [0, 90, 45, -30])
def test_a_strip_is_folded_into_rows_that_read_like_text(degrees):
    """Red grows along the strip and green across it."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    y, x = np.indices((1000, 1000)) - 499.5
    along, across = (x * cos + y * sin) / 900 + 0.5, (y * cos - x * sin) / 100 + 0.5
    slide = image_slide((255 * np.dstack([along, across, 0 * x]).clip(0, 1)).astype(np.uint8))
    shape = shapely.affinity.rotate(shapely.box(50, 450, 950, 550), degrees)
    left, top, right, bottom = shape.bounds
    frame = Frame.around(Box(left, top, right - left, bottom - top), 1.0, (tuple(shape.exterior.coords),))
    assert frame.strip == pytest.approx((500, 500, 900, 100, degrees), abs=0.1)
    picture = pictures.read(slide, frame.strip, 512) / 255
    assert picture.shape[1::-1] == pytest.approx(frame.size, abs=1)
    for row in range(3):
        piece = picture[round(row * 100 * (1 + ROW_GAP)) :][:100]
        assert piece[50, [30, 270], 0] == pytest.approx([(row + 0.1) / 3, (row + 0.9) / 3], abs=0.02)
        assert piece[[10, 90], 150, 1] == pytest.approx([0.1, 0.9], abs=0.03)


@pytest.mark.parametrize(
    ("width_px", "mpp", "bar"),
    [
        (1000, 0.25, ("100 µm", 0.4)),
        (40_000, 0.5, ("10 mm", 0.5)),
        (100, 0.5, ("20 µm", 0.4)),
        (9, None, None),
    ],
)
def test_scale_bars(width_px, mpp, bar):
    assert Frame(Box(0, 0, width_px, 1), mpp).scale_bar == bar
