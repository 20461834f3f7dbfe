"""One version of the catalogue, and a draft of the next."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property
from itertools import chain
from operator import attrgetter

from msgspec.structs import replace

from wsidask.catalogue.entry import Entry
from wsidask.catalogue.packed import Entries
from wsidask.catalogue.removals import Removals


class Catalogue:
    """The entries by id, and what is kept of the slides that have left."""

    def __init__(self, entries: Entries | None = None, removals: Removals | None = None) -> None:
        self.entries, self.removals = entries or Entries(), removals or Removals()

    def at(self, url: str) -> list[Entry]:
        """The slides of the file at a URL, by scene."""
        scenes = [self.entries[slide_id] for slide_id in self.ids_by_url.get(url, ())]
        return scenes if len(scenes) < 2 else sorted(scenes, key=attrgetter("scene"))

    def update(self, put: Entries, erase: Collection[str], removals: Removals | None) -> None:
        """Follow a commit, at a cost that does not grow with the catalogue."""
        self.removals = removals or self.removals
        if "ids_by_url" in vars(self):
            for old in filter(None, map(self.entries.get, chain(erase, put))):
                self.ids_by_url[old.url] = tuple(set(self.ids_by_url.get(old.url, ())) - {old.slide_id})
            _note_urls(self.ids_by_url, put)
        for slide_id in erase:
            self.entries.packed.pop(slide_id, None)
        self.entries.packed |= put.packed

    @cached_property
    def ids_by_url(self) -> dict[str, tuple[str, ...]]:
        return _note_urls({}, self.entries)


class Draft:
    """The catalogue as a decision is making it. The catalogue itself is left as it is."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.before, self.removals = catalogue, catalogue.removals
        self.put: dict[str, Entry] = {}
        self.erased: set[str] = set()
        self.coming: dict[str, Entry] = {}
        """By URL, the id, patient and metadata that each new file will have once it is read."""
        self._put_by_url: dict[str, tuple[str, ...]] = defaultdict(tuple)

    def get(self, slide_id: str) -> Entry | None:
        if slide_id in self.put or slide_id in self.erased:
            return self.put.get(slide_id)
        return self.before.entries.get(slide_id)

    def at(self, url: str) -> list[Entry]:
        """The slides of the file at a URL, by scene."""
        if not (self.put or self.erased):
            return self.before.at(url)
        ids = {*self.before.ids_by_url.get(url, ()), *self._put_by_url.get(url, ())}
        scenes = (entry for entry in map(self.get, ids) if entry and entry.url == url)
        return sorted(scenes, key=attrgetter("scene"))

    def entries(self) -> Entries:
        """All slides by id. It costs as much as the catalogue is large."""
        if not (self.put or self.erased):
            return self.before.entries
        entries = Entries(item for item in self.before.entries.packed.items() if item[0] not in self.erased)
        entries.update(self.put)
        return entries

    def write(self, entry: Entry) -> None:
        if entry != self.get(entry.slide_id):
            self.put[entry.slide_id] = entry
            if entry.url:
                self._put_by_url[entry.url] += (entry.slide_id,)

    def erase(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            self.put.pop(entry.slide_id, None)
            if entry.slide_id in self.before.entries:
                self.erased.add(entry.slide_id)

    def displace(self, entries: list[Entry]) -> None:
        """Take out slides whose files now hold other tissue, and remember whose they were."""
        if entries:
            self.erase(entries)
            known = (entry for entry in entries if entry.coded or (entry.size and entry.described))
            bare = [replace(entry, key=0, features=None, other_codings=()) for entry in known]
            self.removals = replace(self.removals, displaced=(*self.removals.displaced, *bare))


def _note_urls(ids: dict[str, tuple[str, ...]], entries: Entries) -> dict[str, tuple[str, ...]]:
    for slide_id, entry in zip(entries, entries.values(), strict=True):
        if entry.url and slide_id not in (known := ids.get(entry.url, ())):
            ids[entry.url] = (*known, slide_id)
    return ids
