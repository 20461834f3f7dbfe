"""Whether two files hold the same tissue.

A digest samples a file, so it only nominates. The verdict comes from a hash that covers the content.
"""

from collections.abc import Mapping
from typing import Protocol

import msgspec

from wsidask.reference import WHOLE_BYTES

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


def digest_name(size: int) -> str:
    """The name of the digest that a file would have if it ended after `size` bytes."""
    return f"digest {size}"


def tiles_name(scene: int, mpp: float | None) -> str:
    """The name of the hash of every tissue tile that indexing reads from a scene at this resolution."""
    return f"tiles {scene} {mpp and float(mpp)}"


def compare(known: Fingerprint, found: Fingerprint) -> bool | None:
    """Whether `found` holds the content of `known`, whole or as its start. None if nothing tells."""
    if not (known.size and known.digest and found.digest):
        return None
    if (name := bytes_name(known.size)) in known.hashes and name in found.hashes:
        return known.hashes[name] == found.hashes[name]
    if known.digest not in (found.digest, found.hashes.get(digest_name(known.size))):
        return False
    if known.size <= WHOLE_BYTES:
        return True
    if shared := known.hashes.keys() & found.hashes.keys():
        return all(known.hashes[name] == found.hashes[name] for name in shared)
    # An ETag stands for every byte, and a rename keeps a file's time to the nanosecond.
    return True if known.stamp and known.stamp == found.stamp else None


def tiles_hashed(known: Fingerprint) -> list[tuple[int, float | None]]:
    """The scene and the resolution of each hash of tiles that it has."""
    named = (name.split() for name in known.hashes if name.startswith("tiles "))
    return [(int(scene), None if mpp == "None" else float(mpp)) for _, scene, mpp in named]


def same_tiles(known: Fingerprint, found: Fingerprint) -> bool:
    """Whether both gave the same tiles, as a file does after its label or its header is edited."""
    names = [tiles_name(*read) for read in tiles_hashed(known)]
    return bool(names) and all(known.hashes[name] == found.hashes.get(name) for name in names)


class Listed(msgspec.Struct, frozen=True, gc=False):
    """A file that a run met, with as much of its content as had to be read to recognise it."""

    url: str
    size: int = 0
    stamp: str = ""
    digest: str = ""
    hashes: dict[str, str] = {}
    head: str = ""
    inode: int = 0
    name: str = ""
    """What its header calls it, if its URL says nothing."""
    same_codes: dict[int, bool] = {}
    """For slides of format 1, which have no hashes: whether it gives their codes, by `Entry.key`."""
    header: tuple[int, int, int, float | None] | None = None
    """For those too: its number of scenes, and the first's width, height and stated resolution."""
    wanted: bool = True
    """False for a file outside the run's sources, which was looked at only to follow its slide."""
