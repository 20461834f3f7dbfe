"""Binary factor analysis and the binary autoencoder (Carreira-Perpiñán and Raziperchikolaei 2015).

Both start from ITQ's codes, here of -1 and +1, and seek codes from which a linear decoder rebuilds the
features.
"""

import numpy as np

from wsidask.encoding.encoder import Features
from wsidask.encoding.fitted_hash import Hash
from wsidask.encoding.linear_hashers import TrainingSet, itq_directions

COMPONENTS = 256
"""The encoder reads, and the decoder rebuilds, at most this many principal components."""
BFA_STEPS = 8
PENALTIES = 1e-5 * 3.0 ** np.arange(7)


def bfa(training: TrainingSet, bits: int) -> Hash:
    """Alternate between the decoder and free codes, then fit the encoder to those codes."""
    problem = _Problem(training, bits)
    codes = problem.encode(problem.start)
    for _ in range(BFA_STEPS):
        codes = problem.improve(codes, 0)
    return problem.hash(problem.separate(codes, problem.start))


def ba(training: TrainingSet, bits: int) -> Hash:
    """The method of auxiliary coordinates: a growing penalty draws free codes and the encoder's together."""
    problem = _Problem(training, bits)
    encoders = [problem.start]
    codes = problem.encode(problem.start)
    for penalty in PENALTIES:
        codes = problem.improve(codes, np.float32(penalty) * problem.encode(encoders[-1]))
        encoders.append(problem.separate(codes, encoders[-1]))
    return problem.hash(min(encoders, key=problem.error))


class _Problem:
    """`targets` have a total variance of 1. `inputs` are the same components, white, and a column of ones."""

    def __init__(self, training: TrainingSet, bits: int) -> None:
        self.training, self.bits = training, bits
        variances, axes = training.components[0][:COMPONENTS], training.components[1][:, :COMPONENTS]
        self.whiten = axes / np.sqrt(variances)
        white = (training.centred @ self.whiten).astype(np.float32)
        self.targets = white * np.sqrt(variances / variances.sum()).astype(np.float32)
        self.inputs = _with_ones(white)
        weights = np.sqrt(variances)[:, None] * (axes.T @ itq_directions(training, bits, 0))
        weights *= 2 / np.linalg.norm(weights, axis=0)
        self.start: Features = np.pad(weights, ((0, 1), (0, 0))).astype(np.float32)

    def encode(self, encoder: Features) -> Features:
        return np.where(self.inputs @ encoder > 0, np.float32(1), np.float32(-1))

    def decoder(self, codes: Features) -> Features:
        """The least-squares weights, whose last row is the intercept."""
        known = _with_ones(codes)
        gram = known.T @ known + 1e-3 * np.eye(known.shape[1])
        return np.linalg.solve(gram, known.T @ self.targets).astype(np.float32)

    def error(self, encoder: Features) -> float:
        codes = self.encode(encoder)
        return float(np.square(self.targets - _with_ones(codes) @ self.decoder(codes)).sum(dtype=np.float64))

    def improve(self, codes: Features, pull: Features | float) -> Features:
        """Fit the decoder, then set each bit in turn to what lowers `error - 2 * pull * code`."""
        decoder = self.decoder(codes)
        weights, codes = decoder[:-1], codes.copy()
        gains = (self.targets - decoder[-1]) @ weights.T + pull
        overlaps = weights @ weights.T
        np.fill_diagonal(overlaps, 0)
        for bit in 2 * list(range(len(overlaps))):
            codes[:, bit] = np.where(gains[:, bit] > codes @ overlaps[bit], 1, -1)
        return codes

    def separate(self, codes: Features, encoder: Features) -> Features:
        """A linear SVM a bit: Nesterov's descent on the squared hinge. White inputs allow a step of 1."""
        ahead = encoder
        for step in range(15):
            slack = codes * np.maximum(1 - codes * (self.inputs @ ahead), 0)
            previous, encoder = encoder, 0.999 * ahead + self.inputs.T @ slack / len(codes)
            ahead = encoder + step / (step + 3) * (encoder - previous)
        return encoder

    def hash(self, encoder: Features) -> Hash:
        return self.training.hash(self.whiten @ encoder[:-1], self.bits, -encoder[-1].astype(np.float64))


def _with_ones(values: Features) -> Features:
    return np.pad(values, ((0, 0), (0, 1)), constant_values=1)
