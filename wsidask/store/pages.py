"""The stored catalogue: a list of pages of entries, of which later ones override earlier."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import msgspec

from wsidask.catalogue.entry import Entry
from wsidask.reference import Ref
from wsidask.store.nodes import new_path, read_node, write_node
from wsidask.store.objects import Objects

PAGE_SLIDES = 4096


type Page = dict[str, Entry]


class _Stored(msgspec.Struct):
    slides: list[Entry]


class Pages:
    """Reads and writes pages, and remembers those of the last catalogue that it read."""

    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._known: dict[Ref, Page] = {}

    def through(self, objects: Objects) -> Pages:
        """A copy that reaches the same store with other credentials."""
        pages = Pages(objects)
        pages._known = dict(self._known)
        return pages

    def entries(self, refs: Sequence[Ref]) -> Page:
        with ThreadPoolExecutor(1 if self._objects.folder else 16) as pool:
            self._known = known = dict(zip(refs, pool.map(self.read, refs), strict=True))
        entries: Page = {}
        for page in known.values():
            entries.update(page)
        return entries

    def count(self, refs: Sequence[Ref]) -> int:
        """The number of entries, overridden ones included."""
        return sum(len(self.read(ref)) for ref in refs)

    def read(self, ref: Ref) -> Page:
        return self._known.get(ref) or _page(read_node(self._objects, ref, _Stored).slides)

    def append(self, refs: Sequence[Ref], entries: Iterable[Entry], version: int) -> list[Ref]:
        """Add entries, folding in trailing pages of like size, so that pages stay few and commits small."""
        kept, page = list(refs), _page(entries)
        while kept and len(last := self.read(kept[-1])) <= min(2 * len(page), PAGE_SLIDES - len(page)):
            page = last | page
            self._known.pop(kept.pop(), None)
        return kept + self.write(page, version)

    def erase(self, refs: Sequence[Ref], slide_ids: Collection[str], version: int) -> list[Ref]:
        """Replace every page that names one of the slides by a page that does not."""
        erased: list[Ref] = []
        for ref in refs:
            page = self.read(ref)
            rest = {name: entry for name, entry in page.items() if name not in slide_ids}
            erased += [ref] if len(rest) == len(page) else self.write(rest, version)
        return erased

    def write(self, entries: Mapping[str, Entry], version: int) -> list[Ref]:
        rows, refs = list(entries.values()), []
        for start in range(0, len(rows), PAGE_SLIDES):
            stored = _Stored(rows[start : start + PAGE_SLIDES])
            refs.append(write_node(self._objects, new_path("catalogue", version), stored))
            self._known[refs[-1]] = _page(stored.slides)
        return refs


def _page(entries: Iterable[Entry]) -> Page:
    return {entry.slide_id: entry for entry in entries}
