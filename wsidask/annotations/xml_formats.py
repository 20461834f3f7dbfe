"""The XML files of ASAP, ImageScope and HALO."""

import io
from collections.abc import Iterator
from xml.etree.ElementTree import Element

import numpy as np
import shapely
from defusedxml import ElementTree

from wsidask.annotations.shapes import (
    MAX_DEPTH,
    TOO_DEEP,
    Drawn,
    Points,
    Shape,
    checked,
    ellipse,
    enclosed,
    rectangle,
    spline,
    union_of,
)
from wsidask.errors import InputError


def regions_in_xml(content: bytes) -> Iterator[Drawn]:
    root = _xml(content)
    if root.tag not in ("ASAP_Annotations", "Annotations"):
        raise InputError("it is not the XML of ASAP, ImageScope or HALO; export it as GeoJSON")
    return _asap(root) if root.tag == "ASAP_Annotations" else _layers(root)


def _xml(content: bytes) -> Element:
    depth = 0
    for event, element in ElementTree.iterparse(io.BytesIO(content), ("start", "end")):
        depth += 1 if event == "start" else -1
        if depth > MAX_DEPTH:
            raise InputError(TOO_DEEP)
        root: Element = element
    return root


def _asap(root: Element) -> Iterator[Drawn]:
    for annotation in root.iterfind("Annotations/Annotation"):
        kind = annotation.get("Type", "Polygon").lower()
        if kind in ("polygon", "rectangle", "spline"):
            ordered = sorted(
                annotation.iterfind("Coordinates/Coordinate"), key=lambda c: int(c.get("Order", 0))
            )
            points = _points(ordered)
            outline = (
                spline(points) if kind == "spline" else rectangle(points) if kind == "rectangle" else points
            )
            group = annotation.get("PartOfGroup")
            yield Drawn(annotation.get("Name"), None if group == "None" else group, enclosed(outline))


def _layers(root: Element) -> Iterator[Drawn]:
    """The regions of ImageScope and HALO, which share a layout.

    A negative region is cut out of its layer's regions, except any that lie within it as islands.
    """
    for layer in root.iterfind("Annotation"):
        attributes = [a.get("Value") or a.get("Name") for a in layer.iterfind("Attributes/Attribute")]
        label = layer.get("Name") or next((text for text in attributes if text != "Description"), None)
        regions = [(region, _region_shape(region)) for region in layer.iterfind("Regions/Region")]
        negatives = shapely.STRtree([shape for region, shape in regions if region.get("NegativeROA") == "1"])
        for region, shape in regions:
            if region.get("NegativeROA") != "1":
                holes = [
                    hole for hole in negatives.geometries[negatives.query(shape)] if not hole.covers(shape)
                ]
                yield Drawn(region.get("Text"), label or region.get("Text"), union_of([shape], less=holes))


def _region_shape(region: Element) -> Shape:
    """ImageScope numbers the kinds of shape, and HALO names them."""
    points = _points(region.findall("Vertices/*"))
    match region.get("Type", "0"):
        case "0" | "Polygon":
            return enclosed(points)
        case "1" | "Rectangle":
            return enclosed(rectangle(points))
        case "2" | "Ellipse" if len(points) > 4:
            return enclosed(points)
        case "2" | "Ellipse" if len(points):
            low, high = points.min(axis=0), points.max(axis=0)
            return enclosed(ellipse((low + high) / 2, np.diag(high - low) / 2))
        case _:
            return shapely.Polygon()


def _points(vertices: list[Element]) -> Points:
    return checked([[float(vertex.attrib[axis].replace(",", ".")) for axis in "XY"] for vertex in vertices])
