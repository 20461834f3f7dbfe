"""Commits: optimistic, and planned afresh against the newest version after every lost race."""

import random
import time
import uuid
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from msgspec.structs import replace

from wsidask.catalogue.catalogue import Catalogue
from wsidask.catalogue.decision import Decision
from wsidask.catalogue.entry import Entry, kept_features
from wsidask.catalogue.packed import Entries
from wsidask.catalogue.removals import Removals
from wsidask.errors import StoreError
from wsidask.store import manifest as manifests
from wsidask.store.manifest import FORMAT, Manifest, OutdatedError, SegmentRef, reading_version
from wsidask.store.migration import upgraded_entries
from wsidask.store.nodes import new_path, version_of, write_node
from wsidask.store.objects import Objects
from wsidask.store.pages import Pages
from wsidask.store.snapshot import Snapshot, read_removals


@dataclass(frozen=True)
class Change:
    put: Sequence[Entry] = ()
    erase: Collection[str] = frozenset()
    add: Sequence[SegmentRef] = ()
    retire: Collection[SegmentRef] = frozenset()
    removals: Removals | None = None
    repage: bool = False
    """Write the catalogue anew, without its overridden entries."""
    fields: dict[str, Any] = field(default_factory=dict)
    """Other fields of the manifest to set."""

    @classmethod
    def of(cls, decision: Decision, add: Sequence[SegmentRef] = (), **fields: Any) -> Self:
        return cls(decision.put, decision.erase, add, removals=decision.removals, fields=fields)

    def __bool__(self) -> bool:
        return any(vars(self).values())


class Writer:
    def __init__(self, objects: Objects, pages: Pages | None = None) -> None:
        self.objects = objects
        self.manifest = Manifest()
        self.catalogue = Catalogue()
        self.pages = pages or Pages(objects)
        if manifests.exists(objects):
            self.refresh()

    @property
    def entries(self) -> Entries:
        return self.catalogue.entries

    def refresh(self) -> None:
        while (manifest := manifests.latest(self.objects)) != self.manifest:
            with suppress(OutdatedError), reading_version(self.objects, manifest.version):
                entries, removals = self.pages.entries(manifest.catalogue), self.catalogue.removals
                if manifest.removals != self.manifest.removals:
                    removals = read_removals(self.objects, manifest)
                self.manifest, self.catalogue = manifest, Catalogue(entries, removals)
                return

    def snapshot(self) -> Snapshot:
        return Snapshot(self.objects, self.manifest, self.pages)

    def initialise(self) -> None:
        """Create the store, if it is new. Call it before writing any object."""
        if not self.manifest.version:
            manifests.initialise(self.objects)

    def commit(self, plan: Callable[[], Change]) -> Change:
        """Publish what `plan` returns. It is called again, on fresh state, whenever another writer wins."""
        for race in range(1000):
            self.refresh()
            if not (change := plan()):
                return change
            if self.manifest.version and self.manifest.format < FORMAT:
                self._migrate()
            elif self._publish(change):
                return change
            else:
                time.sleep(random.uniform(0, min(0.01 * 2**race, 1)))
        raise StoreError(f"{self.objects.url} has too many writers: a commit lost 1,000 races")

    def _migrate(self) -> None:
        """One commit of its own. Killed at any point, it leaves a store that reads as before."""
        with suppress(OutdatedError), reading_version(self.objects, self.manifest.version):
            self._publish(Change(put=upgraded_entries(self.snapshot()), repage=True))

    def _publish(self, change: Change) -> bool:
        old, put = self.manifest, Entries.of(change.put)
        self._check(change)
        self.initialise()
        if old.format < FORMAT:
            manifests.shut_out_older_releases(self.objects)
        catalogue = self.pages.write(self.entries, old.version) if change.repage else list(old.catalogue)
        if change.erase:
            catalogue = self.pages.erase(catalogue, change.erase, old.version)
        removals = old.removals
        if change.removals is not None:
            removals = write_node(self.objects, new_path("removals", old.version), change.removals)
        new = replace(
            old,
            format=FORMAT,
            version=old.version + 1,
            commit=uuid.uuid4().hex,
            time=time.time(),
            catalogue=tuple(self.pages.append(catalogue, put, old.version)),
            segments=(*(ref for ref in old.segments if ref not in change.retire), *change.add),
            removals=removals,
            **change.fields,
        )
        if not manifests.publish(self.objects, new):
            return False
        self.manifest = new
        self.catalogue.update(put, change.erase, change.removals)
        return True

    def _check(self, change: Change) -> None:
        if not set(change.retire) <= set(self.manifest.segments):
            raise OutdatedError("another writer has replaced the same segments; try again")
        features = set(kept_features(change.put))
        if features:
            features -= set(kept_features(filter(None, (self.entries.get(e.slide_id) for e in change.put))))
        for ref in (*change.add, *features, change.fields.get("fit"), *change.fields.get("other_fits", ())):
            if ref and ref not in self.manifest.fits and (version_of(ref.path) or 0) < self.manifest.fence:
                raise OutdatedError("`wsidask compact` has collected this run's uncommitted work; try again")
