"""Which tiles are most worth marking next."""

import numpy as np

from wsidask.concepts.classifier import BITS, Floats, signs
from wsidask.concepts.one_thread import one_thread
from wsidask.concepts.regression import RIDGE, Background
from wsidask.search.blocks import Codes, Numbers


@one_thread()
def most_informative(
    candidates: Codes, scores: Floats, patients: Numbers, marked: Codes, background: Background, count: int
) -> list[int]:
    """The places of `count` candidates. Every patient gives one before any gives another.

    Each in turn is the one whose mark would most reduce the variance of the regression's predictions over
    the archive: x'VCVx / (1 + x'Vx), where V is the covariance of its weights and C that of the archive's
    bits. A tile like one that is already marked or chosen gains little, so the choice is varied.
    The gain is multiplied by the concept's doubt, (4 * score * (1 - score))⁴.
    """
    archive = background.moments
    rows, known = signs(candidates) - archive.mean, signs(marked) - archive.mean
    spread = np.linalg.solve(known.T @ known + RIDGE * np.eye(BITS), rows.T).T  # x'V, for each candidate
    doubts = (4 * scores * (1 - scores)) ** 4
    turns, chosen = np.zeros(len(rows)), list[int]()
    for _ in range(min(count, len(rows))):
        variances = 1 + np.einsum("ij,ij->i", spread, rows)
        gains = np.einsum("ij,ij->i", spread @ archive.covariance, spread) / variances
        best = int(np.where(turns == turns.min(), gains * doubts, -1).argmax())
        chosen.append(best)
        spread -= np.outer(rows @ spread[best] / variances[best], spread[best])
        turns += patients == patients[best]
        turns[best] = np.inf
    return chosen
