import numpy as np
import pytest

from tests.search import plain
from tests.search.archives import parts_of, random_matrix, request_for, rows_of
from wsidask.search import DISTANCES, ROUTES, merge, search


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("distance", DISTANCES)
def test_every_route_and_distance_equals_the_plain_statement(distance, route):
    for seed in range(20):
        rng = np.random.default_rng([seed, DISTANCES.index(distance), ROUTES.index(route)])
        bits = int(rng.choice([2, 5, 9, 64]))
        matrices = [
            random_matrix(rng, rng.integers(0, 17, 2), rng.choice([0, 0.3, 0.7, 1]), bits) for _ in range(7)
        ]
        query = random_matrix(rng, rng.integers(1, rng.choice([3, 6, 12]), 2), rng.choice([0.5, 1]), bits)
        query.tissue[0, 0] = True
        patients = rng.integers(-1, 3, 7).astype(np.int32)
        options = {
            "k": int(rng.choice([1, 4, 30])),
            "distance": distance,
            "route": route,
            "per_slide": int(rng.choice([1, 3, 100])),
            "per_patient": [None, 1, 4][seed % 3],
        }
        parts = parts_of(matrices, np.array_split(rng.permutation(7), rng.integers(1, 4)), left_out=[2])
        matrices[2] = None
        request = request_for(parts, query, **options)
        found = search(parts, request, patients, threads=1 + seed % 2)
        merged = merge([search([part], request, patients, 1) for part in parts], request, patients)
        assert (
            rows_of(found) == rows_of(merged) == plain.search(query, matrices, patients=patients, **options)
        )
        if route in ("c1", "c2"):
            proposals = sum(1 for _ in plain.windows(query, matrices, route=route))
            assert found.proposals == merged.proposals == proposals
