"""How one stored object points to another."""

import msgspec


class Ref(msgspec.Struct, frozen=True):
    """The path of a Zarr group in a store, and a checksum that vouches for its bytes."""

    path: str
    checksum: str
    """Of the group's zarr.json, which holds the checksums of anything below it."""
