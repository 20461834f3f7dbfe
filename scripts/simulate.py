"""A simulated archive of code matrices. Run it to print its statistics beside those of real stores.

    python scripts/simulate.py [STORE...]

A tile's code is the signs of 64 random projections of a hidden 32-dimensional vector, which is the sum of
its tissue type, its slide's shift, a field that varies smoothly over the slide, and noise.

A lesion is a square whose vectors are the sum of its own centre, a shift for each case, and noise. Each is
planted in 20 unrelated slides. An alien lesion also has its bits reordered, so it is unlike all other tissue.
"""

import sys
from collections import defaultdict
from itertools import product

import cv2
import numba
import numpy as np

import wsidask
from wsidask.matrix import CodeMatrix

DIMENSIONS = 32
TYPES = 40
MEAN_TILES = 5000
FILL = 0.35
TYPE_VARIANCE, SHIFT_VARIANCE, FIELD_VARIANCE, NOISE_VARIANCE = 0.28, 0.24, 0.19, 0.27
CENTRE_VARIANCE, CASE_VARIANCE = 0.58, 0.15
LESION_KINDS, LESION_SIDES, CASES = ("rare", "alien"), (1, 2, 3, 4, 8, 16), 20
FIELD_STEP = 6
HOT_CODES = 5
FIRST_OUTSIDER = 10**7


@numba.njit(nogil=True)
def _signs(tissue, kinds, centres, knots, noise, draws):
    codes, line = np.zeros(tissue.shape, np.uint64), np.empty(knots.shape[1:], np.float32)
    for row in range(tissue.shape[0]):
        top, down = row // FIELD_STEP, np.float32(row % FIELD_STEP / FIELD_STEP)
        for knot in range(len(line)):
            for bit in range(64):
                upper = knots[top, knot, bit]
                line[knot, bit] = upper + down * (knots[top + 1, knot, bit] - upper)
        for column in range(tissue.shape[1]):
            if not tissue[row, column]:
                continue
            left, across = column // FIELD_STEP, np.float32(column % FIELD_STEP / FIELD_STEP)
            kind, draw, code = kinds[row, column], draws[row, column], 0
            for bit in range(64):
                value = (
                    centres[kind, bit] + line[left, bit] + across * (line[left + 1, bit] - line[left, bit])
                )
                value += noise[draw & 1023, bit] + noise[draw >> 10 & 1023, bit] - noise[draw >> 20, bit]
                code |= np.int64(value > 0) << bit
            codes[row, column] = code
    return codes


def _smooth(rng, shape, knots):
    return cv2.resize(
        rng.standard_normal((knots, knots), np.float32), shape[::-1], None, 0, 0, cv2.INTER_CUBIC
    )


class Simulator:
    """Slides by number, which depend only on the seed. `lesions` of each kind and side are planted."""

    def __init__(self, seed=0, lesions=0):
        self.seed, self.lesions = seed, lesions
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
            (NOISE_VARIANCE * rng.uniform(0.4, 1.6) / 3) ** 0.5
        )
        codes = _signs(tissue, kinds, centres, knots, noise, rng.integers(0, 2**30, shape, np.int32))

        if rng.random() < 0.5:  # patches of uniform tissue, such as fat or blood
            codes[tissue & (_smooth(rng, shape, 30) > 1.7)] = self.hot_codes[rng.geometric(0.5) % HOT_CODES]
        return CodeMatrix(codes, tissue)

    def lesion(self, kind, side, number, case):
        """The codes of one case of a lesion. Cases from `CASES` on are in no archive."""
        key = [self.seed, LESION_KINDS.index(kind), side, number, 3]
        shared, own = np.random.default_rng(key), np.random.default_rng([*key, case + 1])
        values = self._vectors(shared, 1) * CENTRE_VARIANCE**0.5 + self._vectors(own, 1) * CASE_VARIANCE**0.5
        values = values + self._vectors(own, side * side) * NOISE_VARIANCE**0.5
        order = shared.permutation(64) if kind == "alien" else np.arange(64)
        bits = np.ascontiguousarray(values[:, order] > 0)
        return np.packbits(bits, axis=1).view(np.uint64).reshape(side, side)

    def archive(self, slides):
        """Pairs of slide id and code matrix."""
        rng, planted = np.random.default_rng([self.seed, slides, 4]), defaultdict(list)
        for lesion in product(LESION_KINDS, LESION_SIDES[::-1], range(self.lesions)):
            for case, number in enumerate(rng.choice(slides, CASES, replace=False).tolist()):
                planted[number].append(self.lesion(*lesion, case))
        for number in range(slides):
            matrix = self.slide(number)
            for codes in planted[number]:
                if min(matrix.shape) >= len(codes):
                    corner = np.minimum(
                        rng.choice(np.argwhere(matrix.tissue)), np.subtract(matrix.shape, len(codes))
                    )
                    cells = tuple(slice(first, first + len(codes)) for first in corner)
                    matrix.codes[cells], matrix.tissue[cells] = codes, True
            yield f"slide-{number:06}", matrix

    def queries(self, side, count, kind="ordinary"):
        """New cases of lesions, or squares of three quarters tissue from slides outside every archive."""
        if kind != "ordinary":
            return [CodeMatrix(self.lesion(kind, side, n % self.lesions, CASES + n)) for n in range(count)]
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
    samples = np.array([rng.choice(matrix.codes[matrix.tissue], 500) for matrix in matrices])
    pairs = [(m.codes[:, 1:] ^ m.codes[:, :-1])[m.tissue[:, 1:] & m.tissue[:, :-1]] for m in matrices]
    others = [rng.choice(np.delete(samples, n, 0).ravel(), 20_000) for n in range(min(len(samples), 200))]
    statistics = {
        "tissue tiles": [matrix.tiles for matrix in matrices],
        "bits between neighbours": [np.bitwise_count(pair).mean() for pair in pairs if len(pair)],
        "bits within a slide": [np.bitwise_count(codes ^ np.roll(codes, 1)).mean() for codes in samples],
        "bits between slides": np.bitwise_count(samples ^ rng.permutation(samples)).mean(axis=1),
        "nearest of 20,000 others": [
            np.bitwise_count(own[:20, None] ^ rest).min(axis=1).mean()
            for own, rest in zip(samples, others, strict=False)
        ],
    }
    return {name: np.percentile(values, [5, 50, 95]).round(1) for name, values in statistics.items()}


if __name__ == "__main__":
    columns = {"simulated": describe([matrix for _, matrix in Simulator(lesions=1).archive(1000)])}
    for store in sys.argv[1:]:
        archive = wsidask.open(store)
        columns[store] = describe([archive.codes(row.slide_id) for row in archive.slides() if row.tiles])
    print(" " * 25, *(f"{name[-22:]:>22}" for name in columns))
    for name in columns["simulated"]:
        print(f"{name:25}", *(f"{' '.join(map(str, column[name])):>22}" for column in columns.values()))
