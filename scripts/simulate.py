"""A simulated archive of code matrices. Run it to print the statistics that it is built to match.

A tile's code is the signs of 64 random projections of a hidden 32-dimensional vector, which is the sum of
its tissue type, its slide's shift, a field that varies smoothly over the slide, and noise.
"""

import cv2
import numba
import numpy as np

from wsidask.matrix import CodeMatrix

DIMENSIONS = 32
TYPES = 40
MEAN_TILES = 5000
FILL = 0.35
TYPE_VARIANCE, SHIFT_VARIANCE, FIELD_VARIANCE, NOISE_VARIANCE = 0.42, 0.38, 0.11, 0.09
FIELD_STEP = 6
HOT_CODES = 5
FIRST_OUTSIDER = 10**7


@numba.njit(nogil=True)
def _signs(tissue, kinds, centres, knots, noise, draws):
    codes = np.zeros(tissue.shape, np.uint64)
    for row in range(tissue.shape[0]):
        top, down = row // FIELD_STEP, np.float32(row % FIELD_STEP / FIELD_STEP)
        for column in range(tissue.shape[1]):
            if not tissue[row, column]:
                continue
            left, across = column // FIELD_STEP, np.float32(column % FIELD_STEP / FIELD_STEP)
            kind, draw, code = kinds[row, column], draws[row, column], 0
            for bit in range(64):
                upper = knots[top, left, bit] + across * (knots[top, left + 1, bit] - knots[top, left, bit])
                lower = knots[top + 1, left, bit]
                lower += across * (knots[top + 1, left + 1, bit] - lower)
                value = centres[kind, bit] + upper + down * (lower - upper)
                value += noise[draw & 1023, bit] + noise[draw >> 10 & 1023, bit] - noise[draw >> 20, bit]
                code |= np.int64(value > 0) << bit
            codes[row, column] = code
    return codes


def _smooth(rng, shape, knots):
    return cv2.resize(
        rng.standard_normal((knots, knots), np.float32), shape[::-1], None, 0, 0, cv2.INTER_CUBIC
    )


class Simulator:
    """Slides by number. Each depends only on the seed and its own number."""

    def __init__(self, seed=0):
        self.seed = seed
        rng = np.random.default_rng(seed)
        projection = rng.standard_normal((DIMENSIONS, 64))
        projection /= np.linalg.norm(projection, axis=0)
        self._pool = (rng.standard_normal((2**16, DIMENSIONS)) @ projection).astype(np.float32)
        self._projection = projection.astype(np.float32)
        self._types = self._vectors(rng, TYPES) * TYPE_VARIANCE**0.5
        self._frequencies = 1 / np.arange(1, TYPES + 1) / (1 / np.arange(1, TYPES + 1)).sum()
        self.hot_codes = rng.integers(0, 2**64, HOT_CODES, np.uint64)

    def _vectors(self, rng, count):
        return rng.standard_normal((count, DIMENSIONS), np.float32) @ self._projection

    def types(self, number):
        """A slide's one to three tissue types, and their shares of it."""
        rng = np.random.default_rng([self.seed, number, 1])
        types = rng.choice(TYPES, rng.integers(1, 4), replace=False, p=self._frequencies)
        return types, rng.dirichlet([4, 2, 1][: len(types)])

    def slide(self, number):
        rng = np.random.default_rng([self.seed, number])
        cells = np.clip(MEAN_TILES * rng.lognormal(-0.32, 0.8), 50, 60_000) / FILL
        aspect = rng.uniform(0.7, 1.4)
        shape = round(cells**0.5 * aspect), round(cells**0.5 / aspect)
        outline = _smooth(rng, shape, 5) + 0.25 * _smooth(rng, shape, 20)
        tissue = outline > np.quantile(outline[::2, ::2], 1 - FILL)

        types, shares = self.types(number)
        regions = _smooth(rng, shape, 6)
        kinds = np.searchsorted(np.quantile(regions[tissue][::4], shares.cumsum()[:-1]), regions)
        centres = self._types[types] + self._vectors(rng, 1) * SHIFT_VARIANCE**0.5
        knots = self._pool[rng.integers(0, len(self._pool), [side // FIELD_STEP + 2 for side in shape])]
        knots *= 1.5 * FIELD_VARIANCE**0.5  # interpolation keeps four ninths of the knots' variance
        first = rng.integers(0, len(self._pool) - 1024)
        noise = self._pool[first : first + 1024] * np.float32(
            (NOISE_VARIANCE * rng.uniform(0.4, 1.8) / 3) ** 0.5
        )
        codes = _signs(tissue, kinds, centres, knots, noise, rng.integers(0, 2**30, shape, np.int32))

        if rng.random() < 0.5:  # patches of uniform tissue, such as fat or blood
            codes[tissue & (_smooth(rng, shape, 30) > 1.7)] = self.hot_codes[rng.geometric(0.5) % HOT_CODES]
        return CodeMatrix(codes, tissue)

    def archive(self, slides):
        """Pairs of slide id and code matrix."""
        return ((f"slide-{number:06}", self.slide(number)) for number in range(slides))

    def queries(self, side, count):
        """Squares of at least three quarters tissue, each from its own slide outside every archive."""
        queries, number = [], FIRST_OUTSIDER * side
        while len(queries) < count:
            matrix, rng = self.slide(number), np.random.default_rng([self.seed, number, 2])
            number += 1
            row, column = rng.choice(np.argwhere(matrix.tissue))
            query = matrix[row : row + side, column : column + side]
            if query.shape == (side, side) and query.tissue.mean() >= 0.75:
                queries.append(CodeMatrix(query.codes.copy(), query.tissue.copy()))
        return queries


def describe(matrices):
    """The 5th, 50th and 95th percentile over slides of each statistic."""
    rng = np.random.default_rng(0)
    samples = [rng.choice(matrix.codes[matrix.tissue], 500) for matrix in matrices]
    pairs = [(m.codes[:, 1:] ^ m.codes[:, :-1])[m.tissue[:, 1:] & m.tissue[:, :-1]] for m in matrices]
    statistics = {
        "tissue tiles": [matrix.tiles for matrix in matrices],
        "share of the grid": [matrix.tissue.mean() for matrix in matrices],
        "bits between neighbours": [np.bitwise_count(pair).mean() for pair in pairs],
        "bits within a slide": [np.bitwise_count(codes ^ np.roll(codes, 1)).mean() for codes in samples],
        "bits between slides": np.bitwise_count(samples ^ np.roll(samples, 1, axis=0)).mean(axis=1),
    }
    return {name: np.percentile(values, [5, 50, 95]).round(2) for name, values in statistics.items()}


if __name__ == "__main__":
    simulator = Simulator()
    matrices = [matrix for _, matrix in simulator.archive(1000)]
    for name, percentiles in describe(matrices).items():
        print(f"{name:25}", *percentiles)
    codes = np.concatenate([matrix.codes[matrix.tissue] for matrix in matrices])
    print(f"{len(codes):,} tiles, {np.isin(codes, simulator.hot_codes).mean():.1%} of them with a hot code")
