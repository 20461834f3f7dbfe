"""Hits as annotations for QuPath, which counts level-0 pixels from the corner of the scanned area."""

import json
from collections import defaultdict
from typing import Any
from urllib.parse import quote

from wsidask import labels
from wsidask.errors import InputError
from wsidask.lazy_types import Batch, Hit, Hits
from wsidask.progress import log, some
from wsidask.reports import wording
from wsidask.reports.frames import Box
from wsidask.reports.pages import answers, storage_options, write_text
from wsidask.storage import Location, absolute

type Feature = dict[str, Any]


def to_geojson(hits: Hits | Batch, label_column: str | None = None) -> dict[str, Any]:
    """One collection of every hit. Each feature names its slide."""
    features = []
    for number, answer in enumerate(answers(hits), 1):
        column = labels.label_column(answer.source.columns, label_column)
        query = answer.query.name or ("" if hasattr(hits, "query") else str(number))
        features += [_feature(hit, answer, column, query) for hit in answer if not hit.entry.in_microns]
    if unplaced := sorted({hit.slide_id for each in answers(hits) for hit in each if hit.entry.in_microns}):
        reason = f"places on {some(unplaced)} are in microns, and QuPath needs pixels; import with --slides"
        if not features:
            raise InputError(reason)
        log.warning("left out of the GeoJSON: %s", reason)
    return _collection(features)


def by_slide(hits: Hits | Batch, label_column: str | None = None) -> dict[str, dict[str, Any]]:
    """A collection for each slide, since QuPath puts all of a file on the slide that is open."""
    features = defaultdict(list)
    for feature in to_geojson(hits, label_column)["features"]:
        features[feature["properties"]["slide_id"]].append(feature)
    return {slide_id: _collection(found) for slide_id, found in features.items()}


def write_geojson(hits: Hits | Batch, folder: Location, label_column: str | None = None) -> list[str]:
    """Write a file for each slide that has hits, and return their addresses."""
    files = {
        f"{absolute(folder).rstrip('/')}/{file_name(slide_id)}": collection
        for slide_id, collection in by_slide(hits, label_column).items()
    }
    for address, collection in files.items():
        write_text(address, json.dumps(collection), storage_options(hits))
    return list(files)


def file_name(slide_id: str) -> str:
    """Unique to the slide, with no folder in it, and unlike that of the user's own annotations."""
    return "".join(c if c.isalnum() else quote(c, safe=" ()+,") for c in slide_id) + ".hits.geojson"


def class_name(label: str) -> str:
    """QuPath refuses a line break in a class, and takes a colon to begin a subclass."""
    return " ".join(label.replace(":", " ").split())


def _collection(features: list[Feature]) -> dict[str, Any]:
    return {"type": "FeatureCollection", "features": features}


def _feature(hit: Hit, answer: Hits, label_column: str | None, query: str) -> Feature:
    row = {**hit, "query": query or None, **wording.method(answer)}
    doubt = " (nothing like the query)" if answer.foreign else " (weak)" if hit.weak else ""
    properties = {
        "objectType": "annotation",
        "name": f"Hit {hit.rank}{query and f' for {query}'} on {hit.slide_id}{doubt}",
        "isLocked": True,
        "measurements": {"rank": hit.rank, **wording.numbers(hit.figures)},
        "metadata": {name: str(value) for name, value in row.items() if value is not None},
        **{name: hit[name] for name in ("slide_id", "url", "rank", "distance")},
    }
    label = labels.label_in(hit.entry.metadata, label_column) or ""
    if name := class_name(label):
        properties["classification"] = {"name": name}
    corners, (left, top) = hit.outline or Box(hit.x, hit.y, hit.width, hit.height).ring, hit.entry.origin_px
    ring = [[x - left, y - top] for x, y in (*corners, corners[0])]
    return {
        "type": "Feature",
        "geometry": {"type": "Polygon", "coordinates": [ring]},
        "properties": properties,
    }
