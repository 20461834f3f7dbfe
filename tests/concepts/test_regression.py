import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from tests.concepts.planted import SOUGHT, noisy
from wsidask.concepts.accuracy import _auc, cross_validate
from wsidask.concepts.neighbours import spread_marks
from wsidask.concepts.regression import Background, Mark, learn
from wsidask.concepts.suggestions import most_informative


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(("like", "unlike"), [(1, 0), (1, 1), (5, 0), (2, 40), (40, 2)])
def test_tissue_that_nobody_marked_is_left_out(rng, like, unlike):
    kinds = rng.integers(0, 4, 1000)
    codes = noisy(kinds, rng)
    marks = [Mark(noisy([SOUGHT if n < like else 1], rng), n < like) for n in range(like + unlike)]
    classifier = learn(marks, Background(codes))
    assert np.mean((classifier.distances(codes) <= classifier.limit) == (kinds == SOUGHT)) > 0.98


def test_accuracy_is_not_flattered_by_what_each_patient_s_tiles_share(rng):
    """Each patient has a look of their own and a label at random, so only memory could tell the labels."""
    patients, areas = np.arange(40).repeat(3), []
    background = Background(rng.integers(0, 2**64, 500, np.uint64))
    for _ in range(10):
        looks, labels = rng.integers(0, 2**64, 40, np.uint64), rng.random(40) < 0.5
        marks = [Mark(looks[[patient]], labels[patient]) for patient in patients]
        areas.append([cross_validate(marks, groups, 0, background).auc for groups in (range(120), patients)])
    by_mark, by_patient = np.mean(areas, axis=0)
    assert by_mark > 0.9
    assert by_patient == pytest.approx(0.5, abs=0.08)


def test_the_weighted_auc_is_scikit_learn_s(rng):
    scores, like, weights = rng.integers(0, 9, 99), rng.random(99) < 0.3, rng.random(99)
    shares = (weights * kind / (weights @ kind) for kind in (like, ~like))
    assert _auc(scores, *shares) == pytest.approx(roc_auc_score(like, scores, sample_weight=weights))


def test_suggestions_are_varied_and_go_round_the_patients(rng):
    kinds, even = np.arange(4).repeat(10), np.full(40, 0.5)
    codes, background = noisy(kinds, rng, 0.02), Background(noisy(kinds, rng))
    assert len(set(kinds[most_informative(codes, even, kinds * 0, codes[:0], background, 3)])) == 3
    one_doubtful = np.where(np.arange(40) == 17, 0.5, 0.9)
    assert most_informative(codes, one_doubtful, kinds * 0, codes[:0], background, 1) == [17]
    patients = np.array([0] * 36 + [1, 1, 2, 2])
    chosen = most_informative(codes, even, patients, codes[:0], background, 8)
    assert len(set(chosen)) == 8
    assert sorted(patients[chosen[:3]]) == [0, 1, 2]
    assert np.bincount(patients[chosen]).tolist() == [4, 2, 2]


def test_marks_spread_to_the_windows_that_resemble_them(rng):
    kinds = np.arange(2).repeat(20)
    marks = [Mark(noisy([kind] * 9, rng), kind == 0) for kind in (0, 0, 1, 1)]
    scores = spread_marks(marks, [noisy([kind] * 9, rng) for kind in kinds], np.full(40, 0.5))
    assert scores[:20].min() > 0.5 > scores[20:].max()
