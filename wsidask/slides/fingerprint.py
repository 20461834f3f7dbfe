"""A fingerprint of a slide's content, by which a moved or copied file is known."""

import xxhash

from wsidask.slides.files import SlideFile
from wsidask.slides.ranges import Source
from wsidask.storage import StorageOptions

_WHOLE_BYTES = 256 << 10


def digest(file: SlideFile, options: StorageOptions | None = None) -> str:
    """A fingerprint of a slide's content, from its size and five windows spread over its largest file."""
    source = Source(max(file.members or [file], key=lambda member: member.size), options)
    try:
        window = 8 << 10
        starts = [(source.size - window) * quarter // 4 for quarter in range(5)]
        spans = [(0, source.size)] if source.size <= _WHOLE_BYTES else [(at, at + window) for at in starts]
        fingerprint = xxhash.xxh3_128(b"%d" % (file.size if file.members else source.size))
        for data in source.read_ahead(spans):
            fingerprint.update(data)
        return fingerprint.hexdigest()
    finally:
        source.close()
