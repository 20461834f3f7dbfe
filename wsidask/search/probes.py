"""The probes of a query: the few codes by which it chooses posting lists.

Neighbouring tiles are noisy copies of one pattern, and the tiles of a good window are nearer to that pattern
than to any one of the query's. So each group of similar query codes becomes one probe: their majority.
"""

import numpy as np

from wsidask.search.blocks import Codes

MOST_PROBES = 4
_SAMPLE_CODES = 64
_GROUP_BITS = 21
_COVERED_SHARE = 0.8


def probes_of(codes: Codes) -> tuple[Codes, bool]:
    """[probe] -> its code, a mask of the bits on which 60% of its group agree, and a mask for 80%.

    Also whether those few groups hold most of the codes. If not, the index cannot speak for the query.
    """
    if len(codes) == 1:
        return np.array([[codes[0], 2**64 - 1, 2**64 - 1]], np.uint64), True
    left = codes[:: -(-len(codes) // _SAMPLE_CODES)]
    spare, probes = (1 - _COVERED_SHARE) * len(left), list[Codes]()
    while len(left) > spare and len(probes) < MOST_PROBES:
        close = np.bitwise_count(left[:, None] ^ left) <= _GROUP_BITS
        group = close[close.sum(axis=1).argmax()]
        group = group | (np.bitwise_count(left ^ _probe(left[group])[0]) <= _GROUP_BITS - 3)
        probes.append(_probe(left[group]))
        left = left[~group]
    return np.array(probes), len(left) <= spare


def _probe(codes: Codes) -> Codes:
    lead = 2 * np.unpackbits(codes.view(np.uint8)).reshape(-1, 64).mean(axis=0) - 1
    return np.packbits([lead > 0, abs(lead) > 0.2, abs(lead) > 0.6]).view(np.uint64)
