import numpy as np
import pytest

from tests.search import plain
from tests.search.archives import (
    flipped,
    hits_in,
    parts_of,
    random_matrix,
    request_for,
    rows_of,
    uniform_matrix,
)
from wsidask.matrix import CodeMatrix
from wsidask.search import DISTANCES, Part, choose_route, merge, search


@pytest.fixture(scope="module")
def parts(simulated):
    return parts_of(simulated, np.array_split(np.random.default_rng(0).permutation(600), 5))


@pytest.fixture(scope="module")
def by_organ(simulator, simulated):
    """Slides of one main tissue type lie together, as in an archive filled folder by folder."""
    order = np.argsort([simulator.types(number)[0][0] for number in range(600)], kind="stable")
    return parts_of(simulated, np.array_split(order, 20))


def recall(parts, queries, **options):
    found = []
    for query in queries:
        last = hits_in(parts, query, route="scan", **options)[-1][-1]
        found += [hit[-1] <= last for hit in hits_in(parts, query, route="index", **options)]
    return sum(found) / (options.get("k", 20) * len(queries))


@pytest.mark.parametrize("side", [1, 2, 4, 8, 14])
def test_recall_while_ranking_a_fraction_of_the_windows(simulator, parts, side):
    queries = simulator.queries(side, 8)
    assert recall(parts, queries) >= 0.95
    index, scan = (search(parts, request_for(parts, queries[0], route=r), None, 1) for r in ("index", "scan"))
    assert 0 < index.proposals < scan.proposals / 3


def test_recall_when_the_hits_lie_in_few_shards(simulator, by_organ):
    assert recall(by_organ, simulator.queries(4, 12), effort=0.3) >= 0.95


def test_recall_on_many_small_slides(simulator, simulated):
    pieces = [
        matrix[row : row + 12, column : column + 12]
        for matrix in simulated[:250]
        for row in range(0, matrix.shape[0], 12)
        for column in range(0, matrix.shape[1], 12)
    ]
    pieces = [piece for piece in pieces if piece.tiles > 40]
    assert recall(parts_of(pieces, [range(len(pieces))]), simulator.queries(2, 10), effort=0.5) >= 0.95


def test_recall_under_a_filter_and_for_many_hits(simulator, parts):
    queries = simulator.queries(3, 4)
    for kept in 2, 50:
        assert (
            recall([Part(p.shard, np.where(p.slides % kept, -1, p.slides)) for p in parts], queries) >= 0.95
        )
    assert recall(parts, queries, k=100, per_slide=1, effort=0.25) >= 0.95


@pytest.mark.parametrize("distance", DISTANCES)
def test_hits_have_their_true_distance(simulator, simulated, parts, distance):
    query = simulator.queries(5, 1)[0]
    hits = hits_in(parts, query, route="index", distance=distance, effort=0.1)
    assert len(hits) == 20
    assert hits == sorted(hits, key=lambda hit: (hit[-1], hit))
    for slide, row, column, rows, columns, bits in hits:
        window = simulated[slide][row : row + rows, column : column + columns]
        assert bits == float(
            plain.distance_between(query.codes[query.tissue], window.codes[window.tissue], distance)
        )


@pytest.mark.parametrize("seed", range(24))
def test_any_grouping_of_the_shards_gives_the_same_k_hits(simulator, by_organ, seed):
    rng = np.random.default_rng(seed)
    options = {
        "k": int(rng.choice([1, 5, 20, 30])),
        "per_slide": int(rng.choice([1, 3, 50])),
        "per_patient": [None, 1, 2][seed % 3],
        "effort": float(rng.choice([0.001, 0.02, 0.1])),
    }
    patients = np.empty(600, np.int32)
    patients[np.concatenate([part.slides for part in by_organ])] = np.arange(600) // 10
    query = simulator.queries((1, 2, 4, 11)[seed % 4], 6)[seed // 4]
    request = request_for(by_organ, query, route="index", **options)
    together = search(by_organ, request, patients, 1)
    assert len(together.hits) == request.k == len(set(rows_of(together)))
    for groups in 1, 3, 20:
        shuffled = [by_organ[number] for number in rng.permutation(20)]
        founds = [search(shuffled[first::groups], request, patients, 2) for first in range(groups)]
        merged = merge(founds, request, patients)
        assert (rows_of(merged), merged.proposals) == (rows_of(together), together.proposals)


def test_it_widens_until_it_has_every_hit_there_is(simulator, parts):
    patients = np.zeros(600, np.int32)
    patients[[17, 400]] = 1, 2
    hits = hits_in(parts, simulator.queries(2, 1)[0], patients, route="index", per_patient=2, effort=0.05)
    assert sorted(patients[hit[0]] for hit in hits) == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize(("side", "rate"), [(1, 0), (4, 0), (4, 0.02), (16, 0.02)])
def test_a_copy_is_found_among_uniformly_random_codes(side, rate):
    rng = np.random.default_rng(side)
    matrices = [random_matrix(rng, (40, 40), 1) for _ in range(300)]
    query = flipped(rng, matrices[123][7 : 7 + side, 18 : 18 + side], rate)
    hits = hits_in(parts_of(matrices, [range(300)]), query, route="index", effort=0.05)
    assert (len(hits), hits[0][:3]) == (20, (123, 7, 18))


def test_one_code_everywhere():
    parts = parts_of([uniform_matrix((40, 40), 3)] * 300, [range(300)])
    for code, bits in (3, 0), (0, 2):
        hits = hits_in(parts, uniform_matrix((4, 4), code), route="index", effort=0.05)
        assert [hit[-1] for hit in hits] == [bits] * 20


def test_slides_too_small_or_scattered_for_summaries_are_still_searched(simulator, simulated):
    query = simulator.queries(1, 1)[0]
    scattered = CodeMatrix(np.full((80, 80), query.codes[0, 0] ^ np.uint64(31)), np.zeros((80, 80), bool))
    scattered.tissue[::8, ::8] = True
    tiny = CodeMatrix(query.codes ^ np.uint64(15))
    parts = parts_of([*simulated[:100], tiny, scattered], [range(102)])
    assert [hit[0] for hit in hits_in(parts, query, route="index", effort=0.01, k=3)] == [100, 101, 101]


@pytest.mark.parametrize(
    ("options", "route"),
    [
        ({}, "index"),
        ({"eligible_tiles": 5 * 10**6}, "scan"),
        ({"eligible_tiles": 5 * 10**6, "tiles": 5 * 10**6}, "index"),
        ({"eligible_tiles": 10**6, "tiles": 10**6}, "scan"),
        ({"effort": 1000}, "scan"),
        ({"k": 10_000}, "scan"),
        ({"distance": "far"}, "scan"),
    ],
)
def test_auto_takes_the_index_only_where_it_pays(options, route):
    usual = {"distance": "near", "tiles": 5 * 10**8, "eligible_tiles": 5 * 10**8, "k": 20, "effort": 1}
    assert choose_route(uniform_matrix((4, 4), 0), **usual | options) == route
