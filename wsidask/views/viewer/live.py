"""The archive as it is now: nothing that has left it is served, from any cache."""

import secrets
import time
import weakref
from collections import Counter, OrderedDict
from functools import cached_property, lru_cache
from threading import Lock
from typing import Any

from wsidask import labels
from wsidask.archive.archive import Archive
from wsidask.archive.hits import Hits
from wsidask.archive.rows import Row
from wsidask.catalogue.entry import Entry
from wsidask.errors import NotFoundError
from wsidask.matrix import CodeMatrix
from wsidask.slides import Slide
from wsidask.tables import parse_where

OPEN_SLIDES = 32
KEPT_SEARCHES = 64
MAX_CHOICES = 30


class Shelf:
    """What is remembered of one version of the archive."""

    def __init__(self, archive: Archive) -> None:
        self._archive, self.version = archive, archive.version
        self.entries = archive.entries
        self.slide = lru_cache(OPEN_SLIDES)(self._open)
        self.rows = lru_cache(4)(self._rows)

    @cached_property
    def status(self) -> dict[str, Any]:
        return self._archive.status()

    @cached_property
    def choices(self) -> dict[str, dict[str, int]]:
        """For each metadata column that has few values, how many slides have each."""
        entries = self.entries.values()
        values = {name: Counter(e.metadata.get(name) for e in entries) for name in self.status["columns"]}
        return {
            name: dict(sorted((str(value), count) for value, count in counts.items() if value is not None))
            for name, counts in values.items()
            if len(counts) <= MAX_CHOICES
        }

    def _rows(self, where: tuple[str, ...]) -> list[tuple[str, Row]]:
        """The slides that pass a filter, each after the text in which words are looked for."""
        return [
            (
                "\n".join(
                    str(v) for c, v in row.items() if c not in ("url", "tiles", "mpp") and v
                ).casefold(),
                row,
            )
            for row in self._archive.slides(parse_where(where))
        ]

    def _open(self, slide_id: str) -> Slide:
        slide = self._archive.open_slide(slide_id)
        weakref.finalize(slide, slide.close)  # Another thread may still be reading when the cache drops it.
        return slide


class Live:
    def __init__(self, archive: Archive, label_column: str | None) -> None:
        self.archive, self.shelf, self._label_column = archive, Shelf(archive), label_column
        self._searches: OrderedDict[str, Hits] = OrderedDict()
        self._lock, self._checked = Lock(), 0.0
        labels.label_column(self.shelf.status["columns"], label_column)
        if self.shelf.status["tiles"]:
            archive.load().search(CodeMatrix([[0, 1], [2, 3]]))  # So that no user waits for kernels to load.

    @property
    def label_column(self) -> str | None:
        return labels.label_column(self.shelf.status["columns"], self._label_column)

    def refresh(self) -> None:
        """Catch up with the store as of this call. Callers that arrive together share one look."""
        arrived = time.monotonic()
        with self._lock:
            if self._checked > arrived:
                return
            started = time.monotonic()
            if self.archive.refresh().version != self.shelf.version:
                self.shelf.slide.cache_clear()
                self.shelf = Shelf(self.archive)
                self._searches = OrderedDict(kept for kept in self._searches.items() if self._holds(kept[1]))
            self._checked = started

    def entry(self, slide_id: str) -> Entry:
        """Only an exact id names a slide here: a path or a URL from a request is never opened."""
        if entry := self.shelf.entries.get(slide_id):
            return entry
        raise NotFoundError(f"the archive has no slide {slide_id[:200]!r}")

    def keep(self, hits: Hits) -> str:
        name = secrets.token_hex(8)
        with self._lock:
            if self._holds(hits):
                self._searches[name] = hits
            if len(self._searches) > KEPT_SEARCHES:
                self._searches.popitem(last=False)
        return name

    def kept(self, name: str) -> Hits:
        if (hits := self._searches.get(name)) is None:
            raise NotFoundError("that search is too old, or its slides have changed; search again")
        return hits

    def _holds(self, hits: Hits) -> bool:
        return all(self.shelf.entries.get(entry.slide_id) == entry for entry in entries_of(hits))


def entries_of(hits: Hits) -> list[Entry]:
    """The slides of the hits and of the query."""
    return [hit.entry for hit in hits] + ([hits.query.own] if hits.query.own else [])
