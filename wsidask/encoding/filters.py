"""Compiled filters on one float32 plane. Each commutes with quarter turns and mirroring."""

import numpy as np
from numpy.typing import NDArray

from wsidask.encoding.compilers import step
from wsidask.encoding.encoder import Matrix

type Plane = NDArray[np.float32]
f32 = np.float32
STRIP = 512
"""Pixels whose responses fit the first-level cache together."""


@step
def smooth(plane: Plane) -> Plane:
    """The 3 x 3 binomial filter, with the edge repeated."""
    height, width = plane.shape
    result, sums = np.empty_like(plane), np.empty(width + 2, f32)
    for y in range(height):
        above, row, below, out = plane[max(y - 1, 0)], plane[y], plane[min(y + 1, height - 1)], result[y]
        for x in range(width):
            sums[x + 1] = above[x] + below[x] + f32(2) * row[x]
        sums[0], sums[-1] = sums[1], sums[-2]
        for x in range(width):
            out[x] = (sums[x] + sums[x + 2] + f32(2) * sums[x + 1]) * f32(1 / 16)
    return result


@step
def halve(plane: Plane) -> Plane:
    """The means of a square's 2 x 2 blocks. Of an odd side, the middle row and column are left out."""
    side, odd = divmod(len(plane), 2)
    result = np.empty((side, side), f32)
    for y in range(side):
        top = 2 * y + (odd if 2 * y >= side else 0)
        upper, lower, out = plane[top], plane[2 * y + 1 + (odd if 2 * y + 1 >= side else 0)], result[y]
        for x in range(side):
            left, right = 2 * x + (odd if 2 * x >= side else 0), 2 * x + 1 + (odd if 2 * x + 1 >= side else 0)
            out[x] = (upper[left] + upper[right] + lower[left] + lower[right]) * f32(0.25)
    return result


@step
def differentiate(plane: Plane, y: int, jet: Plane) -> None:
    """Fill `jet` with four rotation invariants of the inner pixels of row y.

    They are the slope, the sum and the difference of the principal curvatures, and by how much the
    curvature up the slope exceeds the curvature along the contour.
    """
    above, row, below = plane[y - 1], plane[y], plane[y + 1]
    for x in range(len(row) - 2):
        falling, rising = below[x + 2] - above[x], above[x + 2] - below[x]
        dx = (falling + rising + f32(2) * (row[x + 2] - row[x])) * f32(0.125)
        dy = (falling - rising + f32(2) * (below[x + 1] - above[x + 1])) * f32(0.125)
        across, down = row[x] + row[x + 2], above[x + 1] + below[x + 1]
        axial, diagonal = across - down, (above[x] + below[x + 2] - above[x + 2] - below[x]) * f32(0.5)
        steepness = dx * dx + dy * dy
        jet[0, x] = np.sqrt(steepness)
        jet[1, x] = across + down - f32(4) * row[x + 1]
        jet[2, x] = np.sqrt(axial * axial + diagonal * diagonal)
        jet[3, x] = (axial * (dx * dx - dy * dy) + f32(2) * diagonal * dx * dy) / (steepness + f32(1e-5))


@step
def average(values: Plane) -> np.float32:
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    return f32(total / len(values))


@step
def deviation(values: Plane) -> np.float32:
    mean, total = average(values), 0.0
    for i in range(len(values)):
        total += (values[i] - mean) ** 2
    return f32(np.sqrt(total / len(values)))


@step
def moments(rows: Plane, means: Matrix, covariance: Matrix) -> None:
    """Fill in the rows' means and add their covariance to a matrix of zeros."""
    count, length = rows.shape
    strip = np.zeros((count + 3, STRIP), f32)
    for i in range(count):
        means[i] = average(rows[i])
    for start in range(0, length, STRIP):
        size = min(STRIP, length - start)
        for i in range(count):
            values, mean, centred = rows[i, start : start + size], f32(means[i]), strip[i]
            for x in range(size):
                centred[x] = values[x] - mean
        for i in range(count):
            # Four sums at a time load each value of row i once.
            for j in range(0, i + 1, 4):
                a = b = c = d = f32(0)
                for x in range(size):
                    a += strip[i, x] * strip[j, x]
                    b += strip[i, x] * strip[j + 1, x]
                    c += strip[i, x] * strip[j + 2, x]
                    d += strip[i, x] * strip[j + 3, x]
                sums = (a, b, c, d)
                for k in range(min(4, i + 1 - j)):
                    covariance[i, j + k] += sums[k] / length
    for i in range(count):
        for j in range(i):
            covariance[j, i] = covariance[i, j]
