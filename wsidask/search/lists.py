"""The inverted index of one shard: its tiles, clustered into posting lists of similar codes.

A shard fits its own centroids, so they always suit its tiles, and it is written, moved and replaced alone.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsidask.search.blocks import Codes
from wsidask.search.clustering import Centroids, Labels, assign, fit_centroids, group_by_label

LIST_TILES = 256
LEAST_LISTED_TILES = 2**16
"""A smaller shard has no lists: scanning it is as quick as choosing among them."""


class PostingLists(NamedTuple):
    """The fields are the names of a segment's arrays."""

    coarse_centroids: Codes
    coarse_offsets: NDArray[np.uint32]  # each coarse cluster's first list
    list_centroids: Codes
    list_offsets: NDArray[np.uint32]  # each list's first posting
    posting_codes: Codes
    posting_cells: NDArray[Any]  # a tile's place in the shard's grids, flattened and laid end to end


def build_lists(codes: Codes, cells: NDArray[Any]) -> PostingLists:
    """One list for each fine centroid, with the tiles that are assigned to it."""
    centroids = fit_centroids(codes, len(codes) // LIST_TILES)
    order, offsets = group_by_label(assign(codes, centroids), len(centroids.fine))
    return PostingLists(*centroids, offsets.astype(np.uint32), codes[order], cells[order])


def lists_of(lists: PostingLists, codes: Codes) -> Labels:
    """For each code, the one list in which a tile with that very code would be."""
    return assign(codes, Centroids(*lists[:3]))
