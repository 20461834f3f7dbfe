"""Hits as a gallery: a page of its own, or part of a notebook."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from wsidask import labels
from wsidask.errors import WsidaskError
from wsidask.lazy_types import Batch, Hit, Hits
from wsidask.progress import counted
from wsidask.region import Region
from wsidask.reports import wording
from wsidask.reports.frames import Box, Frame, Ring, outline_of
from wsidask.reports.gallery import Card, Place, Section, gallery_html
from wsidask.reports.pages import answers, html_path, is_current, storage_options, write_text
from wsidask.reports.pictures import whole
from wsidask.storage import Location

if TYPE_CHECKING:
    from wsidask.queries.query import Query

REPORT_PICTURES, REPORT_PX = 500, 512
NOTEBOOK_PICTURES, NOTEBOOK_PX = 40, 320


def write_report(hits: Hits | Batch, path: Location, label_column: str | None = None) -> None:
    """Write one self-contained HTML page, with the query beside each hit.

    `label_column` is the metadata column with the diagnosis, if it has no usual name.
    """
    write_text(html_path(path), report_html(hits, label_column), storage_options(hits))


def report_html(hits: Hits | Batch, label_column: str | None = None) -> str:
    snapshots = [answer.source.snapshot for answer in answers(hits)]
    archives = [wording.archive_name(each.objects.url, each.manifest.version) for each in snapshots]
    sections = [section_of(answer, label_column) for answer in answers(hits)]
    return sections_html("Similar regions", list(dict.fromkeys(archives)), sections)


def sections_html(title: str, archives: Sequence[str], sections: Sequence[Section]) -> str:
    """A report of any sections."""
    return gallery_html(
        "report.html", sections, REPORT_PICTURES, REPORT_PX, title=title, archives=archives, complete=True
    )


def hits_html(hits: Hits | Batch) -> str:
    """The gallery for a notebook, with fewer and smaller pictures."""
    every = answers(hits)
    sections = [section_of(answer, None) for answer in every[:NOTEBOOK_PICTURES]]
    omitted = len(every) - len(sections)
    return gallery_html(
        "notebook.html", sections, NOTEBOOK_PICTURES, NOTEBOOK_PX, complete=False, omitted=omitted
    )


def hit_html(hit: Hit) -> str:
    """One hit's card, for a notebook."""
    column = labels.label_column(hit.entry.metadata)
    card = _card(hit, labels.label_in(hit.entry.metadata, column))
    section = Section(subject="", cards=[card], label_column=column)
    return gallery_html("hit.html", [section], 1, REPORT_PX)


def section_of(hits: Hits, label_column: str | None) -> Section:
    column, query = labels.label_column(hits.source.columns, label_column), hits.query
    is_shown = not query.own or is_current(hits, query.own)
    place = _query_place(query) if is_shown else None
    facts: dict[str, object] = {**query.own.metadata} if query.own and place else {}
    if place:
        facts["place"] = wording.corner(place.frame.box) if place.extent else None
        facts["tissue"] = counted(query.matrix.tiles, "tile")
    return Section(
        subject=wording.subject(query) if is_shown else "a slide that has since been removed",
        cards=[_card(hit, label) for hit, label in zip(hits, hits.labels(column), strict=True)],
        query=place,
        query_facts=facts,
        label_column=column,
        tally=hits.tally(column),
        warning=wording.warning(hits),
        notes=hits.notes,
        settings=wording.settings(hits),
    )


def hit_frame(hit: Hit) -> Frame:
    box = Box(hit.x, hit.y, hit.width, hit.height)
    return Frame.around(box, hit.entry.mpp, (outline,) if (outline := slanted_outline(hit)) else ())


def slanted_outline(hit: Hit) -> Ring | None:
    """The corners of a hit that does not fill its box. One that was turned by a right angle does."""
    return hit.outline if hit.to_region().polygon else None


def query_frame(query: Query) -> Frame | None:
    """The tiles that were searched. None if the query has no pixels."""
    if query.box is None:
        return None
    box = Box(*map(round, query.box))
    if query.whole:
        return Frame(box, query.mpp)
    return Frame.around(box, query.mpp, outline_of(query.matrix.tissue, Box(*query.box)))


def _card(hit: Hit, label: str | None) -> Card:
    place = Place(hit_frame(hit), hit.open_slide, whole(hit.entry), (hit.url, hit.slide_id, hit.entry.digest))
    return Card(hit.rank, hit.slide_id, place, hit.figures, hit.weak, label, hit.entry.metadata)


def _query_place(query: Query) -> Place | None:
    frame, extent = query_frame(query), None
    if frame is None or query.open_slide is None:
        return None
    if isinstance(query.given, Region) and not query.whole:
        with suppress(WsidaskError, OSError), query.open_slide() as slide:  # The picture gives the reason.
            extent = whole(slide)
    return Place(frame, query.open_slide, extent)
