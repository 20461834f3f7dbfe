"""The hashers that threshold projections: LSH, thresholded PCA and ITQ."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from wsidask.encoding.encoder import Features, Matrix
from wsidask.encoding.fitted_hash import Hash

ITQ_STEPS = 50


@dataclass(frozen=True)
class TrainingSet:
    """What a hasher learns from. A label of -1 is none."""

    features: Features
    labels: NDArray[np.int64]
    whitening: float = 0
    slide_count: int = 1

    @cached_property
    def centre(self) -> Matrix:
        return np.asarray(self.features.mean(0, dtype=np.float64))

    @cached_property
    def centred(self) -> Matrix:
        return self.features - self.centre

    @cached_property
    def components(self) -> tuple[Matrix, Matrix]:
        return principal_components(self.centred)

    def hash(self, directions: Matrix, bits: int, thresholds: Matrix | None = None) -> Hash:
        """A hash on these directions, then on random ones if the rows vary in fewer than `bits`."""
        learned = directions.shape[1]
        random = np.random.default_rng(0).normal(size=(len(self.centre), bits - learned))
        thresholds = np.zeros(learned) if thresholds is None else thresholds
        return Hash(self.centre, np.hstack([directions, random]), np.pad(thresholds, (0, bits - learned)))


def principal_components(centred: Matrix) -> tuple[Matrix, Matrix]:
    """The variances, largest first, and the axes as columns, of the directions in which the rows vary."""
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    real = variances > 1e-10 * variances[-1]
    return variances[real][::-1], axes[:, real][:, ::-1]


def lsh(training: TrainingSet, bits: int) -> Hash:
    """Random hyperplanes through the mean (Charikar 2002)."""
    return training.hash(np.empty((len(training.centre), 0)), bits)


def tpca(training: TrainingSet, bits: int) -> Hash:
    """The signs of the leading principal components."""
    return training.hash(training.components[1][:, :bits], bits)


def itq(training: TrainingSet, bits: int) -> Hash:
    """Those components, turned to lie as near the cube's corners as they can (Gong et al. 2013)."""
    return training.hash(itq_directions(training, bits, training.whitening), bits)


def itq_directions(training: TrainingSet, bits: int, whitening: float) -> Matrix:
    variances, axes = training.components
    axes = axes[:, :bits] * (variances[:bits] / variances[:1]) ** (-whitening / 2)
    points = (training.centred @ axes).astype(np.float32)
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(axes.shape[1],) * 2))[0].astype(np.float32)
    for _ in range(ITQ_STEPS):
        left, _, right = np.linalg.svd(points.T @ np.copysign(np.float32(1), points @ rotation))
        rotation = left @ right
    return np.asarray(axes @ rotation)
