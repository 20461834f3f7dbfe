"""Features to codes, with sums in a fixed order: BLAS would make a code depend on its batch."""

import numba
import numpy as np
from numpy.typing import NDArray

from wsidask.encoding.encoder import Features, Matrix


@numba.njit(cache=True, nogil=True)
def project(features: Features, centre: Matrix, directions: Matrix) -> Matrix:
    """`(features - centre) @ directions`."""
    result = np.zeros((len(features), directions.shape[1]))
    for row in range(len(features)):
        sums = result[row]
        for i in range(len(centre)):
            value, direction = features[row, i] - centre[i], directions[i]
            for j in range(len(sums)):
                sums[j] += value * direction[j]
    return result


def pack(bits: NDArray[np.bool_]) -> NDArray[np.uint64]:
    """Column j becomes bit j. Unused bits are zero."""
    padded = np.zeros((len(bits), 64), bool)
    padded[:, : bits.shape[1]] = bits
    return np.packbits(padded, axis=1, bitorder="little").view("<u8")[:, 0]
