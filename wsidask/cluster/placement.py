"""Which worker holds which segment. Every client works it out alone and gets the same answer."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import xxhash

from wsidask.errors import ClusterError
from wsidask.store.manifest import SegmentRef

MEMORY_SHARE = 0.65
"""Of a worker's memory limit. Mapped segments count towards it, and Dask pauses a worker at 0.8."""


class Capacity(NamedTuple):
    threads: int
    memory_bytes: int
    """The worker's limit, or 0 for none."""


def place(segments: Sequence[SegmentRef], limits: Mapping[str, int]) -> dict[str, list[SegmentRef]]:
    """Each worker's segments: an even share of every scale, since a query reads one scale.

    `limits` gives each worker's memory limit in bytes, or 0 for none.
    """
    total, largest = sum(ref.nbytes for ref in segments), max(ref.nbytes for ref in segments)
    weights = limits if all(limits.values()) else dict.fromkeys(limits, 1)
    placed: dict[str, list[SegmentRef]] = {worker: [] for worker in limits}
    for scale in sorted({ref.scale for ref in segments}):
        for worker, ref in _deal([ref for ref in segments if ref.scale == scale], weights):
            placed[worker].append(ref)
    for worker, refs in placed.items():
        if 0 < limits[worker] * MEMORY_SHARE < sum(ref.nbytes for ref in refs):
            raise ClusterError(
                f"the archive needs {_size(total)}, in segments of up to {_size(largest)}, "
                f"but {len(limits)} workers can hold {_size(sum(limits.values()) * MEMORY_SHARE)} "
                f"({MEMORY_SHARE:.0%} of their memory limits); add workers or memory"
            )
    return {worker: refs for worker, refs in placed.items() if refs}


def _deal(segments: Sequence[SegmentRef], weights: Mapping[str, int]) -> Iterator[tuple[str, SegmentRef]]:
    """Rendezvous hashing with bounded loads, which moves few segments when workers or segments change."""
    total = sum(ref.nbytes for ref in segments)
    room = {worker: total * weight / sum(weights.values()) for worker, weight in weights.items()}
    for ref in sorted(segments, key=lambda ref: (-ref.nbytes.bit_length(), ref.path)):
        preferred = sorted(room, key=lambda worker: xxhash.xxh3_64_digest(f"{worker} {ref.path}".encode()))
        worker = next((w for w in preferred if room[w] >= ref.nbytes), max(preferred, key=room.__getitem__))
        room[worker] -= ref.nbytes
        yield worker, ref


def _size(nbytes: float) -> str:
    return f"{nbytes / 1e9:.2f} GB" if nbytes >= 1e9 else f"{nbytes / 1e6:.1f} MB"
