"""The distance from an unhashed query, in which a bit that lies near its threshold counts little."""

from collections.abc import Sequence

import numpy as np

from wsidask.concepts.classifier import Floats, signs
from wsidask.search.blocks import Codes


def weighted_near(margins: Floats, windows: Sequence[Codes]) -> Floats:
    """For each window, the mean over the query's tiles of the weighted Hamming distance to its nearest.

    `margins` has a row for each query tile. A bit's weight is |margin| over that row's mean |margin|.
    """
    bits = margins.shape[1]
    weights = margins / np.abs(margins).mean(axis=1, keepdims=True).clip(1e-30)
    agreement = np.array([(signs(codes)[:, :bits] @ weights.T).max(axis=0).mean() for codes in windows])
    return np.asarray((bits - agreement) / 2)
