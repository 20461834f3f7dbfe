"""Small archives for the search tests."""

import pickle

import numpy as np

from wsidask.matrix import CodeMatrix
from wsidask.search import Part, Request, Shard, pack, search, search_parts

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


def rows_of(found):
    return found.hits[FIELDS].tolist()


def found_in(parts, query, threads=1, **options):
    return search_parts(parts, Request(query=query, **options), threads)


def hits_in(parts, query, threads=1, **options):
    return rows_of(found_in(parts, query, threads, **options))


def found_by_workers(shares, query, **options):
    """A search in which each worker holds one share of the parts, and gets a pickled copy of each work."""

    def over_shards(work, eligible):
        return [pickle.loads(pickle.dumps(work))([p.among(eligible) for p in own], None, 2) for own in shares]

    parts = [part for own in shares for part in own]
    tiles = np.zeros(sum(len(part.slides) for part in parts), np.int64)
    for shard, numbers in parts:
        tiles[numbers[numbers >= 0]] = shard.tiles[numbers >= 0]
    return search(Request(query=query, **options), tiles > 0, tiles, over_shards)


def flipped(rng, matrix, rate):
    """A copy in which each bit is flipped at this rate."""
    flips = np.packbits(rng.random((*matrix.shape, 64)) < rate, axis=-1).view(np.uint64)[..., 0]
    return CodeMatrix(matrix.codes ^ flips, matrix.tissue.copy())


def uniform_matrix(shape, code):
    return CodeMatrix(np.full(shape, code, np.uint64))
