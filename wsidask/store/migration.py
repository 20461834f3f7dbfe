"""Bringing a store of format 1 to format 2, with no slide read."""

from collections import Counter

import xxhash
from msgspec.structs import replace

from wsidask.catalogue.content import CODES
from wsidask.catalogue.entry import Entry
from wsidask.store.snapshot import Snapshot


def upgraded_entries(snapshot: Snapshot) -> list[Entry]:
    """The entries that format 2 writes differently. Every other object of format 1 is valid as it is.

    Failures get another try. Slides that share a digest get a hash of their codes, which tells the true
    copies among them.
    """
    digests = Counter(entry.digest for entry in snapshot.entries if entry.digest)
    upgraded = []
    for entry in snapshot.entries:
        if entry.settled_by:
            upgraded.append(replace(entry, settled_by=""))
        elif entry.key and digests[entry.digest] > 1:
            matrix = snapshot.matrix(entry)
            content = matrix.tissue.tobytes() + matrix.codes[matrix.tissue].tobytes()
            upgraded.append(replace(entry, hashes={CODES: xxhash.xxh3_128_hexdigest(content)}))
    return upgraded
