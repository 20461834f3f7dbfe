"""A hash that learns, without labels, to tell each tile's nearest neighbours from all other tiles."""

import numpy as np
from numpy.typing import NDArray

from wsidask.encoding.encoder import Features
from wsidask.encoding.fitted_hash import Hash
from wsidask.encoding.linear_hashers import TrainingSet, itq, itq_directions

COMPONENTS, WHITENING = 160, 0.9
FEWEST_SLIDES, FEWEST_ROWS = 200, 1000
"""From fewer, it learns to tell the slides or rows apart, and finds like tissue less well than ITQ."""
ROWS_A_NEIGHBOUR, ROWS_A_STEP, MOST_STEPS = 600, 20, 200
BATCH, RATE = 512, 0.01
SHARPNESS = 2
"""A soft bit is the tanh of its projection, whose deviation is about this."""
TEMPERATURE = 0.1
"""Lower favours finding the same place again; higher, the same kind of tissue."""


def contrastive(training: TrainingSet, bits: int) -> Hash:
    """Start from ITQ's hyperplanes, and descend the InfoNCE loss of soft codes of neighbouring rows."""
    variances, axes = training.components[0][:COMPONENTS], training.components[1][:, :COMPONENTS]
    if training.slide_count < FEWEST_SLIDES or len(training.features) < FEWEST_ROWS or not len(variances):
        return itq(training, bits)
    scales = (variances / variances[0]) ** (-WHITENING / 2)
    points = _unit(training.centred @ (axes * scales), 1) * (SHARPNESS * len(scales) ** 0.5)
    neighbours = nearest(points, -(-len(points) // ROWS_A_NEIGHBOUR))
    planes = _unit(axes.T @ itq_directions(training, bits, WHITENING) / scales[:, None], 0)
    steps = min(len(points) // ROWS_A_STEP, MOST_STEPS)
    random, momentum = np.random.default_rng(0), np.zeros_like(planes)
    for step in range(steps):
        rows = random.permutation(len(points))[:BATCH]
        partners = neighbours[rows, random.integers(neighbours.shape[1], size=len(rows))]
        slope = gradient(planes, points[rows], points[partners])
        momentum = 0.9 * momentum + 0.1 * _unit(slope, None) * slope.size**0.5
        planes = _unit(planes - RATE * (1 - step / steps) * momentum, 0)
    return training.hash((axes * scales) @ planes, bits)


def gradient(planes: Features, rows: Features, partners: Features) -> Features:
    """Of the cross-entropy with which each row's soft code picks out its partner's, up to a factor."""
    codes, others = np.tanh(rows @ planes), np.tanh(partners @ planes)
    errors = np.exp(codes @ others.T / (TEMPERATURE * planes.shape[1]))
    errors /= errors.sum(1, keepdims=True)
    errors[np.diag_indices(len(rows))] -= 1
    by_rows, by_partners = errors @ others * (1 - codes**2), errors.T @ codes * (1 - others**2)
    return np.asarray(rows.T @ by_rows + partners.T @ by_partners)


def nearest(points: Features, count: int) -> NDArray[np.intp]:
    """For each of these points of one length, the numbers of the `count` nearest others."""
    found = np.empty((len(points), count), np.intp)
    for start in range(0, len(points), BATCH):
        closeness = points[start : start + BATCH] @ points.T
        np.fill_diagonal(closeness[:, start:], -np.inf)
        found[start : start + BATCH] = np.sort(np.argpartition(closeness, -count)[:, -count:])
    return found


def _unit(values: NDArray[np.floating], axis: int | None) -> Features:
    lengths = np.linalg.norm(values, axis=axis, keepdims=True)
    return np.asarray(values / np.where(lengths, lengths, 1), np.float32)
