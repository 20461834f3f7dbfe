"""Commits: optimistic, and planned afresh against the newest version after every lost race."""

import dataclasses
import random
import time
import uuid
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from wsidask.catalogue.entry import Entry, kept_features
from wsidask.catalogue.removals import Removals, nameless_copies, patient_text
from wsidask.errors import StoreError
from wsidask.progress import log, some
from wsidask.store import manifest as manifests
from wsidask.store.manifest import FORMAT, Manifest, OutdatedError, SegmentRef, reading_version
from wsidask.store.migration import upgraded_entries
from wsidask.store.nodes import new_path, read_node, version_of, write_node
from wsidask.store.objects import Objects
from wsidask.store.pages import Page, Pages
from wsidask.store.snapshot import Snapshot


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

    def __bool__(self) -> bool:
        return any(vars(self).values())


class Writer:
    def __init__(self, objects: Objects, pages: Pages | None = None) -> None:
        self.objects = objects
        self.manifest = Manifest()
        self.entries: Page = {}
        self.urls: dict[str, str] = {}
        """Each slide's id, by URL."""
        self.removals = Removals()
        self.pages = pages or Pages(objects)
        if manifests.exists(objects):
            self.refresh()

    def refresh(self) -> None:
        while (manifest := manifests.latest(self.objects)) != self.manifest:
            with suppress(OutdatedError), reading_version(self.objects, manifest.version):
                entries = self.pages.entries(manifest.catalogue)
                if manifest.removals and manifest.removals != self.manifest.removals:
                    self.removals = read_node(self.objects, manifest.removals, Removals)
                self._set_entries(entries)
                self.manifest = manifest
                return

    def entry_at(self, url: str) -> Entry | None:
        return self.entries.get(self.urls.get(url, ""))

    def snapshot(self) -> Snapshot:
        return Snapshot(self.objects, self.manifest, self.pages)

    def initialise(self) -> None:
        """Create the store, if it is new. Call it before writing any object."""
        if not self.manifest.version:
            manifests.initialise(self.objects)

    def commit(self, plan: Callable[[], Change], *, restore: bool = False) -> Change:
        """Publish what `plan` returns. It is called again, on fresh state, whenever another writer wins.

        A slide that it gives to a removed patient is removed too; with `restore`, the patient comes back.
        """
        for race in range(1000):
            self.refresh()
            change = self._screened(planned := plan(), restore)
            if change and self.manifest.version and self.manifest.format < FORMAT:
                self._migrate()
                continue
            if not change or self._publish(change):
                if barred := sorted({*change.erase} - {*planned.erase}):
                    log.warning("slides that turn out to be removed patients' were removed: %s", some(barred))
                return change
            time.sleep(random.uniform(0, min(0.01 * 2**race, 1)))
        raise StoreError(f"{self.objects.url} has too many writers: a commit lost 1,000 races")

    def _migrate(self) -> None:
        """One commit of its own. Killed at any point, it leaves a store that reads as before."""
        with suppress(OutdatedError), reading_version(self.objects, self.manifest.version):
            self._publish(Change(put=upgraded_entries(self.snapshot())))

    def _screened(self, change: Change, restore: bool) -> Change:
        removals = change.removals or self.removals
        barred = {e.slide_id: e for e in change.put if patient_text(e.patient) in removals}
        if not barred:
            return change
        if restore:
            return dataclasses.replace(
                change, removals=removals.without(patient_text(e.patient) for e in barred.values())
            )
        entries = self.entries | {entry.slide_id: entry for entry in change.put}
        barred |= {entry.slide_id: entry for entry in nameless_copies(barred.values(), entries.values())}
        return dataclasses.replace(
            change,
            put=[entry for entry in change.put if entry.slide_id not in barred],
            erase={*change.erase, *(barred.keys() & self.entries.keys())},
            removals=removals.adding(barred.values()),
        )

    def _publish(self, change: Change) -> bool:
        old = self.manifest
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
            catalogue=tuple(self.pages.append(catalogue, change.put, old.version)),
            segments=(*(ref for ref in old.segments if ref not in change.retire), *change.add),
            removals=removals,
            **change.fields,
        )
        if not manifests.publish(self.objects, new):
            return False
        self.manifest, self.removals = new, change.removals or self.removals
        if change.erase:
            self._set_entries(self.pages.entries(new.catalogue))
        for entry in change.put:
            if previous := self.entries.get(entry.slide_id):
                self.urls.pop(previous.url, None)
            self.entries[entry.slide_id], self.urls[entry.url] = entry, entry.slide_id
        return True

    def _check(self, change: Change) -> None:
        if not set(change.retire) <= set(self.manifest.segments):
            raise OutdatedError("another writer has replaced the same segments; try again")
        replaced = [self.entries[entry.slide_id] for entry in change.put if entry.slide_id in self.entries]
        features = set(kept_features(change.put)) - set(kept_features(replaced))
        for ref in (*change.add, *features, change.fields.get("fit"), *change.fields.get("other_fits", ())):
            if ref and (version_of(ref.path) or 0) < self.manifest.fence:
                raise OutdatedError("`wsidask compact` has collected this run's uncommitted work; try again")

    def _set_entries(self, entries: Page) -> None:
        self.entries = entries
        self.urls = {entry.url: entry.slide_id for entry in entries.values()}
