import cv2
import numpy as np
import pytest

from tests.search import plain
from tests.search.archives import flipped, found_in, hits_in, parts_of, random_matrix, uniform_matrix
from wsidask.matrix import CodeMatrix
from wsidask.search import DISTANCES, outline
from wsidask.search.shapes import window_shapes


def core_at(degrees, codes, side=24):
    """A slide of glass with a core through its centre, turned clockwise."""
    radians = np.radians(degrees)
    rows, columns = np.indices((side, side)) + 0.5 - side / 2
    along = np.floor(columns * np.cos(radians) + rows * np.sin(radians) + codes.shape[1] / 2).astype(int)
    across = np.floor(rows * np.cos(radians) - columns * np.sin(radians) + codes.shape[0] / 2).astype(int)
    tissue = (along >= 0) & (along < codes.shape[1]) & (across >= 0) & (across < codes.shape[0])
    return CodeMatrix(codes[across % codes.shape[0], along % codes.shape[1]], tissue)


@pytest.mark.parametrize("distance", DISTANCES)
def test_turned_windows_equal_the_plain_statement(distance):
    for seed, shape in enumerate([(1, 2), (1, 9), (5, 2), (2, 7), (12, 3)]):
        rng = np.random.default_rng([seed, DISTANCES.index(distance)])
        matrices = [random_matrix(rng, rng.integers(1, 15, 2), rng.choice([0.6, 1]), 9) for _ in range(4)]
        query = random_matrix(rng, shape, 0.95, 9)
        options = {"k": int(rng.choice([2, 30])), "distance": distance, "turn": True}
        parts = parts_of(matrices, [[2], [0], [3, 1]])
        assert hits_in(parts, query, **options) == plain.search(query, matrices, **options)


@pytest.mark.parametrize("own", [0, 45, 90])
@pytest.mark.parametrize("other", [0, 20, 45, 90, 120, 135])
def test_a_core_is_found_and_outlined_at_any_angle(own, other):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 2**64, (1, 8), np.uint64).repeat(2, 1).repeat(3, 0)
    marked, target = core_at(own, codes), flipped(rng, core_at(other, codes), 0.03)
    rows, columns = marked.tissue.nonzero()
    query = marked[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
    matrices = [random_matrix(rng, (24, 24), 1) for _ in range(5)] + [target]
    hit = found_in(parts_of(matrices, [range(6)]), query, turn=True).hits[0]
    assert (hit["slide"], hit["distance"] < 3) == (5, True)
    in_plain_window = own == 45 and not hit["angle"]  # a diagonal query's own rectangle is a large square
    assert in_plain_window or abs((hit["angle"] - other + own + 90) % 180 - 90) <= 23
    corners = outline(query, hit).astype(np.float32)
    inside = [
        cv2.pointPolygonTest(corners, (c + 0.5, r + 0.5), False) >= 0 for r, c in np.argwhere(target.tissue)
    ]
    assert np.mean(inside) > 0.5


def test_no_turned_window_is_larger_than_the_query():
    for shape in np.ndindex(9, 40):
        query = uniform_matrix(np.add(shape, 1), 0)
        shapes = window_shapes(query, True)
        assert (len(shapes) > 1) == (max(query.shape) >= 2 * min(query.shape))
        assert all(query.tiles / 2 <= shape.mask.sum() <= query.tiles for shape in shapes)


def test_the_plain_window_wins_a_tie_and_is_the_only_one_unless_asked():
    parts, query = (
        parts_of([uniform_matrix((9, 9), 1), uniform_matrix((6, 1), 0)], [[0, 1]]),
        uniform_matrix((1, 6), 0),
    )
    assert found_in(parts, query, k=2, turn=True).hits[["slide", "angle"]].tolist() == [(1, 90), (0, 0)]
    assert found_in(parts, query, k=1).hits[["slide", "angle"]].tolist() == [(0, 0)]
