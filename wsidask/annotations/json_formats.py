"""GeoJSON as QuPath and other tools write it, and the Digital Slide Archive's own JSON."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import shapely

from wsidask.annotations.shapes import MAX_DEPTH, TOO_DEEP, Drawn, Shape, checked, ellipse, enclosed, union_of
from wsidask.errors import InputError

_DETECTIONS = {"detection", "cell", "tile", "PathDetectionObject", "PathCellObject", "PathTileObject"}
_LABEL_PROPERTIES = ("classification", "group", "label", "class", "class_name")
_ARCHIVE_PROPERTIES = {"lineColor", "lineWidth", "fillColor", "group", "annotation"}


def regions_in_json(node: Any, depth: int = 0, layer: str = "") -> Iterator[Drawn]:
    """The regions below any node of a document. `layer` is the label of those that have none."""
    if depth > MAX_DEPTH:
        raise InputError(TOO_DEEP)
    match node:
        case [*children] | {"features": children}:
            for child in children:
                match child:
                    case {"properties": {"annotation": about}}:  # Only a layer's first feature names it.
                        layer = _text(about)
                yield from regions_in_json(child, depth + 1, layer)
        case {"annotation": {"elements": _} as document} | ({"elements": _} as document):
            for element in document["elements"]:
                yield Drawn(
                    _text(element.get("label")), _label(element) or _text(document), _element(element)
                )
        case _:
            properties = node.get("properties") or {}
            kinds = properties.get("objectType"), properties.get("object_type"), node.get("id")
            if _DETECTIONS.isdisjoint(kinds):
                yield _feature(node.get("geometry", node), properties, layer)
            yield from regions_in_json(properties.get("childObjects", []), depth + 1)


def _feature(geometry: Any, properties: Mapping[str, Any], layer: str) -> Drawn:
    if properties.get("type") in ("circle", "ellipse"):  # The Digital Slide Archive gives the box round it.
        corners = checked(geometry["coordinates"][0][:4])
        shape = enclosed(ellipse(corners.mean(axis=0), np.diff(corners[:3], axis=0) / 2))
    else:
        shape = _geometry(geometry, 0)
    from_archive = layer or not _ARCHIVE_PROPERTIES.isdisjoint(properties)
    cropped = "objectType" in properties or not from_archive
    return Drawn(
        _text(properties.get("name") or properties.get("label")), _label(properties) or layer, shape, cropped
    )


def _label(properties: Mapping[str, Any]) -> str:
    labels = (_text(properties.get(name)) for name in _LABEL_PROPERTIES)
    return next((label for label in labels if label not in ("", "default")), "")


def _text(value: Any) -> str:
    """A name or a label, which some tools wrap in an object."""
    if isinstance(value, dict):
        value = value.get("name") or value.get("value") or ": ".join(value.get("names", ()))
    return "" if value is None else str(value).strip()


def _element(element: Mapping[str, Any]) -> Shape:
    """The shape of one element of the Digital Slide Archive."""
    match element:
        case {"type": "polyline", "closed": True, "points": points}:
            return union_of([enclosed(points)], less=[enclosed(hole) for hole in element.get("holes", ())])
        case {"type": "circle", "center": centre, "radius": radius}:
            return enclosed(ellipse(checked([centre])[0], radius * np.eye(2)))
        case {"type": "ellipse" | "rectangle" as kind, "center": centre, "width": width, "height": height}:
            cos, sin = np.cos(turn := element.get("rotation", 0)), np.sin(turn)
            middle, half_axes = (
                checked([centre])[0],
                np.array([[cos, sin], [-sin, cos]]) * [[width], [height]] / 2,
            )
            corners = middle + np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) @ half_axes
            return enclosed(corners if kind == "rectangle" else ellipse(middle, half_axes))
    return shapely.Polygon()


def _geometry(geometry: Any, depth: int) -> Shape:
    if depth > MAX_DEPTH:
        raise InputError(TOO_DEEP)
    match geometry["type"] if geometry else None:
        case "Polygon":
            outer, *holes = [enclosed(ring) for ring in geometry["coordinates"] or [[]]]
            return union_of([outer], less=holes)
        case "MultiPolygon":
            parts = [{"type": "Polygon", "coordinates": rings} for rings in geometry["coordinates"]]
            return union_of([_geometry(part, depth) for part in parts])
        case "GeometryCollection":
            return union_of([_geometry(part, depth + 1) for part in geometry["geometries"]])
        case None | "Point" | "MultiPoint" | "LineString" | "MultiLineString":
            return shapely.Polygon()
        case other:
            raise InputError(f"{other!r} is not a GeoJSON geometry")
