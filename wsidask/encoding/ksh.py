"""Kernel-based supervised hashing (Liu et al. 2012)."""

import numpy as np
from numpy.typing import NDArray

from wsidask.encoding.encoder import Features, Matrix
from wsidask.encoding.fitted_hash import Hash, kernel
from wsidask.encoding.linear_hashers import TrainingSet, lsh, principal_components
from wsidask.errors import InputError

ANCHORS, MOST_LABELLED, STEPS = 300, 3000, 20


def ksh(training: TrainingSet, bits: int) -> Hash:
    """One bit at a time, bring the codes' inner products near +bits for equal labels and -bits otherwise."""
    random = np.random.default_rng(0)
    labelled = random.permutation(np.flatnonzero(training.labels >= 0))[:MOST_LABELLED]
    classes, labels = np.unique(training.labels[labelled], return_inverse=True)
    if len(classes) < 2:
        raise InputError("--hasher ksh needs tiles with at least two different labels")
    features = training.features[labelled]
    if not np.ptp(features, axis=0).any():
        return lsh(training, bits)
    anchors = features[:ANCHORS].astype(np.float64)
    bandwidths = np.full(len(anchors), np.sqrt(features.var(0, dtype=np.float64).sum()))
    values = kernel(features, anchors, bandwidths)
    centre = values.mean(0, dtype=np.float64)
    variances, axes = principal_components(values - centre)
    whiten = axes / np.sqrt(variances + 1e-6 * variances[:1])
    inputs = ((values - centre) @ whiten).astype(np.float32)
    return Hash(centre, whiten @ _directions(inputs, labels, bits), np.zeros(bits), anchors, bandwidths)


def _directions(inputs: Features, labels: NDArray[np.intp], bits: int) -> Matrix:
    codes = np.zeros((bits, len(inputs)), np.float32)

    def residue(bit: Features) -> Features:
        """`(bits * S - codes.T @ codes) @ bit`, where S is +1 between equal labels and -1 otherwise."""
        alike = 2 * np.bincount(labels, bit)[labels] - bit.sum()
        return np.asarray(bits * alike - codes @ bit @ codes, np.float32)

    def gain(direction: Matrix) -> float:
        bit = np.sign(inputs @ direction.astype(np.float32))
        return float(bit @ residue(bit))

    def smoothed(direction: Matrix) -> Matrix:
        """Climb the gain, with a sigmoid for the sign."""
        velocity = np.zeros_like(direction)
        for _ in range(STEPS):
            soft = np.tanh(inputs @ direction.astype(np.float32))
            slope = (residue(soft) * (1 - soft**2)) @ inputs
            velocity = 0.7 * velocity + 0.3 * slope / (np.linalg.norm(slope) + 1e-12)
            direction = direction + velocity
        return direction

    relaxed = (np.array([residue(column) for column in inputs.T]) @ inputs).astype(np.float64)
    directions = np.empty((inputs.shape[1], bits))
    for bit in range(bits):
        spectral = np.linalg.eigh(relaxed)[1][:, -1]
        directions[:, bit] = max(spectral, smoothed(spectral), key=gain)
        codes[bit] = np.sign(inputs @ directions[:, bit])
        relaxed -= np.outer(codes[bit] @ inputs, codes[bit] @ inputs)
    return directions
