"""A linear classifier of codes, which is a weighted Hamming distance with a threshold."""

from typing import Annotated

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

BITS = 64
MAX_WEIGHT = 63
"""So that the four weights of half a byte add up to less than 256."""

type Floats = NDArray[np.float64]
_Weight = Annotated[int, msgspec.Meta(ge=-MAX_WEIGHT, le=MAX_WEIGHT)]


def signs(codes: NDArray[np.uint64]) -> Floats:
    """A row for each code, with 1 for each bit that is set and -1 for the others."""
    octets = codes.astype("<u8").view(np.uint8).reshape(-1, 8)
    return np.unpackbits(octets, axis=1, bitorder="little") * 2.0 - 1


class Classifier(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A code's distance is the sum of |weight| over the bits in which it differs from the weight's sign.

    The weights are whole numbers, so every machine and every route gives exactly the same distance.
    """

    weights: Annotated[tuple[_Weight, ...], msgspec.Meta(min_length=BITS, max_length=BITS)]
    limit: Annotated[int, msgspec.Meta(ge=-1, le=BITS * MAX_WEIGHT)]
    """The greatest distance of a tile that it takes."""
    softness: Annotated[float, msgspec.Meta(gt=0)]
    """The distance over which the odds of a score change by a factor of e."""

    def tables(self) -> NDArray[np.uint8]:
        """[half byte's place, its value] -> that half byte's part of the distance."""
        weights = np.reshape(self.weights, (16, 4))
        agreement = weights @ signs(np.arange(16, dtype=np.uint64))[:, :4].T
        return np.asarray((np.abs(weights).sum(1, keepdims=True) - agreement) / 2, np.uint8)

    def distances(self, codes: NDArray[np.uint64]) -> Floats:
        return self.distances_of_signs(signs(codes))

    def distances_of_signs(self, rows: Floats) -> Floats:
        weights = np.array(self.weights, np.float64)
        return np.asarray((np.abs(weights).sum() - rows @ weights) / 2)

    def scores(self, distances: ArrayLike) -> Floats:
        """From 0 to 1, and above a half within the limit: logistic((limit + 0.5 - distance) / softness)."""
        log_odds = np.subtract(self.limit + 0.5, distances) / self.softness
        return np.asarray((1 + np.tanh(log_odds / 2)) / 2)

    def in_bits(self, distances: ArrayLike) -> Floats:
        """Distances as if the weights of the bits in use averaged 1."""
        return np.multiply(distances, np.count_nonzero(self.weights) / max(np.abs(self.weights).sum(), 1))
