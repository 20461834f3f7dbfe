"""The hash table from a code's low 32 bits to the tiles that share them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsidask.search.bits import integer, kernel, popcount, prefetch
from wsidask.search.blocks import Codes, Numbers

_TILES_PER_BUCKET = 8


class Table(NamedTuple):
    buckets: NDArray[np.uint32]
    postings: NDArray[np.uint32]
    bucket_bits: int
    tile_bits: int


def table_bits(tiles: int) -> tuple[int, int]:
    """How many bits number a bucket, and how many number a tile."""
    return max(tiles // _TILES_PER_BUCKET, 1).bit_length() - 1, max(tiles - 1, 1).bit_length()


@kernel
def keys_of(codes: Codes, bucket_bits: int) -> Numbers:
    """Each code's hash, shifted so that its bucket is the upper word. Its tag tops the lower word."""
    keys = np.empty(len(codes), np.int64)
    for index in range(len(codes)):
        keys[index] = (integer(codes[index]) * 0x9E3779B1 & 0xFFFFFFFF) << bucket_bits
    return keys


def build_table(codes: Codes) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
    """Each bucket's offset into the postings, and the postings: a tag above a tile's place in `codes`."""
    bucket_bits, tile_bits = table_bits(len(codes))
    keys = keys_of(codes, bucket_bits)
    keys &= -(2**tile_bits)
    keys |= np.arange(len(codes), dtype=np.uint32)
    keys.sort()
    buckets = keys.searchsorted(np.arange(2**bucket_bits + 1) << 32)
    return buckets.astype(np.uint32), keys.astype(np.uint32)


@kernel
def count_matches(
    table: Table, stored: Codes, offsets: Numbers, codes: Codes, most: int, within_bits: int
) -> tuple[Numbers, Numbers, Numbers]:
    """For each slide, how many of the codes it has a tile near, going by at most `most` postings a code.

    Also returns what it read: rows of each code's bucket, first posting and end posting; and the tiles.
    """
    keys, read, room = keys_of(codes, table.bucket_bits), np.empty((3, len(codes)), np.int64), 0
    for key in range(len(keys)):
        read[0, key] = bucket = keys[key] >> 32
        read[2, key] = min(integer(table.buckets[bucket + 1]), len(table.postings))
        read[1, key] = min(integer(table.buckets[bucket]), read[2, key])
        prefetch(table.postings, read[1, key])
        room += min(read[2, key] - read[1, key], most)
    counts, last = np.zeros(len(offsets) - 1, np.int64), np.zeros(len(offsets) - 1, np.int64)
    tiles, count = np.empty(room, np.int64), 0
    for key in range(len(keys)):
        for place in range(read[1, key], read[2, key], max(1, -((read[1, key] - read[2, key]) // most))):
            posting = integer(table.postings[place])
            if (posting ^ (keys[key] & 0xFFFFFFFF)) >> table.tile_bits:
                continue
            tiles[count] = tile = min(posting & ((1 << table.tile_bits) - 1), len(stored) - 1)
            count += 1
            if popcount(stored[tile] ^ codes[key]) <= within_bits:
                low, high = 0, len(counts)
                while high - low > 1:
                    middle = (low + high) // 2
                    low, high = (middle, high) if offsets[middle] <= tile else (low, middle)
                counts[low] += last[low] <= key
                last[low] = key + 1
    return counts, read, tiles[:count]
