from itertools import product

import numpy as np
import pytest

from wsidask.evaluation import metrics


@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ([1, 0, 1, 0], (1 + 2 / 3) / 2),
        ([0, 1, 0, 0, 1, 1], (1 / 2 + 2 / 5 + 3 / 6) / 3),
        ([1, 1], 1),
        ([0, 0], 0),
        ([], 0),
    ],
)
def test_average_precision(right, expected):
    assert metrics.average_precision(right) == pytest.approx(expected)


@pytest.mark.parametrize("hits", [0, 1, 2, 7])
@pytest.mark.parametrize("chance", [0, 0.3, 1])
def test_chance_average_precision_is_the_mean_over_all_lists(chance, hits):
    expected = sum(
        chance ** sum(right) * (1 - chance) ** (hits - sum(right)) * metrics.average_precision(right)
        for right in product([0, 1], repeat=hits)
    )
    assert metrics.chance_average_precision(chance, hits) == pytest.approx(expected)


def test_a_tied_vote_goes_to_the_best_hit():
    assert metrics.vote("abb") == "b"
    assert metrics.vote("cbaab") == "b"
    assert metrics.vote([]) is None


def test_recall_counts_each_slide_once_and_a_short_list_keeps_its_last_values():
    precision, recall = metrics.precision_recall([True, False, True, True], "abac", 4, depth=5)
    assert precision == pytest.approx([1, 1 / 2, 2 / 3, 3 / 4, 3 / 4])
    assert recall == pytest.approx([1 / 4, 1 / 4, 1 / 4, 2 / 4, 2 / 4])
    assert np.array_equal(metrics.precision_recall([], [], 4, depth=2), np.zeros((2, 2)))


def test_index_recall_forgives_ties_but_not_a_missed_better_hit():
    assert metrics.index_recall([1, 2, 2], [1, 2, 2]) == 1
    assert metrics.index_recall([2, 2, 2], [1, 2, 2]) == 2 / 3
    assert metrics.index_recall([], [1, 2]) == 0


def test_intervals_cover_the_truth_although_a_patients_queries_are_alike():
    random, patients, covered = np.random.default_rng(0), np.arange(40).repeat(10), 0
    for _ in range(200):
        ((low, high),) = metrics.bootstrap_intervals(random.random((40, 1))[patients], patients)
        covered += low <= 0.5 <= high
    assert 180 <= covered <= 198
    assert metrics.bootstrap_intervals([[1], [0]], [7, 7]) == [(None, None)]
