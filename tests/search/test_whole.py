import numpy as np

from tests.search import plain
from tests.search.archives import flipped, found_in, hits_in, parts_of, random_matrix
from wsidask.matrix import CodeMatrix
from wsidask.search import Cap, Place, distance_map


def test_small_slides_are_compared_by_the_inter_near_distance():
    rng = np.random.default_rng(0)
    query, *matrices = [random_matrix(rng, rng.integers(3, 17, 2), bits=10) for _ in range(12)]
    codes = query.codes[query.tissue]
    expected = [
        (slide, 0, 0, *m.shape, float(plain.distance_between(codes, m.codes[m.tissue], "inter-near")))
        for slide, m in enumerate(matrices)
    ]
    hits = hits_in(parts_of(matrices, [range(5), range(5, 11)]), query, whole=True, k=6, threads=2)
    assert hits == sorted(expected, key=lambda hit: hit[-1])[:6]


def test_mixed_tissue_is_matched_by_its_parts_and_not_by_its_average():
    rng = np.random.default_rng(0)
    kinds = rng.integers(0, 2**64, 3, np.uint64)
    average = kinds[0] & kinds[1] | kinds[1] & kinds[2] | kinds[0] & kinds[2]

    def slide(codes):
        return flipped(rng, CodeMatrix(np.tile(np.repeat(codes, 12), (36, 1))), 0.05)

    matrices = [slide([average] * 3) for _ in range(30)] + [slide(kinds[::-1]), slide(kinds[[1, 0, 2]])]
    hits = hits_in(parts_of(matrices, [range(32)]), slide(kinds), whole=True, k=2, route="index")
    assert {hit[0] for hit in hits} == {30, 31}


def test_a_slide_finds_itself_and_the_shortlist_keeps_the_best(simulated, parts):
    assert not found_in(parts, simulated[9], whole=True, k=5, route="index").exact
    hits = hits_in(parts, simulated[9], whole=True, k=5, route="index")
    assert hits[0] == (9, 0, 0, *simulated[9].shape, 0)
    assert hits == hits_in(parts, simulated[9], whole=True, k=5, route="scan")


def test_the_shortlist_reaches_enough_patients(simulated):
    patients = np.zeros(100, np.int32)
    patients[[40, 70]] = 1, 2
    options = {"whole": True, "k": 3, "route": "index", "caps": (Cap(patients, 1),)}
    hits = hits_in(parts_of(simulated, [range(100)]), simulated[9], **options)
    assert {hit[0] for hit in hits} == {9, 40, 70}


def test_a_slide_wins_a_tie_with_its_copy():
    matrix = random_matrix(np.random.default_rng(0), (9, 9))
    hits = hits_in(parts_of([matrix] * 3, [range(3)]), matrix, whole=True, k=2, own=Place(2, 0, 0))
    assert [hit[0] for hit in hits] == [2, 0]


def test_distance_map():
    rng = np.random.default_rng(0)
    query, matrix = random_matrix(rng, (3, 4)), random_matrix(rng, (9, 7))
    nearest = np.bitwise_count(matrix.codes[..., None] ^ query.codes[query.tissue]).min(axis=-1)
    expected = np.where(matrix.tissue, nearest, np.nan).astype(np.float32)
    np.testing.assert_array_equal(distance_map(query, matrix), expected, strict=True)
