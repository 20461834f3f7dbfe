"""Marks spread among a search's best windows, from each window to those most like it.

A linear classifier cannot follow a kind of tissue that takes several looks. Chains of neighbours can.
"""

from collections.abc import Sequence

import numpy as np

from wsidask.concepts.classifier import Floats
from wsidask.concepts.one_thread import one_thread
from wsidask.concepts.regression import Mark
from wsidask.concepts.shard_work import evenly
from wsidask.search.blocks import Codes

_NEIGHBOURS = 10
_MOST_TILES = 16  # of a window, for comparing it with the others
_ONE_SIDED = 0.1  # the weight of a link that only one of its ends makes


@one_thread()
def spread_marks(marks: Sequence[Mark], windows: Sequence[Codes], scores: Floats) -> Floats:
    """New scores for the windows, which solve: new = trust * neighbours' mean + (1 - trust) * old.

    A like mark stays at 1 and an unlike one at 0. The neighbours of a few tiles are largely chance, so
    trust is n² / (n² + 8) for a window of n tiles.
    """
    samples = [evenly(codes, _MOST_TILES) for codes in (*(mark.codes for mark in marks), *windows)]
    links = _links(_distances(samples))[len(marks) :]
    squares = np.array([len(codes) for codes in samples[len(marks) :]]) ** 2
    trust = squares / (squares + 8)
    links *= (trust / links.sum(1))[:, None]
    known = links[:, : len(marks)] @ [mark.like for mark in marks] + (1 - trust) * scores
    return np.asarray(np.linalg.solve(np.eye(len(windows)) - links[:, len(marks) :], known), np.float64)


def _distances(samples: Sequence[Codes]) -> Floats:
    """Between each two samples: the mean distance from one's tiles to the other's nearest, both ways."""
    width = max(map(len, samples))
    padded = np.stack([np.resize(codes, width) for codes in samples], axis=1)
    near = np.array([np.bitwise_count(codes[:, None, None] ^ padded).min(1).mean(0) for codes in samples])
    return np.asarray(near + near.T)


def _links(distances: Floats) -> Floats:
    """Each sample is linked to its nearest, by 1 / (rank + 1). A link that both ends make counts most."""
    np.fill_diagonal(distances, np.inf)
    nearest = distances.argsort(axis=1, kind="stable")[:, : min(_NEIGHBOURS, len(distances) - 1)]
    links = np.zeros_like(distances)
    np.put_along_axis(links, nearest, 1 / np.arange(2, nearest.shape[1] + 2), axis=1)
    return np.asarray(np.sqrt(links * links.T) + _ONE_SIDED * (links + links.T))
