import pickle

import numpy as np
import pytest

from tests.search import plain
from tests.search.archives import (
    flipped,
    found_by_workers,
    found_in,
    hits_in,
    parts_of,
    random_matrix,
    rows_of,
    uniform_matrix,
)
from wsidask.errors import InputError
from wsidask.matrix import CodeMatrix
from wsidask.search import DISTANCES, MAX_K, ROUTES, Cap, Place, Request, search_parts


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("distance", DISTANCES)
def test_every_route_and_distance_equals_the_plain_statement(distance, route):
    for seed in range(12):
        rng = np.random.default_rng([seed, DISTANCES.index(distance), ROUTES.index(route)])
        bits = int(rng.choice([2, 5, 9, 64]))
        matrices = [
            random_matrix(rng, rng.integers(0, 17, 2), rng.choice([0, 0.3, 0.7, 1]), bits) for _ in range(7)
        ]
        query = random_matrix(rng, rng.integers(1, rng.choice([3, 6, 12]), 2), rng.choice([0.5, 1]), bits)
        query.tissue[0, 0] = True
        options = {
            "k": int(rng.choice([1, 4, 30])),
            "distance": distance,
            "route": route,
            "per_slide": int(rng.choice([1, 3, 100])),
            "caps": tuple(Cap(rng.integers(-1, 3, 7), int(rng.choice([1, 4]))) for _ in range(seed % 4)),
        }
        parts = parts_of(matrices, np.array_split(rng.permutation(7), rng.integers(1, 4)), left_out=[2])
        matrices[2] = None
        found = found_in(parts, query, threads=1 + seed % 2, **options)
        merged = found_by_workers([[part] for part in parts], query, **options)
        assert rows_of(found) == rows_of(merged) == plain.search(query, matrices, **options)
        assert found.exact == (route not in ("c1", "c2"))
        if route in ("c1", "c2"):
            proposals = sum(1 for _ in plain.windows(query, matrices, route=route))
            assert found.proposals == merged.proposals == proposals


@pytest.mark.parametrize("route", ["index", "c1", "c2"])
def test_the_same_through_posting_lists(tiny_lists, route):
    """The index may leave slides out, unless it says that it is exact."""
    exact = []
    for seed in range(12):
        rng = np.random.default_rng([seed, ROUTES.index(route)])
        matrices = [random_matrix(rng, rng.integers(3, 9, 2), 0.8, 14) for _ in range(rng.choice([4, 120]))]
        query = random_matrix(rng, rng.integers(1, 3, 2), 1, 14)
        parts = parts_of(matrices, np.array_split(rng.permutation(len(matrices)), 2))
        assert all(part.shard.lists for part in parts)
        found, expected = (
            found_in(parts, query, k=5, route=route, effort=0.1),
            plain.search(query, matrices, 5, route=route),
        )
        assert rows_of(found) == expected or (route == "index" and not found.exact)
        assert found.hits["distance"][:1].tolist() == [hit[-1] for hit in expected[:1]]
        exact.append(found.exact)
    assert set(exact) == {False, route == "index"}


@pytest.mark.parametrize("distance", DISTANCES)
@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (4, 4), (1, 14), (9, 8)])
def test_bounds_skip_no_hit(distance, shape):
    """Slides of near and far patches, so that whole slides and parts of slides are ruled out."""
    rng = np.random.default_rng([*shape, DISTANCES.index(distance)])
    kinds = rng.integers(0, 2**64, 3, np.uint64)
    matrices = []
    for slide in range(12):
        patches = kinds[rng.integers(slide % 2, 3, (3, 4))].repeat(7, 0).repeat(6, 1)
        matrices.append(flipped(rng, CodeMatrix(patches, rng.random(patches.shape) < 0.8), 0.04))
    query = flipped(rng, uniform_matrix(shape, kinds[0]), 0.04)
    parts = parts_of(matrices, [[slide] for slide in rng.permutation(12)])
    assert hits_in(parts, query, k=4, distance=distance) == plain.search(query, matrices, 4, distance)


@pytest.mark.parametrize("route", ROUTES)
def test_ties_go_to_the_earlier_slide_then_row_then_column(route):
    parts = parts_of([uniform_matrix((30, 4), 5)] * 6, [[5, 3], [4, 1], [2, 0]], left_out=[0])
    hits = hits_in(parts, uniform_matrix((2, 2), 5), k=4, route=route)
    assert hits == [(1, 0, 0, 2, 2, 0), (1, 0, 2, 2, 2, 0), (1, 2, 0, 2, 2, 0), (2, 0, 0, 2, 2, 0)]


