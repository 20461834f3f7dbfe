"""Asking an archive's shards for code matrices, in this process or on workers."""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from wsidask.archive.version import Version
from wsidask.matrix import CodeMatrix
from wsidask.search import Part

SEARCHES_AT_ONCE = 4
"""For many small searches, which spend much of their time waiting."""


def only(source: Version, slides: Collection[int]) -> NDArray[np.bool_]:
    """Flags that make just these slides eligible."""
    eligible = np.zeros(len(source.snapshot.tiles), bool)
    eligible[list(slides)] = True
    return eligible


def read_matrices(source: Version, slides: Collection[int]) -> dict[int, CodeMatrix]:
    """The code matrices of these slides, by number, from wherever their shards are held."""
    shares = source.over_shards(_matrices, only(source, slides))
    return {number: matrix for share in shares for number, matrix in share.items()}


def _matrices(parts: Sequence[Part], *_: object) -> dict[int, CodeMatrix]:
    return {
        int(part.slides[slot]): part.shard.matrix(slot)
        for part in parts
        for slot in np.flatnonzero(part.slides >= 0).tolist()
    }
