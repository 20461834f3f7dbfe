"""The search rules in plain NumPy, slow and obvious: what every fast path is held to."""

from collections import Counter
from fractions import Fraction

import numpy as np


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


def windows(query, matrices, distance="near", route="scan"):
    """Every proposal as (distance, slide, row, column, rows, columns). A slide that is None is left out."""
    for slide, matrix in enumerate(matrices):
        if matrix is None:
            continue
        rows, columns = map(min, query.shape, matrix.shape, strict=False)
        for row, column in np.ndindex(matrix.shape[0] - rows + 1, matrix.shape[1] - columns + 1):
            window = matrix[row : row + rows, column : column + columns]
            if 2 * window.tiles >= query.tiles and is_proposed(query, window, route):
                bits = distance_between(query.codes[query.tissue], window.codes[window.tissue], distance)
                yield bits, slide, row, column, rows, columns


def search(
    query, matrices, k=20, distance="near", route="scan", per_slide=3, per_patient=None, patients=None
):
    """The hits as (slide, row, column, rows, columns, distance)."""
    hits, of_patient = [], Counter()
    for bits, slide, row, column, rows, columns in sorted(windows(query, matrices, distance, route)):
        earlier = [hit for hit in hits if hit[0] == slide]
        overlaps = any(abs(row - hit[1]) < rows and abs(column - hit[2]) < columns for hit in earlier)
        patient = -1 if patients is None else patients[slide]
        if overlaps or len(earlier) == per_slide or (patient >= 0 and of_patient[patient] == per_patient):
            continue
        hits.append((slide, row, column, rows, columns, float(bits)))
        of_patient[patient] += 1
        if len(hits) == k:
            break
    return hits
