"""The index route as a whole. These archives are small, so it is asked for by name."""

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
from wsidask.matrix import CodeMatrix
from wsidask.search import DISTANCES, Cap, Part, Shard, pack
from wsidask.search.shard import MATRIX_ARRAYS


@pytest.fixture(scope="module")
def by_organ(simulator, simulated):
    """Slides of one main tissue type lie together, as in an archive filled folder by folder."""
    order = np.argsort([simulator.types(number)[0][0] for number in range(600)], kind="stable")
    return parts_of(simulated, np.array_split(order, 20))


def check_recall(parts, queries, vouched=0.5, **options):
    """Every best hit and 98% of all hits are found, and for enough queries with no scan."""
    found, inexact = [], []
    for query in queries:
        truth, answer = (found_in(parts, query, route=route, **options) for route in ("scan", "index"))
        distances = answer.hits["distance"]
        assert (len(distances), distances[0]) == (len(truth.hits), truth.hits["distance"][0])
        assert not answer.exact or rows_of(answer) == rows_of(truth)
        found += list(distances <= truth.hits["distance"][-1])
        inexact.append(answer.route == "index" and not answer.exact)
    assert np.mean(found) >= 0.98
    assert np.mean(inexact) >= vouched


@pytest.mark.parametrize("kind", ["ordinary", "rare", "alien"])
@pytest.mark.parametrize("side", [1, 2, 3, 4, 16])
def test_recall_of_each_kind_and_size(simulator, parts, kind, side):
    check_recall(parts, simulator.queries(side, 3 if side > 4 else 8, kind))


def test_it_ranks_a_fraction_of_the_windows(simulator, parts):
    query = simulator.queries(4, 1, "rare")[0]
    index, scan = (found_in(parts, query, route=route) for route in ("index", "scan"))
    assert 0 < index.proposals < scan.proposals / 3


def test_recall_when_the_hits_lie_in_few_shards(simulator, by_organ):
    check_recall(by_organ, simulator.queries(4, 12))


def test_recall_on_many_small_slides(simulator, simulated):
    pieces = [
        matrix[row : row + 12, column : column + 12]
        for matrix in simulated[:120]
        for row in range(0, matrix.shape[0], 12)
        for column in range(0, matrix.shape[1], 12)
    ]
    pieces = [piece for piece in pieces if piece.tiles]
    check_recall(parts_of(pieces, [range(len(pieces))]), simulator.queries(2, 10))


