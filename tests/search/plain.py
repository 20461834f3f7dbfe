"""The search rules in plain NumPy, slow and obvious: what every fast path is held to."""

from collections import Counter, defaultdict
from fractions import Fraction

import numpy as np

from wsidask.matrix import CodeMatrix
from wsidask.search.shapes import window_shapes


def distance_between(query_codes, window_codes, distance):
    """Equations 6 to 10 of Zheng et al., exactly."""
    bits = np.bitwise_count(query_codes[:, None] ^ window_codes).astype(int)

    def mean(values):
        return Fraction(int(values.sum()), values.size)

    if distance == "average":
        return mean(bits)
    extreme = np.min if distance.endswith("near") else np.max
    return mean(extreme(bits, axis=1)) + (mean(extreme(bits, axis=0)) if distance.startswith("inter") else 0)


def is_proposed(query, window, route):
    """Equations 4 and 5."""
    if route == "c1":
        query = query[: window.shape[0], : window.shape[1]]
        return ((query.codes == window.codes) & query.tissue & window.tissue).any()
    return route != "c2" or np.isin(query.codes[query.tissue], window.codes[window.tissue]).any()


def windows(query, matrices, distance="near", route="scan", turn=False):
    """Every proposal as (distance, slide, angle, row, column, rows, columns). None is a slide left out."""
    for slide, matrix in enumerate(matrices):
        for shape in window_shapes(query, turn) if matrix is not None else []:
            rows, columns = map(min, shape.box, matrix.shape, strict=False)
            for row, column in np.ndindex(matrix.shape[0] - rows + 1, matrix.shape[1] - columns + 1):
                box = matrix[row : row + rows, column : column + columns]
                window = CodeMatrix(box.codes, box.tissue & shape.mask[:rows, :columns])
                if 2 * window.tiles >= query.tiles and is_proposed(query, window, route):
                    bits = distance_between(query.codes[query.tissue], window.codes[window.tissue], distance)
                    yield bits, slide, shape.angle, row, column, rows, columns


def search(query, matrices, k=20, distance="near", route="scan", per_slide=3, caps=(), turn=False):
    """The hits as (slide, row, column, rows, columns, distance)."""
    hits, of_slides, counts = [], defaultdict(list), Counter()
    for bits, slide, _, row, column, rows, columns in sorted(windows(query, matrices, distance, route, turn)):
        earlier = of_slides[slide]
        overlaps = any(-rows < row - r < h and -columns < column - c < w for r, c, h, w in earlier)
        if overlaps or len(earlier) == per_slide:
            continue
        earlier.append((row, column, rows, columns))
        groups = {(n, cap.groups[slide]): cap.most for n, cap in enumerate(caps) if cap.groups[slide] >= 0}
        if all(counts[group] < most for group, most in groups.items()):
            hits.append((slide, row, column, rows, columns, float(bits)))
            counts.update(list(groups))
    return hits[:k]
