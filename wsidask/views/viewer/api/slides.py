"""Routes for the archive, its slides, outside slides and their pixels."""

from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta
from starlette.responses import Response

from wsidask.archive.rows import slide_rows
from wsidask.catalogue.entry import Entry
from wsidask.errors import InputError, NotFoundError
from wsidask.reports import pictures
from wsidask.reports.frames import Box, Strip
from wsidask.views.viewer.api.searches import LIMITS
from wsidask.views.viewer.api.visit import Arguments, Terms, Visit, Words, name_of
from wsidask.views.viewer.listing import searchable, word_patterns
from wsidask.views.viewer.outside import OutsideSlide
from wsidask.views.viewer.places import Coordinate, Side, Sides
from wsidask.views.viewer.service import revision

MAX_SLIDE_BYTES = 16 << 30
_ENTRY_FIELDS = ("slide_id", "url", "state", "reason", "tiles", "mpp", "width_px", "height_px", "cell_px")


class Page(Arguments):
    q: Words = ""
    offset: Annotated[int, Meta(ge=0)] = 0
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100


class FilteredPage(Page):
    where: Terms = ()


class OfSlide(Arguments):
    slide: str


class OfPicture(OfSlide):
    box: Sides | None = None
    strip: tuple[Coordinate, Coordinate, Side, Side, Annotated[float, Meta(ge=-360, le=360)]] | None = None
    px: Annotated[int, Meta(ge=1, le=2048)] = 512
    revision: str = ""
    """Ignored. It gives changed pixels a new address, since a page reuses the pictures that it has."""


class Upload(Arguments):
    name: Annotated[str, Meta(max_length=1000)] = ""


def version(visit: Visit, _: Arguments) -> dict[str, Any]:
    return {"version": visit.service.version, "edition": visit.service.saved.edition}


def archive(visit: Visit, _: Arguments) -> dict[str, Any]:
    service = visit.service
    return service.listing.status | {
        "label_column": service.label_column,
        "choices": service.listing.choices,
        "limits": LIMITS | {"slide_bytes": MAX_SLIDE_BYTES},
        "rerank": service.rerank,
        "user": visit.user or None,
    }


def slides(visit: Visit, asked: FilteredPage) -> dict[str, Any]:
    listing = visit.service.listing
    ids = listing.matching(asked.q, asked.where)
    entries = [listing.entries[slide_id] for slide_id in ids[asked.offset : asked.offset + asked.limit]]
    visit.sees("list", entries)
    revisions = {e.slide_id: revision(e) for e in entries if e.pixels_url and e.state != "failed"}
    return {
        "total": len(ids),
        "slides": slide_rows(entries, listing.source.columns).to_dicts(),
        "revisions": revisions,
    }


def slide(visit: Visit, asked: OfSlide) -> dict[str, Any]:
    found = visit.service.find(asked.slide)
    visit.sees("open", [found])
    names = {"name": name_of(found), "revision": revision(found)}
    if isinstance(found, Entry):
        facts = {name: getattr(found, name) for name in _ENTRY_FIELDS}
        return facts | names | {"metadata": found.metadata}
    opened = visit.service.open(found)
    reason = f"only the first of its {opened.scenes} scanned regions is shown" * (opened.scenes > 1)
    size = {name: getattr(opened, name) for name in ("mpp", "width_px", "height_px")}
    return {"slide_id": found.slide_id, "state": "outside", "reason": reason, "metadata": {}} | size | names


def picture(visit: Visit, asked: OfPicture) -> Response:
    found = visit.service.find(asked.slide)
    if isinstance(found, Entry) and found.state == "failed":
        raise NotFoundError(f"{found.slide_id} could not be indexed: {found.reason}")
    if asked.strip and (asked.box or asked.strip[2] < asked.strip[3]):
        raise InputError("give either a box, or a strip that is at least as long as it is wide")
    visit.sees("picture", [found])
    opened = visit.service.open(found)
    part = Strip(*asked.strip) if asked.strip else Box(*asked.box) if asked.box else pictures.whole(opened)
    return Response(pictures.jpeg(pictures.read(opened, part, asked.px)), media_type="image/jpeg")


def outside(visit: Visit, asked: Page) -> dict[str, Any]:
    words, offered = word_patterns(asked.q), visit.service.outside.offered_to(visit.user)
    found = [slide for slide in offered if all(word.search(searchable([slide.name])) for word in words)]
    page = found[asked.offset : asked.offset + asked.limit]
    visit.sees("list", page)
    return {"total": len(found), "slides": list(map(_outside_row, page))}


def upload(visit: Visit, asked: Upload, received: Path) -> dict[str, Any]:
    visit.service.tidy_uploads()
    accepted = visit.service.outside.accept(received, asked.name, visit.user)
    visit.sees("upload", [accepted])
    return _outside_row(accepted)


def discard(visit: Visit, asked: OfSlide) -> dict[str, Any]:
    visit.service.discard_upload(asked.slide, visit.user)
    return {}


def _outside_row(slide: OutsideSlide) -> dict[str, Any]:
    names = {"slide_id": slide.slide_id, "name": slide.name, "revision": revision(slide)}
    return names | {"uploaded": slide.uploaded}
