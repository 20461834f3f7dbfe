"""Routes for a search that has been answered: its hits, maps and downloads."""

from dataclasses import replace
from typing import Any

import cv2
import imagecodecs
import msgspec
import numpy as np
from starlette.responses import Response

from wsidask.catalogue.entry import Entry
from wsidask.errors import InputError, NotFoundError
from wsidask.maps import similarity_map
from wsidask.reports import geojson, pictures, wording
from wsidask.reports.report import hit_frame, query_frame, section_of, sections_html
from wsidask.search import distance_map
from wsidask.views.viewer.api.visit import Arguments, Visit, download
from wsidask.views.viewer.places import Place
from wsidask.views.viewer.service import Result, version_of


class OfSearch(Arguments):
    search: str


class OfSearchAndSlide(OfSearch):
    slide: str


def answer(visit: Visit, asked: OfSearch) -> dict[str, Any]:
    return answer_of(visit, asked.search, visit.service.result(asked.search))


def answer_of(visit: Visit, name: str, result: Result) -> dict[str, Any]:
    hits, column = result.hits, visit.service.label_column
    visit.sees("search", result.entries)
    cards = [
        visit.card(hit.entry, Place.of(hit), hit_frame(hit))
        | {"label": label, "figures": hit.figures, "summary": wording.figures(hit.figures, hit.weak)}
        for hit, label in zip(hits, hits.labels(column), strict=True)
    ]
    return {
        "search": name,
        "version": version_of(result),
        **_about_query(visit, result),
        "route": hits.route,
        "query_mpp": hits.mpp,
        "tile_mpp": hits.tile_mpp,
        "exact": hits.exact,
        "foreign": hits.foreign,
        "warning": wording.warning(hits),
        "method": wording.method(hits),
        "notes": hits.notes,
        "tally": [row._asdict() for row in hits.tally(column)],
        "hits": hits.to_dicts(),
        "cards": cards,
        "mpp": {entry.slide_id: entry.mpp for entry in result.entries},
    }


def snapshot(visit: Visit, asked: OfSearch) -> Response:
    given = visit.service.result(asked.search).hits.query.given
    if not isinstance(given, np.ndarray):
        raise NotFoundError("that search was not by a picture")
    return Response(pictures.jpeg(given), media_type="image/jpeg")


def report(visit: Visit, asked: OfSearch) -> Response:
    service, result = visit.service, visit.service.result(asked.search)
    visit.sees("report", [*result.entries, *([service.find(result.place.slide)] if result.place else [])])
    section = section_of(result.hits, service.label_column)
    section = replace(section, settings={**section.settings, "only where": result.filter_in_words or None})
    archives = [wording.archive_name(service.archive.url, version_of(result))]
    return download(sections_html("Similar regions", archives, [section]), "text/html", "report.html")


def annotations(visit: Visit, asked: OfSearchAndSlide) -> Response:
    collections = geojson.by_slide(visit.service.result(asked.search).hits, visit.service.label_column)
    if asked.slide not in collections:
        raise NotFoundError("that search has no hit on that slide")
    visit.sees("geojson", [visit.service.find(asked.slide)])
    content = msgspec.json.encode(collections[asked.slide])
    return download(content, "application/json", geojson.file_name(asked.slide))


def similarity(visit: Visit, asked: OfSearchAndSlide) -> Response:
    """One pixel a tile, black to yellow: from chance to an equal code, or a concept's score."""
    archive, hits = visit.service.archive, visit.service.result(asked.search).hits
    entry = visit.service.find(asked.slide)
    if not isinstance(entry, Entry):
        raise InputError("a map comes from a slide's stored codes, and this slide is not in the archive")
    visit.sees("map", [entry])
    if concept := hits.concept:
        likeness = similarity_map(entry.slide_id, concept, archive=archive).similarity
    else:
        distances = distance_map(hits.query.matrix, archive.codes(entry.slide_id, tile_mpp=hits.tile_mpp))
        likeness = 1 - distances / (archive.recipe.bits / 2)
    levels = (255 * np.nan_to_num(likeness).clip(0, 1)).astype(np.uint8)
    rgb = cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO)[..., ::-1]
    rgba = np.dstack([rgb, np.where(np.isnan(likeness), 0, 255).astype(np.uint8)])
    headers = {"X-Cell-Px": str(hits.source.cell_px(entry))}
    return Response(bytes(imagecodecs.png_encode(rgba)), headers=headers, media_type="image/png")


def _about_query(visit: Visit, result: Result) -> dict[str, Any]:
    query, place, card = result.hits.query, result.place, None
    about: dict[str, Any] = {"tiles": query.matrix.tiles, "slide_id": None, "box": None}
    frame = query_frame(query)
    if frame and place:
        slide = visit.service.find(place.slide)
        about |= {"slide_id": place.slide, "box": frame.box}
        if not isinstance(slide, Entry):
            place = msgspec.structs.replace(place, mpp=result.hits.mpp)
        card = visit.card(slide, place, frame)
    elif isinstance(query.given, np.ndarray) and query.mpp:
        about["width_um"] = query.given.shape[1] * query.mpp
    return {"query": about, "query_card": card}
