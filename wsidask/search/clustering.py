"""k-means for binary codes, in two levels. A centroid is the bitwise majority of its members."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsidask.search.bits import (
    LANES,
    hamming_of_chunk,
    hamming_tables,
    highest,
    integer,
    kernel,
    lanes_within,
    least,
    load,
    lowest_bit,
    minimum,
    store,
)
from wsidask.search.blocks import Codes, Numbers

type Labels = NDArray[np.int32]

COARSE_TRIED = 4
_SAMPLES_PER_CENTROID = 32
_ITERATIONS = 3
_PIECE_CODES = 2**20


class Centroids(NamedTuple):
    """Fine centroids, grouped under coarse ones so that few need to be tried."""

    coarse: Codes
    offsets: NDArray[np.uint32]  # each coarse centroid's first fine one
    fine: Codes


def fit_centroids(codes: Codes, count: int) -> Centroids:
    """About `count` fine centroids, fitted on a repeatable sample of the codes."""
    sample = np.random.default_rng(0).choice(codes, _SAMPLES_PER_CENTROID * count)
    coarse_count = math.isqrt(count)
    coarse = _k_means(sample[: 256 * coarse_count], coarse_count)
    order, offsets = group_by_label(nearest_centroids(sample, coarse)[0].ravel(), len(coarse))
    used, sample = np.flatnonzero(np.diff(offsets)), sample[order]
    groups = np.split(sample, offsets[used[1:]])
    fine = [_k_means(group, math.ceil(len(group) / _SAMPLES_PER_CENTROID)) for group in groups]
    firsts = np.cumulative_sum(list(map(len, fine)), dtype=np.uint32, include_initial=True)
    centroids = Centroids(coarse[used], firsts, np.concatenate(fine))
    return centroids._replace(fine=majorities(sample, assign(sample, centroids), centroids.fine))


def assign(codes: Codes, centroids: Centroids) -> Labels:
    """For each code, the nearest fine centroid under its 4 nearest coarse ones; the first of equals."""
    labels = np.empty(len(codes), np.int32)
    for start in range(0, len(codes), _PIECE_CODES):
        piece = codes[start : start + _PIECE_CODES].copy()
        tried = nearest_centroids(piece, centroids.coarse, COARSE_TRIED)[0]
        order, offsets = group_by_label(tried.ravel(), len(centroids.coarse))
        best = np.full(len(piece), 2**62)
        for coarse in np.flatnonzero(np.diff(offsets)).tolist():
            members = order[offsets[coarse] : offsets[coarse + 1]].astype(np.intp) // tried.shape[1]
            first, end = centroids.offsets[coarse : coarse + 2].tolist()
            nearest, bits = nearest_centroids(piece[members], centroids.fine[first:end])
            best[members] = np.minimum(best[members], bits.astype(np.int64) << 32 | first + nearest.ravel())
        labels[start : start + _PIECE_CODES] = best & 0xFFFFFFFF
    return labels


def _k_means(sample: Codes, count: int) -> Codes:
    centroids = np.unique(sample[:count])
    for _ in range(_ITERATIONS):
        centroids = majorities(sample, nearest_centroids(sample, centroids)[0].ravel(), centroids)
    return centroids


def nearest_centroids(codes: Codes, centroids: Codes, count: int = 1) -> tuple[Labels, NDArray[np.uint8]]:
    """[code] -> its `count` nearest centroids, the first of equals first; and its least Hamming distance."""
    tables = hamming_tables(centroids, -(-len(centroids) // LANES))[0]
    return _nearest_by_table(codes, tables, len(centroids), min(count, len(centroids)))


@kernel
def _nearest_by_table(
    codes: Codes, table: NDArray[np.uint8], centroids: int, count: int
) -> tuple[Labels, NDArray[np.uint8]]:
    labels, gaps = np.empty((len(codes), count), np.int32), np.empty(len(codes), np.uint8)
    chunks, bits = table.shape[2] // LANES, np.empty(table.shape[2], np.uint8)
    for index in range(len(codes)):
        for chunk in range(chunks):
            store(bits, chunk, hamming_of_chunk(table, codes[index], chunk, chunks))
        if count > 1:  # the repeats that fill the last chunk must not come second
            bits[centroids:] = 255
        for place in range(count):
            closest = highest()
            for chunk in range(chunks):
                closest = minimum(closest, load(bits, chunk))
            lowest, label = least(closest), 0
            for chunk in range(chunks - 1, -1, -1):
                lane = lowest_bit(lanes_within(load(bits, chunk), lowest))
                label = chunk * LANES + lane if lane < LANES else label
            labels[index, place], bits[label] = label, 255
            gaps[index] = gaps[index] if place else lowest
    return labels, gaps


@kernel
def majorities(codes: Codes, labels: Labels, previous: Codes) -> Codes:
    """For each label, the majority of each bit over its codes. A tie keeps the previous centroid's bit."""
    votes = np.zeros((len(previous), 64), np.int32)
    for index in range(len(codes)):
        label, code = labels[index], integer(codes[index])
        for bit in range(64):
            votes[label, bit] += 2 * (code >> bit & 1) - 1
    centroids = np.empty(len(previous), np.uint64)
    for label in range(len(previous)):
        code = 0
        for bit in range(64):
            code |= integer(votes[label, bit] + (integer(previous[label]) >> bit & 1) > 0) << bit
        centroids[label] = code
    return centroids


@kernel
def group_by_label(labels: Labels, count: int) -> tuple[NDArray[np.uint32], Numbers]:
    """A stable argsort of labels below `count`, and each label's offset into it."""
    offsets = np.zeros(count + 2, np.int64)
    for label in labels:
        offsets[label + 2] += 1
    for label in range(2, count + 2):
        offsets[label] += offsets[label - 1]
    order = np.empty(len(labels), np.uint32)
    for index in range(len(labels)):
        order[offsets[labels[index] + 1]] = index
        offsets[labels[index] + 1] += 1
    return order, offsets[:-1]
