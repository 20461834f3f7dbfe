"""Kovalev's descriptors and similarity as the paper states them."""

import numpy as np


def descriptor(rgb, name):
    red, green, blue = np.moveaxis(rgb.astype(int), 2, 0)
    grey = red // 32 * 32 + green // 64 * 8 + blue // 32
    if name == "histogram":
        return np.bincount(grey.ravel(), minlength=256) / grey.size
    counts, padded, (height, width) = np.zeros((256, 256)), np.pad(grey, 1, constant_values=-1), grey.shape
    for down, across in set(np.ndindex(3, 3)) - {(1, 1)}:
        neighbour = padded[down : down + height, across : across + width]
        np.add.at(counts, (grey[neighbour >= 0], neighbour[neighbour >= 0]), 1)
    return counts.ravel() / counts.sum()


def similarity(x, y, metric):
    if metric == "l1":
        return 1 - np.abs(x - y).sum() / 2
    if metric == "l2":
        return 1 - np.linalg.norm(x - y) / 2**0.5
    return 1 - np.sum((x - y)[x + y > 0] ** 2 / (x + y)[x + y > 0]) / 2