@pytest.mark.parametrize("caps", [(), (Cap(np.zeros(6, np.int32), 3),)])
@pytest.mark.parametrize("route", ROUTES)
def test_the_own_place_wins_a_tie_and_only_a_tie(route, caps):
    matrices = [uniform_matrix((30, 4), 5) for _ in range(6)]
    matrices[4].codes[20:] = 7
    parts, query = parts_of(matrices, [[0, 1], [2, 3], [4, 5]]), uniform_matrix((2, 2), 5)
    hits = hits_in(parts, query, k=2, route=route, caps=caps, own=Place(4, 7, 1))
    assert hits == [(4, 7, 1, 2, 2, 0), (0, 0, 0, 2, 2, 0)]
    assert hits_in(parts, query, k=1, route=route, caps=caps, own=Place(4, 25, 1)) == hits[1:]


def test_crossing_caps_free_a_hit_that_one_shard_alone_would_drop():
    """Slide 1 would use up its patient's cap, but slide 0, in another shard, fills its site first."""
    matrices = [uniform_matrix((1, 1), code) for code in (0, 1, 3)]
    caps = Cap(np.array([0, 1, 1]), 1), Cap(np.array([0, 0, 1]), 1)
    shares = [parts_of(matrices, [[0]]), parts_of(matrices, [[1, 2]])]
    assert found_by_workers(shares, matrices[0], caps=caps).hits["slide"].tolist() == [0, 2]


def test_the_greatest_distance_is_still_a_hit():
    parts = parts_of([uniform_matrix((1, 1), 0)] * 2, [[0, 1]])
    hits = hits_in(parts, uniform_matrix((1, 1), 2**64 - 1), distance="inter-far")
    assert hits == [(0, 0, 0, 1, 1, 128), (1, 0, 0, 1, 1, 128)]


@pytest.mark.parametrize("route", ["c1", "c2"])
def test_a_code_that_shares_only_its_low_bits_proposes_nothing(route):
    parts = parts_of([uniform_matrix((5, 5), 2**40 + 9)], [[0]])
    found = found_in(parts, uniform_matrix((2, 2), 9), route=route)
    assert (len(found.hits), found.proposals) == (0, 0)


def test_sampling_keeps_the_same_share_of_c2_however_slides_are_sharded():
    rng = np.random.default_rng(0)
    matrices, query = [random_matrix(rng, (40, 40), 1, 4) for _ in range(4)], random_matrix(rng, (2, 2), 1, 4)
    every = {
        (slide, *box, float(bits)) for bits, slide, _, *box in plain.windows(query, matrices, route="c2")
    }
    results = []
    for groups in [[0, 1, 2, 3]], [[3, 0], [2], [1]]:
        parts = parts_of(matrices, groups)
        found = found_in(parts, query, 2, route="c2", sample=0.25)
        results.append((rows_of(found), found.proposals))
    assert results[0] == results[1]
    assert results[0][1] == pytest.approx(len(every) / 4, rel=0.1)
    assert set(results[0][0]) <= every
    assert results[0][0] != hits_in(parts, query, route="c2")


@pytest.mark.parametrize("options", [{"route": route} for route in ROUTES] + [{"whole": True}])
def test_nothing_to_search_gives_no_hits(options):
    glass = CodeMatrix(np.zeros((3, 3), np.uint64), np.zeros((3, 3), bool))
    for parts in [], parts_of([], [[]]), parts_of([glass, uniform_matrix((9, 9), 0)], [[0, 1]], left_out=[1]):
        assert hits_in(parts, uniform_matrix((2, 2), 0), 2, **options) == []


def test_requests_and_results_can_be_pickled():
    parts = parts_of([uniform_matrix((3, 3), 1)], [[0]])
    request = pickle.loads(pickle.dumps(Request(query=uniform_matrix((2, 2), 2))))
    assert rows_of(pickle.loads(pickle.dumps(search_parts(parts, request)))) == [(0, 0, 0, 2, 2, 2)]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"k": 0}, "k must be"),
        ({"k": 2.5}, "k must be"),
        ({"k": MAX_K + 1}, "at most 10,000 hits"),
        ({"per_slide": 0}, "per_slide must be"),
        ({"caps": (Cap(np.zeros(1, np.int32), -1),)}, "per_patient must be"),
        ({"distance": "nearest"}, "use one of near"),
        ({"route": "quick"}, "use one of auto, index"),
        ({"effort": float("nan")}, "effort must be"),
        ({"effort": "high"}, "effort must be"),
        ({"sample": 0}, "sample must be"),
        ({"query": CodeMatrix([[1]], [[False]])}, "no tissue"),
        ({"query": uniform_matrix((257, 256), 0)}, "whole slide"),
    ],
)
def test_a_bad_request_names_the_cause(options, cause):
    with pytest.raises(InputError, match=cause):
        Request(**{"query": uniform_matrix((1, 1), 0)} | options)
