"""Running merges of segments as tasks, beside indexing or on their own."""

from collections.abc import Sequence
from contextlib import suppress

from wsidask.errors import ClusterError
from wsidask.ingest.tasks import Killed, Tasks
from wsidask.store.compaction import FAN_IN, Merge, by_scale, crowded_tier, plan_merges, undersized
from wsidask.store.manifest import OutdatedError, SegmentRef, reading_version
from wsidask.store.writer import Change, Writer


class Merges:
    """Merges in flight. The outputs that replace a set of segments are committed together."""

    def __init__(self, writer: Writer, tasks: Tasks) -> None:
        self._writer, self._tasks = writer, tasks
        self._plans: dict[tuple[SegmentRef, ...], dict[Merge, SegmentRef | None]] = {}

    def start_crowded(self) -> None:
        """Keep the segments few, and so the manifest small, however many slides come."""
        busy = {ref for sources in self._plans for ref in sources}
        for segments in by_scale(self._writer.manifest.segments):
            if sources := crowded_tier(segments, busy):
                self.start(sources)

    def tidy(self) -> None:
        """Leave the store quick to search, without rewriting its full shards."""
        small = map(undersized, by_scale(self._writer.manifest.segments))
        if sources := [ref for refs in small if len(refs) >= FAN_IN for ref in refs]:
            self.run(sources)

    def start(self, sources: Sequence[SegmentRef]) -> None:
        with suppress(OutdatedError), reading_version(self._writer.objects, self._writer.manifest.version):
            merges = plan_merges(self._writer, sources)
            self._plans[tuple(sources)] = dict.fromkeys(merges)
            self._tasks.add(merges, first=True)
            self._commit(tuple(sources))

    def finish(self, merge: Merge, result: SegmentRef | Killed | None) -> None:
        if isinstance(result, Killed):
            raise ClusterError("workers keep dying while merging segments; give each at least 2 GB")
        for sources in [sources for sources, outputs in self._plans.items() if merge in outputs]:
            if result is None:
                del self._plans[sources]
            else:
                self._plans[sources][merge] = result
                self._commit(sources)

    def run(self, sources: Sequence[SegmentRef]) -> None:
        self.start(sources)
        while self._tasks:
            for merge, result in self._tasks.finished():
                self.finish(merge, result)

    def _commit(self, sources: tuple[SegmentRef, ...]) -> None:
        if all(self._plans[sources].values()):
            outputs = list(filter(None, self._plans.pop(sources).values()))
            with suppress(OutdatedError):  # Another writer merged them first, and nothing is lost.
                self._writer.commit(lambda: Change(add=outputs, retire=frozenset(sources)))
