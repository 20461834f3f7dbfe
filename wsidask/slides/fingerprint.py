"""Samples of a slide's content, which nominate the files that it may have been moved or copied to."""

from contextlib import closing
from typing import NamedTuple

import xxhash

from wsidask.reference import WHOLE_BYTES, WINDOW_BYTES
from wsidask.slides.files import SlideFile
from wsidask.slides.ranges import Source
from wsidask.storage import StorageOptions


class Samples(NamedTuple):
    digest: str
    """A hash of the slide's size and of five windows spread over its largest file."""
    head: str
    """A hash of the first window. Empty if the file is shorter."""


def sample(file: SlideFile, options: StorageOptions | None, size: int | None = None) -> Samples:
    """With `size`, those that the file would have if it ended there."""
    with closing(Source(max(file.members or [file], key=lambda member: member.size), options)) as source:
        end = min(size or source.size, source.size)
        starts = [(end - WINDOW_BYTES) * quarter // 4 for quarter in range(5)]
        spans = [(0, end)] if end <= WHOLE_BYTES else [(at, at + WINDOW_BYTES) for at in starts]
        windows = list(source.read_ahead(spans))
    total = size or (file.size if file.members else end)
    return Samples(
        xxhash.xxh3_128_hexdigest(b"".join([b"%d" % total, *windows])),
        xxhash.xxh3_128_hexdigest(windows[0][:WINDOW_BYTES]) if end >= WINDOW_BYTES else "",
    )


def digest(file: SlideFile, options: StorageOptions | None = None) -> str:
    return sample(file, options).digest
