"""One version of the catalogue, and a draft of the next."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from operator import attrgetter

from msgspec.structs import replace

from wsidask.catalogue.entry import Entry
from wsidask.catalogue.removals import Removals


class Catalogue:
    """The entries by id, and what is kept of the slides that have left."""

    def __init__(self, entries: dict[str, Entry] | None = None, removals: Removals | None = None) -> None:
        self.entries, self.removals = entries or {}, removals or Removals()

    def at(self, url: str) -> list[Entry]:
        """The slides of the file at a URL, by scene."""
        return _scenes(url, map(self.entries.get, self.ids_by_url.get(url, ())))

    def update(self, put: Iterable[Entry], erase: Iterable[str], removals: Removals | None) -> None:
        """Follow a commit, at a cost that does not grow with the catalogue."""
        self.removals = removals or self.removals
        for slide_id in erase:
            self.entries.pop(slide_id, None)
        for entry in put:
            self.entries[entry.slide_id] = entry
            if "ids_by_url" in vars(self) and entry.url:
                self.ids_by_url[entry.url].add(entry.slide_id)

    @cached_property
    def ids_by_url(self) -> dict[str, set[str]]:
        """It may also list slides that have since moved or left."""
        ids = defaultdict(set)
        for entry in self.entries.values():
            if entry.url:
                ids[entry.url].add(entry.slide_id)
        return ids


class Draft:
    """The catalogue as a decision is making it. The catalogue itself is left as it is."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.before, self.removals = catalogue, catalogue.removals
        self.put: dict[str, Entry] = {}
        self.erased: set[str] = set()
        self.coming: dict[str, Entry] = {}
        """By URL, the id, patient and metadata that each new file will have once it is read."""
        self._put_by_url: dict[str, set[str]] = defaultdict(set)

    def get(self, slide_id: str) -> Entry | None:
        if slide_id in self.put or slide_id in self.erased:
            return self.put.get(slide_id)
        return self.before.entries.get(slide_id)

    def at(self, url: str) -> list[Entry]:
        """The slides of the file at a URL, by scene."""
        ids = {*self.before.ids_by_url.get(url, ()), *self._put_by_url.get(url, ())}
        return _scenes(url, map(self.get, ids))

    def entries(self) -> Mapping[str, Entry]:
        """All slides by id. It costs as much as the catalogue is large."""
        if not (self.put or self.erased):
            return self.before.entries
        return {name: e for name, e in self.before.entries.items() if name not in self.erased} | self.put

    def write(self, entry: Entry) -> None:
        if entry != self.get(entry.slide_id):
            self.put[entry.slide_id] = entry
            self._put_by_url[entry.url].add(entry.slide_id)

    def erase(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            self.put.pop(entry.slide_id, None)
            if entry.slide_id in self.before.entries:
                self.erased.add(entry.slide_id)

    def displace(self, entries: list[Entry]) -> None:
        """Take out slides whose files now hold other tissue, and remember whose they were."""
        if entries:
            self.erase(entries)
            bare = [replace(e, key=0, features=None, other_codings=()) for e in entries if e.coded]
            self.removals = replace(self.removals, displaced=(*self.removals.displaced, *bare))


def _scenes(url: str, entries: Iterable[Entry | None]) -> list[Entry]:
    found = [entry for entry in entries if entry and entry.url == url]
    return found if len(found) < 2 else sorted(found, key=attrgetter("scene"))
