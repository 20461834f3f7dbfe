"""How one stored object points to another."""

import msgspec

WHOLE_BYTES = 256 << 10
"""The digest of a slide's file up to this size covers every byte."""
WINDOW_BYTES = 8 << 10
"""The digest of a larger file covers five windows of this size. The hash of the first is its head."""


class Ref(msgspec.Struct, frozen=True):
    """The path of a Zarr group in a store, and a checksum that vouches for its bytes."""

    path: str
    checksum: str
    """Of the group's zarr.json, which holds the checksums of anything below it."""
