"""The hash table from a code's low 32 bits to the tiles that share them."""

import numpy as np
from numpy.typing import NDArray

from wsidask.search.bits import brief, integer, popcount
from wsidask.search.blocks import Codes, Numbers

_TILES_PER_BUCKET = 8


def table_bits(tiles: int) -> tuple[int, int]:
    """How many bits number a bucket, and how many number a tile."""
    return max(tiles // _TILES_PER_BUCKET, 1).bit_length() - 1, max(tiles - 1, 1).bit_length()


def keys_of(codes: Codes, bucket_bits: int) -> Numbers:
    """Each code's hash, shifted so that its bucket is the upper word. Its tag tops the lower word."""
    keys = (codes.astype(np.uint32) * np.uint32(0x9E3779B1)).astype(np.int64)
    keys <<= bucket_bits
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


@brief
def read_postings(
    postings: NDArray[np.uint32], ranges: Numbers, keys: Numbers, tile_bits: int, most: int
) -> Numbers:
    """Rows of tile, next tile and key's number, for the postings with a key's tag, at most `most` a key."""
    room = 0
    for key in range(len(keys)):
        room += min(ranges[1, key] - ranges[0, key], most)
    found, count = np.empty((3, room), np.int64), 0
    for key in range(len(keys)):
        stride = max(1, -((ranges[0, key] - ranges[1, key]) // most))
        for place in range(ranges[0, key], ranges[1, key], stride):
            posting = integer(postings[place])
            if (posting ^ (keys[key] & 0xFFFFFFFF)) >> tile_bits == 0:
                tile = posting & ((1 << tile_bits) - 1)
                found[0, count], found[1, count], found[2, count] = tile, tile + 1, key
                count += 1
    return found[:, :count]


@brief
def count_matches(stored: Codes, offsets: Numbers, found: Numbers, codes: Codes, within_bits: int) -> Numbers:
    """For each slide, how many of the codes it has a found tile within some bits of."""
    counts, last = np.zeros(len(offsets) - 1, np.int64), np.zeros(len(offsets) - 1, np.int64)
    for index in range(found.shape[1]):
        tile, key = found[0, index], found[2, index]
        if popcount(stored[tile] ^ codes[key]) <= within_bits:
            low, high = 0, len(counts)
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if offsets[middle] <= tile else (low, middle)
            counts[low] += last[low] <= key
            last[low] = key + 1
    return counts
