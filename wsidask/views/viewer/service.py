"""All that a running viewer holds. It follows the store, and serves nothing that has left it."""

import hashlib
import secrets
import time
import weakref
from collections import OrderedDict
from collections.abc import Sequence
from functools import lru_cache
from os import PathLike
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, NamedTuple

from platformdirs import user_data_path

from wsidask import labels
from wsidask.archive.archive import Archive
from wsidask.archive.hits import Hits
from wsidask.catalogue.entry import Entry
from wsidask.errors import InputError, NotFoundError
from wsidask.slides import Slide, open_slide
from wsidask.storage import Location, absolute
from wsidask.views.viewer.audit import AuditLog
from wsidask.views.viewer.listing import SlideList
from wsidask.views.viewer.outside import PREFIX, OutsideSlide, OutsideSlides
from wsidask.views.viewer.places import Place
from wsidask.views.viewer.saved import Saved
from wsidask.views.viewer.warming import Warmer

if TYPE_CHECKING:
    from wsidask.views.viewer import ServeOptions

OPEN_SLIDES = 128
KEPT_SEARCHES = 256
KEPT_VERSIONS = 4
"""A search holds on to its version's catalogue, so only those of the last few versions are kept."""


class Result(NamedTuple):
    """A search that has been answered."""

    hits: Hits
    place: Place | None = None
    """Where the query was marked, if on a slide that the viewer can show."""
    filter_in_words: str = ""
    marked: Sequence[Entry] = ()
    """The slides of the examples that it learned from."""

    @property
    def entries(self) -> list[Entry]:
        """The archive's slides that it shows."""
        return [hit.entry for hit in self.hits] + ([own] if (own := self.hits.query.own) else [])


class Service:
    def __init__(self, archive: Archive, options: ServeOptions, entrance: str) -> None:
        self.archive, self.listing, self.entrance = archive, SlideList(archive.refresh()), entrance
        self.rerank, self._label_column = options.get("rerank"), options.get("label_column")
        labels.label_column(self.listing.source.columns, self._label_column)
        state, folders = _state_folder(archive, options.get("state")), options.get("outside", ())
        log = options.get("audit_log") or (options.get("public_url") and state / "audit.jsonl")
        self.audit = AuditLog(Path(log).absolute() if log else None)
        self.outside = OutsideSlides(
            state / "uploads",
            [folders] if isinstance(folders, str | PathLike) else folders,
            archive.storage_options,
            archive.was_removed,
        )
        self.saved = Saved(state / "reviews.sqlite", archive.url, self.listing.entries)
        self._opened = lru_cache(OPEN_SLIDES)(self._open)
        self._results: OrderedDict[str, Result] = OrderedDict()
        self._lock, self._checked = Lock(), 0.0
        self._follow(self.listing)
        self._warmer = Warmer(archive)

    def close(self) -> None:
        self._warmer.close()
        self.saved.close()
        self._opened.cache_clear()

    @property
    def version(self) -> int:
        return self.listing.source.snapshot.manifest.version

    @property
    def label_column(self) -> str | None:
        return labels.label_column(self.listing.source.columns, self._label_column)

    def refresh(self) -> None:
        """Catch up with the store as of this call. Callers that arrive together share one look."""
        arrived = time.monotonic()
        with self._lock:
            if self._checked > arrived:
                return
            started = time.monotonic()
            if self.archive.refresh().version != self.version:
                self._follow(SlideList(self.archive))
            self._checked = started

    def find(self, slide_id: str) -> Entry | OutsideSlide:
        """Only an exact id names a slide here: a path or a URL from a request is never opened."""
        if entry := self.listing.entries.get(slide_id):
            return entry
        if slide_id.startswith(PREFIX):
            return self.outside.get(slide_id)
        raise NotFoundError("the archive has no such slide; it may have been removed")

    def open(self, slide: Entry | OutsideSlide) -> Slide:
        """A slide's pixels. It is shared between threads, and closes by itself."""
        return self._opened(slide.slide_id, revision(slide))

    def open_anew(self, slide: Entry | OutsideSlide) -> Slide:
        """A slide's pixels, for the caller to close."""
        if isinstance(slide, OutsideSlide):
            return open_slide(slide.file, self.archive.storage_options)
        return self.archive.open_slide(slide.slide_id)

    def unchanged(self) -> Lock:
        """A context in which no new version is taken up, so that what is saved in it misses no removal."""
        return self._lock

    def keep(self, result: Result) -> str:
        """The name under which `result` gives it back."""
        name = secrets.token_hex(8)
        with self._lock:
            if self._holds(result):
                self._results[name] = result
            if len(self._results) > KEPT_SEARCHES:
                self._results.popitem(last=False)
        return name

    def result(self, name: str) -> Result:
        with self._lock:
            if name not in self._results:
                raise NotFoundError("that search is too old, or its slides have changed; search again")
            self._results.move_to_end(name)
            result = self._results[name]
        if result.place:
            self.find(result.place.slide)
        return result

    def discard_upload(self, slide_id: str, user: str) -> None:
        self._opened.cache_clear()  # Windows deletes no open file.
        self.outside.discard(slide_id, user)

    def tidy_uploads(self) -> None:
        places = (place for item in self.saved.items().values() for place in (item.region, item.query))
        self.outside.tidy({anchored.place.slide for anchored in places if anchored})

    def _follow(self, listing: SlideList) -> None:
        """If any step fails, the old listing stays, so the next request comes here again."""
        removals = listing.source.snapshot.manifest.removals
        self.saved.follow(listing.entries, removals.checksum if removals else "")
        self._opened.cache_clear()
        self.tidy_uploads()
        self.listing = listing
        recent = sorted(set(map(version_of, self._results.values())))[-KEPT_VERSIONS:]
        self._results = OrderedDict(
            (name, result)
            for name, result in self._results.items()
            if version_of(result) in recent and self._holds(result)
        )

    def _holds(self, result: Result) -> bool:
        return all(
            self.listing.entries.get(entry.slide_id) == entry for entry in (*result.entries, *result.marked)
        )

    def _open(self, slide_id: str, _revision: str) -> Slide:
        slide = self.open_anew(self.find(slide_id))
        weakref.finalize(slide, slide.close)  # Another thread may still be reading when the cache drops it.
        return slide


def version_of(result: Result) -> int:
    return result.hits.source.snapshot.manifest.version


def revision(slide: Entry | OutsideSlide) -> str:
    """A text that changes when a slide's pixels may have."""
    if isinstance(slide, OutsideSlide):
        return _short_hash(slide.file.stamp)
    return _short_hash(f"{slide.pixels_url} {slide.state} {slide.digest} {slide.stamp}")


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _state_folder(archive: Archive, given: Location | None) -> Path:
    address = absolute(given or user_data_path("wsidask") / "viewer" / _short_hash(archive.url))
    if "://" in address or Path(address).resolve().is_relative_to(Path(archive.url).resolve()):
        raise InputError("--state must be a local folder outside the store")
    try:
        Path(address).mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot keep reviews in {address}: {error.strerror}; give --state") from None
    return Path(address)
