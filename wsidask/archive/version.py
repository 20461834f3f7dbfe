"""One version of an archive as users address it: slides by name, by metadata and by their pixels."""

from bisect import bisect_left
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING

from wsidask.errors import InputError, NotFoundError, SlideError
from wsidask.recipe import Recipe
from wsidask.storage import Location, StorageOptions, public_url
from wsidask.store.catalogue import Entry
from wsidask.store.names import guess
from wsidask.store.snapshot import Snapshot
from wsidask.tables import Columns

if TYPE_CHECKING:
    from wsidask.slides import Slide


class Version:
    def __init__(self, snapshot: Snapshot, slide_options: StorageOptions | None) -> None:
        self.snapshot, self.slide_options = snapshot, slide_options
        self.recipe = snapshot.manifest.recipe or Recipe()

    @cached_property
    def columns(self) -> list[str]:
        """The metadata columns of any slide."""
        shapes = dict.fromkeys(tuple(entry.metadata) for entry in self.snapshot.entries)
        return list(dict.fromkeys(column for shape in shapes for column in shape))

    @cached_property
    def filters(self) -> Columns:
        return Columns([entry.metadata | {"slide_id": entry.slide_id} for entry in self.snapshot.entries])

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

    def open_slide(self, entry: Entry) -> "Slide":
        """A file that has been replaced is refused, since its pixels are not those that were searched."""
        from wsidask.slides import open_slide

        if not entry.url:
            raise NotFoundError(f"{entry.slide_id} was indexed from codes, so it has no pixels")
        slide = open_slide(entry.url, self.slide_options)
        if entry.size and slide.size_bytes != entry.size:
            slide.close()
            raise SlideError("the file has changed since it was indexed; run wsidask index again")
        return slide
