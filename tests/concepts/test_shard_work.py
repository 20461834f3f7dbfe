"""The kernels give what plain statements of their rules give."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from wsidask import CodeMatrix
from wsidask.concepts.classifier import MAX_WEIGHT, Classifier
from wsidask.concepts.shard_work import best_windows, cheapest, count_tiles, cut_windows
from wsidask.concepts.slide_kernels import Sought
from wsidask.matrix import Window
from wsidask.search import Part, Shard, pack

seeds = st.integers(0, 2**32)


def plain_distances(classifier, codes):
    """The sum of |weight| over the bits that are set where it is negative, or clear where it is positive."""
    return sum(
        abs(weight) * ((codes >> np.uint64(bit) & np.uint64(1)) != (weight > 0))
        for bit, weight in enumerate(classifier.weights)
    )


def drawn(seed, longest=24):
    rng = np.random.default_rng(seed)
    weights = rng.integers(-MAX_WEIGHT, MAX_WEIGHT + 1, 64)
    weights = [weights, np.sign(weights) * MAX_WEIGHT, weights * (rng.random(64) < 0.05)][seed % 3]
    classifier = Classifier(tuple(weights.tolist()), int(abs(weights).sum() * rng.uniform(0.3, 0.6)), 1.0)
    matrices = []
    for shape in rng.integers(1, longest, (6, 2)):
        tissue = rng.random(shape) < rng.uniform(0.2, 1.2)
        tissue.flat[rng.integers(tissue.size)] = True
        matrices.append(CodeMatrix(rng.integers(0, 2**64, shape, np.uint64), tissue))
    numbers = np.array([0, 1, -1, 3, 4, 5], np.int32)
    parts = [Part(Shard(pack(matrices[some])), numbers[some]) for some in (slice(4), slice(4, 6))]
    return rng, classifier, {n: matrices[n] for n in numbers.tolist() if n >= 0}, parts


@given(seeds)
@settings(max_examples=40)
def test_each_slide_s_count_and_best_tile_are_those_of_the_weighted_distance(seed):
    _, classifier, matrices, parts = drawn(seed, 40)
    counts = count_tiles(classifier, parts, None, 2)
    assert sorted(counts[:, 0]) == list(matrices)
    for number, taken, least, row, column in counts.tolist():
        matrix = matrices[number]
        distances = plain_distances(classifier, matrix.codes)
        assert np.array_equal(classifier.distances(matrix.codes.ravel()), distances.ravel())
        assert taken == (classifier.scores(distances[matrix.tissue]) > 0.5).sum()
        assert least == distances[matrix.tissue].min() == distances[row, column]
        assert matrix.tissue[row, column]


def plain_windows(classifier, sought, number, matrix):
    costs, candidates = abs(plain_distances(classifier, matrix.codes) - sought.target), []
    for kind, shape in enumerate(sought.shapes):
        rows, columns = np.minimum(shape, matrix.shape).tolist()
        for row, column in np.ndindex(matrix.shape[0] - rows + 1, matrix.shape[1] - columns + 1):
            cells = np.s_[row : row + rows, column : column + columns]
            if matrix.tissue[cells].sum() >= min(sought.fewest_tiles, matrix.tiles):
                cost = costs[cells][matrix.tissue[cells]].mean()
                candidates.append((cost, kind, row, column, rows, columns, cells))
    used, windows = np.zeros(matrix.shape, bool), []
    used[tuple(sought.marked[sought.marked[:, 0] == number, 1:].T)] = True
    for cost, _, *place, cells in sorted(candidates):
        if not used[cells].any():
            used[cells] = True
            windows.append((cost, number, *place))
    return windows[: sought.per_slide]


@given(seeds, st.integers(1, 12), st.integers(1, 4))
@settings(max_examples=60)
def test_the_best_windows_are_those_of_a_greedy_choice_over_all_windows(seed, count, per_slide):
    rng, classifier, matrices, parts = drawn(seed, 14)
    shapes = rng.integers(1, 6, (rng.integers(1, 3), 2))
    marked = np.array([(n, *rng.integers(0, matrices[n].shape)) for n in (0, 0, 4)])
    fewest, target = int(shapes[0].prod() + 1) // 2, classifier.limit * (seed % 2)
    sought = Sought(classifier.tables(), target, shapes, fewest, per_slide, marked, False)
    expected = sorted(
        w for n, matrix in matrices.items() for w in plain_windows(classifier, sought, n, matrix)
    )
    together = best_windows(sought, count, parts, None, 1)
    apart = cheapest([best_windows(sought, count, [part], None, 2) for part in parts], count)
    assert list(map(tuple, together.tolist())) == list(map(tuple, apart.tolist())) == expected[:count]


@given(seeds)
@settings(max_examples=20)
def test_a_cut_window_is_that_part_of_its_matrix(seed):
    rng, _, matrices, parts = drawn(seed)
    corners = {n: rng.integers(0, matrix.shape) for n, matrix in matrices.items()}
    windows = {n: Window(*c, *rng.integers(1, matrices[n].shape - c + 1)) for n, c in corners.items()}
    cut = cut_windows({n: [window] for n, window in windows.items()}, parts)
    assert cut == {(n, window): matrices[n][window.slices] for n, window in windows.items()}
