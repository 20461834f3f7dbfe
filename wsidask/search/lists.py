"""The inverted index of one shard: its tiles, clustered into posting lists of similar codes.

A shard fits its own centroids, so they always suit its tiles, and it is written, moved and replaced alone.

The few tiles that lie farthest from their centroids are *outliers*, and rare lesions are among them. They
would be in lists that say little about them, so they are clustered again, into a second tier of lists.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsidask.search.blocks import Codes, Numbers
from wsidask.search.clustering import Centroids, assign, fit_centroids, group_by_label

LIST_TILES = 256
LEAST_LISTED_TILES = 2**16
"""A smaller shard has no lists: scanning it is as quick as choosing among them."""
_OUTLIER_SHARE = 0.04


class PostingLists(NamedTuple):
    """A tree of tiers, coarse clusters, lists and postings. The fields name a segment's arrays."""

    tier_offsets: NDArray[np.uint32]  # each tier's first coarse cluster
    coarse_centroids: Codes
    coarse_offsets: NDArray[np.uint32]  # each coarse cluster's first list
    list_centroids: Codes
    list_offsets: NDArray[np.uint32]  # each list's first posting
    posting_codes: Codes
    posting_cells: NDArray[Any]  # a tile's place in the shard's grids, flattened and laid end to end


def build_lists(codes: Codes, cells: NDArray[Any]) -> PostingLists:
    """One list for each fine centroid, with the tiles that are assigned to it."""
    tiers = [usual := fit_centroids(codes, len(codes) // LIST_TILES)]
    labels = assign(codes, usual)
    bits = np.bitwise_count(usual.fine[labels] ^ codes)
    outliers = np.flatnonzero(bits > np.quantile(bits[::16], 1 - _OUTLIER_SHARE))
    if len(outliers):
        tiers.append(fit_centroids(codes[outliers], len(outliers) // LIST_TILES + 1))
        labels[outliers] = len(usual.fine) + assign(codes[outliers], tiers[1])
    fine = np.concatenate([tier.fine for tier in tiers])
    order, offsets = group_by_label(labels, len(fine))
    del labels, bits
    return PostingLists(
        _offsets(np.array([len(tier.coarse) for tier in tiers])),
        np.concatenate([tier.coarse for tier in tiers]),
        _offsets(np.concatenate([np.diff(tier.offsets) for tier in tiers])),
        fine,
        offsets.astype(np.uint32),
        codes[order],
        cells[order],
    )


def lists_of(lists: PostingLists, codes: Codes) -> Numbers:
    """The only lists that can hold a tile with one of these very codes: one in each tier for each."""
    numbers = []
    for first, end in pairwise(lists.tier_offsets.tolist()):
        tier = lists.coarse_centroids[first:end], lists.coarse_offsets[first : end + 1], lists.list_centroids
        numbers.append(assign(codes, Centroids(*tier)))
    return np.unique(numbers).astype(np.int64)


def _offsets(sizes: Numbers) -> NDArray[np.uint32]:
    return np.cumulative_sum(sizes, dtype=np.uint32, include_initial=True)
