"""A fitted hash: features to codes. Its sums have a fixed order, where BLAS's depend on the batch."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsidask.encoding.compilers import compiled
from wsidask.encoding.encoder import Features, Matrix


class Hash(NamedTuple):
    """Bit j is set where `(x - centre) @ directions[:, j] > thresholds[j]`.

    With `anchors`, x is the Gaussian kernel between the features and each anchor.
    """

    centre: Matrix
    directions: Matrix
    thresholds: Matrix
    anchors: Matrix | None = None
    bandwidths: Matrix | None = None

    @property
    def dimensions(self) -> int:
        return len(self.centre) if self.anchors is None else self.anchors.shape[1]

    @property
    def consistent(self) -> bool:
        """Whether the shapes agree, which the compiled loops do not check."""
        inputs, bits = self.centre.size, self.thresholds.size
        shapes = (self.centre.shape, self.directions.shape, self.thresholds.shape)
        if shapes != ((inputs,), (inputs, bits), (bits,)) or bits > 64:
            return False
        if self.anchors is None or self.bandwidths is None:
            return self.anchors is self.bandwidths
        return self.anchors.shape[:-1] == self.bandwidths.shape == (inputs,)

    def codes(self, features: Features) -> NDArray[np.uint64]:
        return _codes(self._inputs(features), self.centre, self.directions, self.thresholds)

    def margins(self, features: Features) -> Matrix:
        """By how much each projection exceeds its threshold: a row for each tile, a column for each bit."""
        return (self._inputs(features) - self.centre) @ self.directions - self.thresholds

    def _inputs(self, features: Features) -> Features:
        if self.anchors is None or self.bandwidths is None:
            return features
        return kernel(features, self.anchors, self.bandwidths)


@compiled
def _codes(features: Features, centre: Matrix, directions: Matrix, thresholds: Matrix) -> NDArray[np.uint64]:
    codes, sums = np.zeros(len(features), np.uint64), np.empty(len(thresholds))
    for row in range(len(features)):
        sums[:] = 0
        for i in range(len(centre)):
            value, direction = features[row, i] - centre[i], directions[i]
            for bit in range(len(sums)):
                sums[bit] += value * direction[bit]
        for bit in range(len(sums)):
            codes[row] |= np.uint64(sums[bit] > thresholds[bit]) << np.uint64(bit)
    return codes


@compiled
def kernel(features: Features, anchors: Matrix, bandwidths: Matrix) -> Features:
    """`exp(-(|feature - anchor| / bandwidth) ** 2 / 2)` for each row and each anchor."""
    result = np.empty((len(features), len(anchors)), np.float32)
    for row in range(len(features)):
        for anchor in range(len(anchors)):
            squares = 0.0
            for i in range(anchors.shape[1]):
                squares += (features[row, i] - anchors[anchor, i]) ** 2
            result[row, anchor] = np.exp(-squares / (2 * bandwidths[anchor] ** 2))
    return result
