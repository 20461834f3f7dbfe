"""Small archives for the search tests."""

import numpy as np

from wsidask.matrix import CodeMatrix
from wsidask.search import Part, Request, Shard, pack, search

FIELDS = ["slide", "row", "column", "rows", "columns", "distance"]


def random_matrix(rng, shape, fill=0.7, bits=64):
    return CodeMatrix(rng.integers(0, 2**bits, shape, np.uint64), rng.random(shape) < fill)


def parts_of(matrices, groups, left_out=()):
    """One part for each group of slide numbers."""
    return [
        Part(
            Shard(pack(matrices[number] for number in group)),
            np.array([-1 if number in left_out else number for number in group], np.int32),
        )
        for group in groups
    ]


def request_for(parts, query, **options):
    tiles = sum(int(part.shard.tiles[part.slides >= 0].sum()) for part in parts)
    return Request(query=query, archive_tiles=tiles, **options)


def rows_of(found):
    return found.hits[FIELDS].tolist()


def hits_in(parts, query, patients=None, threads=1, **options):
    return rows_of(search(parts, request_for(parts, query, **options), patients, threads))


def flipped(rng, matrix, rate):
    """A copy in which each bit is flipped at this rate."""
    flips = np.packbits(rng.random((*matrix.shape, 64)) < rate, axis=-1).view(np.uint64)[..., 0]
    return CodeMatrix(matrix.codes ^ flips, matrix.tissue.copy())


def uniform_matrix(shape, code):
    return CodeMatrix(np.full(shape, code, np.uint64))
