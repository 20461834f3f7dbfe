"""Kovalev et al.'s descriptors of an RGB image, and the encoders made of them."""

import numpy as np
from numpy.typing import NDArray

from wsidask.encoding.compilers import compiled
from wsidask.encoding.encoder import Encoder, Features, Matrix, Tiles

SKETCH = 512


@compiled
def reduce_colours(image: Tiles) -> NDArray[np.uint8]:
    """A byte a pixel: the highest 3 bits of red, 2 of green and 3 of blue."""
    rgb, reduced = image.ravel(), np.empty(image.shape[0] * image.shape[1], np.uint8)
    for i in range(len(reduced)):
        reduced[i] = (rgb[3 * i] & 0xE0) | (rgb[3 * i + 1] >> 6 << 3) | (rgb[3 * i + 2] >> 5)
    return reduced.reshape(image.shape[0], image.shape[1])


@compiled
def histogram(image: Tiles) -> Matrix:
    """The share of the pixels that has each of the 256 reduced colours."""
    colours = reduce_colours(image).ravel()
    # Neighbours often have one colour. Taking turns among four tables, they need not wait for each other.
    counts = np.zeros((4, 256), np.int32)
    for i in range(len(colours)):
        counts[i & 3, colours[i]] += 1
    shares = np.empty(256)
    for colour in range(256):
        total = counts[0, colour] + counts[1, colour] + counts[2, colour] + counts[3, colour]
        shares[colour] = total / len(colours)
    return shares


@compiled
def cooccurrence(image: Tiles) -> tuple[NDArray[np.int32], Matrix]:
    """The matrix's filled bins, 256 i + j ascending, and the share of 8-neighbours that are colours i, j."""
    colours = reduce_colours(image)
    height, width = colours.shape
    counts, seen = np.zeros((256, 256), np.int32), np.zeros(256, np.bool_)
    for y in range(height):
        row = colours[y]
        for x in range(width):
            seen[row[x]] = True
        for x in range(width - 1):
            counts[row[x], row[x + 1]] += 1
        if y:
            above = colours[y - 1]
            counts[row[width - 1], above[width - 1]] += 1
            for x in range(width - 1):
                counts[row[x], above[x]] += 1
                counts[row[x], above[x + 1]] += 1
                counts[row[x + 1], above[x]] += 1
    present = np.flatnonzero(seen)
    bins, shares = np.empty(len(present) ** 2, np.int32), np.empty(len(present) ** 2)
    filled = 0
    for i in present:
        for j in present:
            both_ways = counts[i, j] + counts[j, i]
            if both_ways:
                bins[filled], shares[filled] = 256 * i + j, both_ways
                filled += 1
    return bins[:filled], shares[:filled] / shares[:filled].sum()


class Histogram(Encoder):
    def features(self, tiles: Tiles) -> Features:
        """Square roots, between which Euclidean distance is the Hellinger distance."""
        return np.sqrt([histogram(tile) for tile in tiles]).astype(np.float32).reshape(len(tiles), 256)


class Cooccurrence(Encoder):
    def features(self, tiles: Tiles) -> Features:
        """A count sketch of the matrix's square roots, which keeps distances in far fewer numbers."""
        sketches = [_sketch(*cooccurrence(tile)) for tile in tiles]
        return np.array(sketches, np.float32).reshape(len(tiles), SKETCH)


@compiled
def _sketch(bins: NDArray[np.int32], shares: Matrix) -> Matrix:
    sketch = np.zeros(SKETCH)
    for k in range(len(bins)):
        mixed = (bins[k] + 1) * 0x45D9F3B & 0xFFFFFFFF
        mixed = ((mixed ^ mixed >> 16) * 0x45D9F3B & 0xFFFFFFFF) >> 16
        sketch[(mixed >> 1) % SKETCH] += np.sqrt(shares[k]) * (1 if mixed & 1 else -1)
    return sketch
