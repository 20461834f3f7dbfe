"""The hash table from a code's low 32 bits to the tiles that share them."""

import numpy as np
from numpy.typing import NDArray

from wsidask.search.bits import kernel

_TILES_PER_BUCKET = 8


def hash_codes(codes: NDArray[np.uint64]) -> NDArray[np.uint32]:
    return codes.astype(np.uint32) * np.uint32(0x9E3779B1)


def table_bits(tiles: int) -> tuple[int, int]:
    """How many bits number a bucket, and how many number a tile."""
    return max(tiles // _TILES_PER_BUCKET, 1).bit_length() - 1, max(tiles - 1, 1).bit_length()


def split_hashes(hashes: NDArray[np.uint32], tiles: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """A hash's top bits are its bucket. The next ones are its tag, which fills a posting's spare bits."""
    bucket_bits, tile_bits = table_bits(tiles)
    keys = hashes.astype(np.int64) << bucket_bits
    return keys >> 32, (keys & 0xFFFFFFFF) >> tile_bits


def build_table(codes: NDArray[np.uint64]) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
    """Each bucket's offset into the postings, and the postings: a tag above a tile's place in `codes`."""
    bucket_bits, tile_bits = table_bits(len(codes))
    keys = hash_codes(codes).astype(np.uint64)
    keys <<= np.uint64(bucket_bits)
    keys &= ~np.uint64(2**tile_bits - 1)
    keys |= np.arange(len(codes), dtype=np.uint32)
    keys.sort()
    buckets = np.searchsorted(keys, np.arange(2**bucket_bits + 1, dtype=np.uint64) << np.uint64(32))
    return buckets.astype(np.uint32), keys.astype(np.uint32)


@kernel
def read_postings(
    postings: NDArray[np.uint32],
    starts: NDArray[np.int64],
    stops: NDArray[np.int64],
    tags: NDArray[np.int64],
    tile_bits: int,
    most: int,
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The tiles that carry each bucket's tag, evenly thinned to `most` a bucket, and their buckets."""
    room = 0
    for probe in range(len(tags)):
        room += min(stops[probe] - starts[probe], most)
    tiles, probes, count = np.empty(room, np.int64), np.empty(room, np.int64), 0
    for probe in range(len(tags)):
        stride = max(1, -((starts[probe] - stops[probe]) // most))
        for place in range(starts[probe], stops[probe], stride):
            posting = np.int64(postings[place])
            if posting >> tile_bits == tags[probe]:
                tiles[count], probes[count] = posting & ((1 << tile_bits) - 1), probe
                count += 1
    return tiles[:count], probes[:count]
