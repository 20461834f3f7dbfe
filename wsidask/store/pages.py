"""The stored catalogue: a list of pages of entries, of which later ones override earlier."""

from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched, chain
from typing import NamedTuple

import msgspec
from msgspec import Raw

from wsidask.catalogue.entry import Entry
from wsidask.catalogue.packed import Entries
from wsidask.catalogue.roster import Arrays, Summary
from wsidask.reference import Ref
from wsidask.store.nodes import new_path, read_node, write_node
from wsidask.store.objects import Objects

PAGE_SLIDES = 4096


class _Stored(msgspec.Struct):
    slides: list[Raw]
    summary: Summary | None = None
    """Format 1 has none."""


class Page(NamedTuple):
    slides: list[Raw]
    summary: Arrays

    def items(self) -> Iterator[tuple[str, Raw]]:
        return zip(self.summary.ids, self.slides, strict=True)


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

    def read_all(self, refs: Sequence[Ref]) -> list[Page]:
        with ThreadPoolExecutor(1 if self._objects.folder else 16) as pool:
            pages = list(pool.map(self.read, refs))
        self._known = dict(zip(refs, pages, strict=True))
        return pages

    def entries(self, refs: Sequence[Ref]) -> Entries:
        return entries_in(self.read_all(refs))

    def count(self, refs: Sequence[Ref]) -> int:
        """The number of entries, overridden ones included."""
        return sum(len(self.read(ref).slides) for ref in refs)

    def read(self, ref: Ref) -> Page:
        if page := self._known.get(ref):
            return page
        stored = read_node(self._objects, ref, _Stored)
        return Page(stored.slides, Arrays(stored.summary or _summarise(stored.slides)))

    def append(self, refs: Sequence[Ref], entries: Entries, version: int) -> list[Ref]:
        """Add entries, folding in trailing pages of like size, so that pages stay few and commits small."""
        kept = list(refs)
        while kept and len((last := self.read(kept[-1])).slides) <= min(
            2 * len(entries), PAGE_SLIDES - len(entries)
        ):
            entries = Entries(chain(last.items(), entries.packed.items()))
            self._known.pop(kept.pop(), None)
        return kept + self.write(entries, version)

    def erase(self, refs: Sequence[Ref], slide_ids: Collection[str], version: int) -> list[Ref]:
        """Replace every page that names one of the slides by a page that does not."""
        erased: list[Ref] = []
        for ref in refs:
            page = self.read(ref)
            rest = Entries(item for item in page.items() if item[0] not in slide_ids)
            erased += [ref] if len(rest) == len(page.slides) else self.write(rest, version)
        return erased

    def write(self, entries: Entries, version: int) -> list[Ref]:
        refs = []
        for items in batched(entries.packed.items(), PAGE_SLIDES, strict=False):
            ids, slides = map(list, zip(*items, strict=True))
            summary = msgspec.structs.replace(
                _summarise(slides), ids=ids
            )  # So that memory holds each id once.
            refs.append(write_node(self._objects, new_path("catalogue", version), _Stored(slides, summary)))
            self._known[refs[-1]] = Page(slides, Arrays(summary))
        return refs


def entries_in(pages: Sequence[Page]) -> Entries:
    return Entries(chain.from_iterable(page.items() for page in pages))


def _summarise(slides: Sequence[Raw]) -> Summary:
    return Summary.of(list(map(msgspec.json.Decoder(Entry).decode, slides)))