def test_recall_with_filters_caps_turning_and_many_hits(simulator, parts):
    queries, numbers = simulator.queries(3, 4), np.arange(600, dtype=np.int32)
    check_recall([part.among(numbers % 2 == 0) for part in parts], queries)
    check_recall([part.among(numbers % 50 == 0) for part in parts], queries, vouched=0)
    check_recall(parts, queries, caps=(Cap(numbers // 3, 1), Cap(numbers % 7, 4)))
    check_recall(parts, queries, k=100)
    check_recall(parts, queries, vouched=0, k=1000)
    check_recall(parts, [query[:2] for query in simulator.queries(8, 3)], turn=True)


@pytest.mark.parametrize("side", [1, 2, 4])
def test_recall_on_codes_with_no_smoothness(simulated, side):
    rng = np.random.default_rng(side)
    real = np.concatenate([matrix.codes[matrix.tissue][::20] for matrix in simulated])
    for pool in real, rng.integers(0, 2**64, 2**17, np.uint64):
        matrices = [CodeMatrix(codes) for codes in rng.permutation(pool)[: 300 * 400].reshape(300, 20, 20)]
        queries = [flipped(rng, CodeMatrix(rng.choice(pool, (side, side))), 0.1) for _ in range(6)]
        check_recall(parts_of(matrices, [range(300)]), queries, vouched=0)


@pytest.mark.parametrize("distance", DISTANCES)
def test_hits_have_their_true_distance(simulator, simulated, parts, distance):
    query = simulator.queries(5, 1)[0]
    hits = hits_in(parts, query, route="index", distance=distance, effort=0.3)
    assert len(hits) == 20
    assert hits == sorted(hits, key=lambda hit: (hit[-1], hit))
    for slide, row, column, rows, columns, bits in hits:
        window = simulated[slide][row : row + rows, column : column + columns]
        assert bits == float(
            plain.distance_between(query.codes[query.tissue], window.codes[window.tissue], distance)
        )


@pytest.mark.parametrize("seed", range(12))
def test_any_sharing_of_the_shards_gives_the_same_k_hits(simulator, by_organ, seed):
    rng = np.random.default_rng(seed)
    options = {
        "k": int(rng.choice([1, 5, 20, 30])),
        "per_slide": int(rng.choice([1, 3, 8])),
        "caps": (Cap(np.arange(600) // 10, 2), Cap(np.arange(600) % 40, 1))[: seed % 3],
        "effort": float(rng.choice([0.2, 0.4])),
        "route": "index",
    }
    query = simulator.queries((1, 2, 4, 11)[seed % 4], 3)[seed // 4]
    together = found_in(by_organ, query, **options)
    assert (together.route, len(set(rows_of(together)))) == ("index", options["k"])
    for workers in 1, 3, 20:
        shuffled = [by_organ[number] for number in rng.permutation(20)]
        merged = found_by_workers([shuffled[first::workers] for first in range(workers)], query, **options)
        assert (rows_of(merged), merged.proposals) == (rows_of(together), together.proposals)


@pytest.mark.parametrize("options", [{"effort": 0.01}, {"effort": 0.1}, {"rough": True}])
def test_a_light_search_still_gives_k_hits_and_finds_a_copy(simulated, parts, options):
    row, column = np.argwhere(simulated[3].tissue)[200]
    found = found_in(parts, simulated[3][row : row + 3, column : column + 3], route="index", **options)
    assert (len(found.hits), found.hits[0]["distance"], found.exact) == (20, 0, False)


def test_it_widens_until_it_has_every_hit_there_is(simulator, parts):
    patients = np.zeros(600, np.int32)
    patients[[17, 400]] = 1, 2
    hits = hits_in(parts, simulator.queries(2, 1)[0], route="index", caps=(Cap(patients, 2),))
    assert sorted(patients[hit[0]] for hit in hits) == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize(("side", "rate"), [(1, 0), (2, 0.05), (4, 0), (4, 0.02), (16, 0.02)])
def test_a_copy_is_found_among_uniformly_random_codes(side, rate):
    rng = np.random.default_rng(side)
    matrices = [random_matrix(rng, (40, 40), 1) for _ in range(100)]
    query = flipped(rng, matrices[23][7 : 7 + side, 18 : 18 + side], rate)
    hits = hits_in(parts_of(matrices, [range(100)]), query, route="index")
    assert (len(hits), hits[0][:3]) == (20, (23, 7, 18))


def test_one_code_everywhere():
    parts = parts_of([uniform_matrix((40, 40), 3)] * 100, [range(100)])
    for code, bits in (3, 0), (0, 2):
        hits = hits_in(parts, uniform_matrix((4, 4), code), route="index")
        assert [hit[-1] for hit in hits] == [bits] * 20


def test_queries_with_hot_codes(simulator, parts):
    queries = simulator.queries(4, 4)
    for query, hot_tiles in zip(queries, [1, 3, 8, 16], strict=True):
        query.codes.flat[:hot_tiles] = simulator.hot_codes[1]
    check_recall(parts, queries, vouched=0)


def test_shards_with_no_lists_are_searched_exactly_beside_the_others(simulator, simulated, parts):
    query = simulator.queries(2, 1)[0]
    old = pack([*simulated[:30], CodeMatrix(query.codes ^ np.uint64(2**64 - 1 >> 58), query.tissue)])
    mixed = [
        *parts,
        Part(Shard({name: old[name] for name in MATRIX_ARRAYS}), np.arange(600, 631, dtype=np.int32)),
    ]
    check_recall(mixed, simulator.queries(2, 10))
    assert hits_in(mixed, query, route="index")[0][0] == 630
    assert found_in(mixed[-1:], query, route="index").exact


def test_auto_scans_a_small_archive_and_takes_the_index_in_a_large_one(simulator, parts):
    query = simulator.queries(4, 1, "rare")[0]
    large = [Part(part.shard, part.slides + 600 * copy) for part in parts for copy in range(2)]
    small, indexed, far = (
        found_in(parts, query),
        found_in(large, query),
        found_in(large, query, distance="far"),
    )
    assert [(found.route, found.exact) for found in (small, indexed, far)] == [
        ("scan", True),
        ("index", False),
        ("scan", True),
    ]
