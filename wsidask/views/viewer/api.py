"""The JSON API. A handler takes the archive and its parsed arguments, and runs in a worker thread."""

from typing import Annotated, Any, cast
from urllib.parse import quote

import cv2
import imagecodecs
import msgspec
import numpy as np
from msgspec import Meta
from starlette.responses import HTMLResponse, Response

from wsidask.archive.hits import Hits
from wsidask.errors import NotFoundError
from wsidask.region import Region
from wsidask.reports import geojson, pictures
from wsidask.reports.pictures import Box
from wsidask.reports.report import report_html, searched_box
from wsidask.search import distance_map
from wsidask.views.viewer.live import Live, entries_of
from wsidask.views.viewer.queries import LIMITS, ImageQuery, RegionQuery, Sides, Terms

_ENTRY_FIELDS = ("slide_id", "url", "state", "reason", "tiles", "mpp", "width_px", "height_px", "cell_px")


class Arguments(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    pass


class Listing(Arguments):
    q: Annotated[str, Meta(max_length=200)] = ""
    where: Terms = ()
    offset: Annotated[int, Meta(ge=0)] = 0
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100


class OfSlide(Arguments):
    slide: str


class OfPicture(OfSlide):
    box: Sides | None = None
    px: Annotated[int, Meta(ge=1, le=2048)] = 512


class OfSearch(Arguments):
    search: str


class OfSearchAndSlide(OfSearch):
    slide: str


def json_response(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")


def archive(live: Live, _: Arguments) -> Response:
    shelf = live.shelf
    return json_response(
        shelf.status | {"label_column": live.label_column, "choices": shelf.choices, "limits": LIMITS}
    )


def slides(live: Live, asked: Listing) -> Response:
    words = asked.q.casefold().split()
    rows = [row for text, row in live.shelf.rows(asked.where) if all(word in text for word in words)]
    page = rows[asked.offset : asked.offset + asked.limit]
    return json_response({"total": len(rows), "slides": list(map(dict, page))})


def slide(live: Live, asked: OfSlide) -> Response:
    entry = live.entry(asked.slide)
    facts = {name: getattr(entry, name) for name in _ENTRY_FIELDS}
    return json_response(facts | {"metadata": entry.metadata})


def picture(live: Live, asked: OfPicture) -> Response:
    entry = live.entry(asked.slide)
    if entry.state == "failed":
        raise NotFoundError(f"{entry.slide_id} could not be indexed: {entry.reason}")
    opened = live.shelf.slide(entry.slide_id)
    pixels = pictures.read(opened, Box(*asked.box) if asked.box else pictures.whole(opened), asked.px)
    return Response(pictures.jpeg(pixels), media_type="image/jpeg")


def search_region(live: Live, query: RegionQuery) -> Response:
    hits = query.run(live)
    return _answer(live, live.keep(hits), hits)


def search_image(live: Live, query: ImageQuery, upload: bytes) -> Response:
    hits = query.run(live, upload)
    return _answer(live, live.keep(hits), hits)


def result(live: Live, asked: OfSearch) -> Response:
    return _answer(live, asked.search, live.kept(asked.search))


def snapshot(live: Live, asked: OfSearch) -> Response:
    given = live.kept(asked.search).query.given
    if not isinstance(given, np.ndarray):
        raise NotFoundError("that search was not by a picture")
    return Response(pictures.jpeg(given), media_type="image/jpeg")


def report(live: Live, asked: OfSearch) -> Response:
    page = report_html(live.kept(asked.search), live.label_column)
    return _download(HTMLResponse(page), "report.html")


def annotations(live: Live, asked: OfSearchAndSlide) -> Response:
    collections = geojson.by_slide(live.kept(asked.search), live.label_column)
    if asked.slide not in collections:
        raise NotFoundError("that search has no hit on that slide")
    return _download(json_response(collections[asked.slide]), geojson.file_name(asked.slide))


def similarity(live: Live, asked: OfSearchAndSlide) -> Response:
    """One pixel a tile, from yellow for an equal code to black for one no nearer than chance."""
    query, slide_id = live.kept(asked.search).query, live.entry(asked.slide).slide_id
    distances = distance_map(query.matrix, live.archive.codes(slide_id))
    likeness = np.nan_to_num(1 - distances / (live.archive.recipe.bits / 2)).clip(0, 1)
    rgb = cv2.applyColorMap((255 * likeness).astype(np.uint8), cv2.COLORMAP_INFERNO)[..., ::-1]
    rgba = np.dstack([rgb, np.where(np.isnan(distances), 0, 255).astype(np.uint8)])
    return Response(bytes(imagecodecs.png_encode(rgba)), media_type="image/png")


def _answer(live: Live, name: str, hits: Hits) -> Response:
    query, column = hits.query, live.label_column
    about: dict[str, Any] = {"tiles": query.matrix.tiles, "slide_id": None, "box": None}
    if own := query.own:
        box = searched_box(cast(Region, query.given), pictures.whole(own), own.cell_px)
        about |= {"slide_id": own.slide_id, "box": box}
    elif isinstance(query.given, np.ndarray) and query.mpp:
        about["width_um"] = query.given.shape[1] * query.mpp
    return json_response(
        {
            "search": name,
            "version": hits.source.snapshot.manifest.version,
            "query": about,
            "route": hits.route,
            "notes": hits.notes,
            "tally": [{"label": label, "hits": count} for label, count in hits.vote(column).items()],
            "hits": hits.to_dicts(),
            "mpp": {entry.slide_id: entry.mpp for entry in entries_of(hits)},
        }
    )


def _download(response: Response, name: str) -> Response:
    response.headers["Content-Disposition"] = f"attachment; filename*=UTF-8''{quote(name)}"
    return response
