"""Hits as a gallery: a page of its own, or part of a notebook."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from html import escape
from typing import TYPE_CHECKING

import numpy as np

from wsidask import labels
from wsidask.errors import WsidaskError
from wsidask.matrix import CodeMatrix
from wsidask.region import Region, bounding_window, grid_shape
from wsidask.reports.pages import answers, html_path, render, storage_options, write_text
from wsidask.reports.pictures import PARALLEL_SLIDES, Box, Picture, embedded, read_or_explain, whole
from wsidask.reports.settings import settings
from wsidask.slides import Slide, image_slide, open_slide
from wsidask.storage import Location, public_url, redact

if TYPE_CHECKING:
    from wsidask.archive.hits import Batch, Hit, Hits
    from wsidask.archive.version import Version

REPORT_PICTURES, REPORT_PX = 500, 512
NOTEBOOK_PICTURES, NOTEBOOK_PX = 40, 320
THUMBNAIL_PX = 256


@dataclass(frozen=True)
class Place:
    """A region's picture, and the thumbnail of the slide that it lies on."""

    picture: Picture
    thumbnail: Picture | None = None
    outline: str = ""
    """The polygon that was drawn, as an SVG path in level-0 pixels."""


@dataclass(frozen=True)
class Section:
    """One query and its hits, of which the first few or all have a place."""

    hits: Hits
    subject: str
    query: Place
    places: list[Place]
    label_column: str | None

    @property
    def settings(self) -> dict[str, str | None]:
        return settings(self.hits)


def write_report(hits: Hits | Batch, path: Location, label_column: str | None = None) -> None:
    """Write one self-contained HTML page, with the query beside each hit."""
    write_text(html_path(path), report_html(hits, label_column), storage_options(hits))


def report_html(hits: Hits | Batch, label_column: str | None = None) -> str:
    sections = _sections(answers(hits), label_column, REPORT_PICTURES, REPORT_PX)
    return render("report.html", sections=sections, complete=True)


def hits_html(hits: Hits | Batch) -> str:
    """The gallery for a notebook, with fewer and smaller pictures."""
    every = answers(hits)
    sections = _sections(every[:NOTEBOOK_PICTURES], None, NOTEBOOK_PICTURES, NOTEBOOK_PX)
    return render("notebook.html", sections=sections, complete=False, omitted=len(every) - len(sections))


def hit_html(hit: Hit) -> str:
    return f"<pre>{escape(repr(hit))}</pre>"


def _sections(batch: Sequence[Hits], label_column: str | None, pictures: int, max_px: int) -> list[Section]:
    columns = [labels.label_column(hits.source.columns, label_column) for hits in batch]
    each = max(1, pictures // max(1, len(batch)))
    by_slide: dict[tuple[Version, str], list[Hit]] = defaultdict(list)
    for hits in batch:
        for hit in hits[:each]:
            by_slide[hits.source, hit.slide_id].append(hit)
    with ThreadPoolExecutor(PARALLEL_SLIDES) as pool:
        queries = pool.map(partial(_query_place, max_px=max_px), batch)
        pending = {key: pool.submit(_hit_places, key[0], found, max_px) for key, found in by_slide.items()}
        places = {key: iter(future.result()) for key, future in pending.items()}
    return [
        Section(
            hits, _subject(hits), query, [next(places[hits.source, h.slide_id]) for h in hits[:each]], column
        )
        for hits, query, column in zip(batch, queries, columns, strict=True)
    ]


def _hit_places(source: Version, hits: Sequence[Hit], max_px: int) -> list[Place]:
    boxes = [Box(hit.x, hit.y, hit.width, hit.height) for hit in hits]
    entry = hits[0].entry
    return _places(partial(source.open_slide, entry), whole(entry), boxes, entry.mpp, max_px)


def _places(
    opener: Callable[[], Slide], extent: Box, boxes: Sequence[Box], mpp: float | None, max_px: int
) -> list[Place]:
    overview, *regions = read_or_explain(opener, [(extent, THUMBNAIL_PX), *((box, max_px) for box in boxes)])
    thumbnail = embedded(overview, extent, mpp)
    return [Place(embedded(pixels, box, mpp), thumbnail) for pixels, box in zip(regions, boxes, strict=True)]


def _query_place(hits: Hits, max_px: int) -> Place:
    source, query, given = hits.source, hits.query, hits.query.given
    blank = Box(0, 0, *query.matrix.shape[::-1])
    if isinstance(given, CodeMatrix):
        return Place(Picture(blank, reason="the query was given as codes"))
    if isinstance(given, np.ndarray):
        opener = partial(image_slide, given)
    elif query.own and isinstance(given, Region) and not query.own.imported:
        opener = partial(source.open_slide, query.own)
    else:
        opener = partial(open_slide, _location(given), source.slide_options)
    if query.own and query.own.cell_px:
        extent, cell_px = whole(query.own), query.own.cell_px
    else:
        try:
            with opener() as slide:
                extent, cell_px = whole(slide), source.recipe.cell_px(query.mpp or 1)
        except (WsidaskError, OSError) as error:
            return Place(Picture(blank, reason=redact(str(error))))
    if not isinstance(given, Region) or given.bounds is None:
        return Place(embedded(read_or_explain(opener, [(extent, max_px)])[0], extent, query.mpp))
    [place] = _places(opener, extent, [searched_box(given, extent, cell_px)], query.mpp, max_px)
    return replace(place, outline=_outline(given))


def searched_box(region: Region, extent: Box, cell_px: float) -> Box:
    """The whole tiles that stand for a region. A hit covers as much tissue."""
    size = int(extent.width), int(extent.height)
    row, column, rows, columns = bounding_window(region.cells(*size, grid_shape(*size, cell_px), cell_px))
    return Box(*(round(cells * cell_px) for cells in (column, row, columns, rows)))


def _outline(region: Region) -> str:
    if region.polygon is None:
        return ""
    import shapely

    rings = map(shapely.get_coordinates, shapely.get_rings(shapely.get_parts(region.polygon)))
    return "".join("M" + " ".join(f"{x:.0f},{y:.0f}" for x, y in ring) + "Z" for ring in rings)


def _location(given: Region | Location) -> Location:
    return given.slide if isinstance(given, Region) else given


def _subject(hits: Hits) -> str:
    given = hits.query.given
    if isinstance(given, CodeMatrix | np.ndarray):
        return "a code matrix" if isinstance(given, CodeMatrix) else "a snapshot"
    return hits.query.own.slide_id if hits.query.own else public_url(_location(given)).rpartition("/")[2]
