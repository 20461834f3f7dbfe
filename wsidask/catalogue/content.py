"""Whether two files hold the same tissue.

A digest samples a file, so it only nominates. The verdict comes from a hash that covers the content.
"""

from collections.abc import Mapping
from typing import Protocol

WHOLE_DIGEST_BYTES = 256 << 10
"""The digest of a file up to this size covers every byte."""
CODES = "codes"
"""The name of the hash of a slide's code matrix, which migration gives to format 1's likely copies."""


class Fingerprint(Protocol):
    """What is known of one file's content."""

    @property
    def size(self) -> int: ...
    @property
    def digest(self) -> str: ...
    @property
    def stamp(self) -> str: ...
    @property
    def hashes(self) -> Mapping[str, str]: ...


def bytes_name(size: int) -> str:
    """The name of the hash of a file's first `size` bytes, which are all of a file of that size."""
    return f"bytes {size}"


def tiles_name(scene: int, mpp: float | None) -> str:
    """The name of the hash of every tissue tile that indexing reads from a scene at this resolution."""
    return f"tiles {scene} {mpp and float(mpp)}"


def compare(known: Fingerprint, found: Fingerprint) -> bool | None:
    """Whether `found` holds the content of `known`, whole or as its start. None if nothing tells."""
    if not (known.size and known.digest and found.digest):
        return None
    if (name := bytes_name(known.size)) in known.hashes and name in found.hashes:
        return known.hashes[name] == found.hashes[name]
    if known.digest != found.digest:
        return False
    if known.size <= WHOLE_DIGEST_BYTES:
        return True
    if shared := known.hashes.keys() & found.hashes.keys():
        return all(known.hashes[name] == found.hashes[name] for name in shared)
    # An ETag stands for every byte, and a rename keeps a file's time to the nanosecond.
    return True if known.stamp and known.stamp == found.stamp else None
