"""Files outside a run, known by their content: whose tissue they hold, and whether it was removed."""

from collections.abc import Sequence

from wsidask.catalogue.entry import Entry
from wsidask.catalogue.moves import holds
from wsidask.catalogue.removals import Removals
from wsidask.errors import SlideError
from wsidask.ingest.examiner import Examiner, unread
from wsidask.ingest.fingerprints import inode_of
from wsidask.slides import Slide, SlideFile, open_slide, stat
from wsidask.storage import StorageOptions


def held_by(file: SlideFile, entries: Sequence[Entry], options: StorageOptions | None) -> list[Entry]:
    """Those of these slides whose tissue the file holds, as far as can be told without decoding it."""
    alike = [entry for entry in entries if entry.size == file.size]
    if unchanged := [entry for entry in alike if _unchanged(entry, file)]:
        return unchanged
    if not alike:
        return []
    found = Examiner(Removals(), options).identified(file, alike)
    return [entry for entry in alike if entry.digest == found.digest and holds(found, [entry]) is not False]


def _unchanged(entry: Entry, file: SlideFile) -> bool:
    return (entry.url, entry.stamp) == (file.url, file.stamp) and entry.inode in (0, inode_of(file))


def was_removed(file: SlideFile, removals: Removals, options: StorageOptions | None) -> bool:
    """Whether a run would keep the file, or any scene of it, out."""
    found, examiner = unread(file), Examiner(removals, options)
    return bool(removals.matching(examiner.identified(file, []) if removals.may_hold(found) else found))


def open_pixels(entry: Entry, options: StorageOptions | None) -> Slide:
    """A file that has been replaced is refused, since its pixels are not those that were searched."""
    file = stat(entry.pixels_url, options)
    if not (
        entry.slide_size in (0, file.size)
        if entry.imported
        else not entry.digest or held_by(file, [entry], options)
    ):
        raise SlideError("the file has changed since it was indexed; run wsidask index again")
    return open_slide(file, options, entry.scene)
