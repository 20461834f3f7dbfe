"""One version of an archive as users address it: slides by name, by metadata and by their pixels."""

from bisect import bisect_left
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING

from wsidask.catalogue.entry import Entry, columns_of
from wsidask.catalogue.names import guess
from wsidask.errors import InputError, NotFoundError, SlideError
from wsidask.recipe import Recipe
from wsidask.storage import Location, StorageOptions, public_url
from wsidask.store.snapshot import Snapshot
from wsidask.tables import Columns
from wsidask.tables.values import fold

if TYPE_CHECKING:
    from wsidask.slides import Slide


class Version:
    def __init__(self, snapshot: Snapshot, slide_options: StorageOptions | None) -> None:
        self.snapshot, self.slide_options = snapshot, slide_options
        self.recipe = snapshot.manifest.recipe or Recipe()

    @cached_property
    def columns(self) -> list[str]:
        return columns_of(self.snapshot.entries)

    @cached_property
    def filters(self) -> Columns:
        """The metadata and the id; and the state and the patient, unless the metadata has such columns."""
        own = [name for name in ("state", "patient") if name not in map(fold, self.columns)]
        rows = [entry.metadata | {"slide_id": entry.slide_id} for entry in self.snapshot.entries]
        for row, entry in zip(rows, self.snapshot.entries, strict=True):
            for name in own:
                row[name] = getattr(entry, name)
        return Columns(rows)

    def exact(self, name: Location) -> Entry | None:
        """The slide that has this id or this URL. A path object is never an id."""
        by_id = self.snapshot.by_id.get(name) if isinstance(name, str) else None
        return by_id or self.snapshot.by_url.get(public_url(name))

    def entry(self, name: Location) -> Entry:
        return self.exact(name) or guess(str(name), self.snapshot.entries)

    def surely(self, name: Location) -> Entry:
        """As `entry`, but a slide that needed a folder to tell it from another is not guessed without one."""
        entry = self.entry(name)
        if "/" in entry.slide_id and "/" not in str(name) and not self.exact(name):
            raise InputError(f"no slide has the id {str(name)!r}; if {entry.slide_id} is meant, write that")
        return entry

    def number(self, entry: Entry) -> int:
        return bisect_left(self.snapshot.entries, entry.slide_id, key=attrgetter("slide_id"))

    def open_slide(self, entry: Entry) -> Slide:
        """A file that has been replaced is refused, since its pixels are not those that were searched."""
        from wsidask.slides import open_slide

        if not entry.url:
            raise NotFoundError(f"{entry.slide_id} was indexed from codes, so it has no pixels")
        slide = open_slide(entry.url, self.slide_options)
        if entry.size and slide.size_bytes != entry.size:
            slide.close()
            raise SlideError("the file has changed since it was indexed; run wsidask index again")
        return slide
