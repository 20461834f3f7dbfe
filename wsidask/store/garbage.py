"""Deleting what no reader or writer can still need."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain

from wsidask.catalogue.entry import kept_features
from wsidask.progress import counted, some
from wsidask.store.manifest import FOLDERS, read_manifest
from wsidask.store.nodes import version_of
from wsidask.store.snapshot import evict_collected
from wsidask.store.writer import Change, Writer

GRACE_HOURS = 1.0


@dataclass(frozen=True)
class Collected:
    deleted: int
    waiting: int
    """Unused groups of objects that readers of recent versions may still need."""
    due: datetime | None
    """When a later collection may delete those."""
    refused: Sequence[str] = ()
    """The keys of objects that the storage would not delete."""

    def __str__(self) -> str:
        if self.refused:
            return (
                f"the storage refused to delete {counted(len(self.refused), 'object')}, so replaced data, "
                f"that of any removed slides included, is still in the store: {some(self.refused)}. "
                "Grant the right to delete, or lift the lock, and compact again"
            )
        if self.due is None:
            return "nothing removed or replaced is left in the store"
        return (
            "replaced data, that of any removed slides included, stays for current readers: "
            f"to purge it, compact after {self.due:%Y-%m-%d %H:%M:%S} UTC or with --now"
        )


def collect(writer: Writer, grace_hours: float = GRACE_HOURS) -> Collected:
    """Delete what no version has used within the grace period.

    The fence goes up first. A writer whose uncommitted objects are deleted here then finds that it
    cannot commit them, so that safety rests on version numbers, and only the grace on clocks.
    """
    objects = writer.objects
    stored = {f"{folder}/{name}" for folder in FOLDERS for name in objects.names(folder)}
    begun = {path: version for path in stored if (version := version_of(path)) is not None}
    writer.refresh()
    unused = begun.keys() - _in_use(writer)
    if not unused:
        return Collected(0, 0, None)

    oldest, needed = writer.manifest, set[str]()
    while oldest.version > writer.manifest.fence and oldest.time > time.time() - grace_hours * 3600:
        oldest = read_manifest(objects, oldest.version - 1)
        needed |= oldest.paths
    fence = oldest.version if grace_hours else writer.manifest.version + 1
    doomed = {path for path in unused - needed if begun[path] < fence}
    if doomed or any(begun[path] == writer.manifest.version for path in unused):
        seen = writer.manifest.version
        writer.commit(lambda: Change(fields={"fence": max(fence, writer.manifest.fence)}))
        for version in range(seen + 1, writer.manifest.version):
            doomed -= read_manifest(objects, version).paths
        doomed -= _in_use(writer)
    with ThreadPoolExecutor(16) as pool:
        refused = sorted(chain.from_iterable(pool.map(objects.delete, doomed)))
    evict_collected(objects, writer.manifest)
    waiting = len(unused - doomed - _in_use(writer))
    due = datetime.fromtimestamp(writer.manifest.time + grace_hours * 3600, UTC)
    return Collected(len(doomed), waiting, due if waiting else None, refused)


def _in_use(writer: Writer) -> set[str]:
    return writer.manifest.paths | {ref.path for ref in kept_features(writer.entries.values())}
