"""Merging segments: which ones, into what, and how."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wsidask.search import SHARD_TILES
from wsidask.store.manifest import OutdatedError, SegmentRef, reading_version
from wsidask.store.objects import Objects
from wsidask.store.segments import Segment, write_segment
from wsidask.store.writer import Writer

FAN_IN = 8
_LEAST_SHARD_TILES = 2**20
_LEAST_SHARDS = 4


@dataclass(frozen=True, eq=False)
class Merge:
    """One new segment: the slides with these keys, taken from these segments."""

    objects: Objects
    version: int
    sources: tuple[SegmentRef, ...]
    keys: NDArray[np.int64]

    def __call__(self) -> SegmentRef | None:
        """None if another writer has meanwhile replaced and collected a source."""
        slides = (pair for ref in self.sources for pair in Segment(self.objects, ref).matrices(self.keys))
        with suppress(OutdatedError), reading_version(self.objects, self.version):
            return write_segment(self.objects, self.version, slides, self.sources[0].scale)
        return None


def shard_tiles(archive_tiles: int) -> int:
    """The size of a full shard. A modest archive gets smaller ones, so that several cores share it."""
    return min(SHARD_TILES, max(_LEAST_SHARD_TILES, math.ceil(archive_tiles / _LEAST_SHARDS)))


def even_runs(tiles: Sequence[int], limit: int) -> list[NDArray[np.int64]]:
    """Split slides into the fewest runs of about equal tiles, none much over the limit."""
    sizes = np.array(tiles, np.int64)
    runs = (np.cumsum(sizes) - sizes / 2) * math.ceil(sizes.sum() / limit) // max(sum(tiles), 1)
    return np.split(np.arange(len(sizes)), np.flatnonzero(np.diff(runs)) + 1) if len(sizes) else []


def by_scale(segments: Collection[SegmentRef]) -> list[list[SegmentRef]]:
    """The segments of each scale, which are merged only among themselves."""
    return [[ref for ref in segments if ref.scale == scale] for scale in sorted({r.scale for r in segments})]


def undersized(segments: Collection[SegmentRef]) -> list[SegmentRef]:
    """Of all one scale's segments, those under half the size of a full shard."""
    full = shard_tiles(sum(ref.tiles for ref in segments))
    return [ref for ref in segments if 2 * ref.tiles < full]


def crowded_tier(segments: Collection[SegmentRef], busy: Collection[SegmentRef]) -> list[SegmentRef]:
    """Small segments of like size, once there are enough of them to be worth merging."""
    tiers = defaultdict(list)
    for ref in undersized(segments):
        if ref not in busy:
            tiers[int(math.log(max(ref.tiles, 1), FAN_IN))].append(ref)
    return next((tier for tier in tiers.values() if len(tier) >= FAN_IN), [])


def untidy(writer: Writer) -> list[SegmentRef]:
    """At each scale: segments with dropped slides or an old index, and small ones unless there is one."""
    snapshot, found = writer.snapshot(), []
    for segments in by_scale(writer.manifest.segments):
        opened = zip(segments, snapshot.open(segments), strict=True)
        stale = [ref for ref, (segment, slides) in opened if segment.outdated or (slides < 0).any()]
        small = [ref for ref in undersized(segments) if ref not in stale]
        found += stale + small if stale or len(small) > 1 else []
    return found


def plan_merges(writer: Writer, sources: Collection[SegmentRef]) -> list[Merge]:
    """Merges that move the live slides of these segments into even shards."""
    return [merge for segments in by_scale(sources) for merge in _plan_scale(writer, segments)]


def _plan_scale(writer: Writer, sources: Sequence[SegmentRef]) -> list[Merge]:
    codings = (entry.coding(sources[0].scale) for entry in writer.entries.values())
    live = {coding.key: coding.tiles for coding in codings}
    slides = [
        (ref, key) for ref in sources for key in Segment(writer.objects, ref).keys.tolist() if key in live
    ]
    return [
        Merge(
            writer.objects,
            writer.manifest.version,
            tuple(dict.fromkeys(slides[place][0] for place in run)),
            np.array([slides[place][1] for place in run], np.int64),
        )
        for run in even_runs([live[key] for _, key in slides], shard_tiles(sum(live.values())))
    ]
