"""Regions drawn in QuPath, ASAP or ImageScope, as polygons in level-0 pixels."""

import io
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import numpy as np
import shapely
from defusedxml import DefusedXmlException, ElementTree
from numpy.typing import ArrayLike, NDArray
from shapely.affinity import translate

from wsidask.errors import InputError
from wsidask.storage import Location, StorageOptions, public_url
from wsidask.tables.files import read_bytes

type Shape = shapely.Polygon | shapely.MultiPolygon
type Points = NDArray[np.float64]
type _Drawn = tuple[str | None, str | None, Shape]

MAX_FILE_MB = 128
MAX_DEPTH = 32
MAX_COORDINATE_PX = 1e8
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"
_DETECTIONS = {"detection", "cell", "tile", "PathDetectionObject", "PathCellObject", "PathTileObject"}


@dataclass(frozen=True)
class Annotation:
    """A drawn region. `name` is unique in its file, and `label` is its class or group."""

    name: str
    label: str | None
    shape: Shape
    cropped: bool = False
    """Whether it counts from the corner of the scanned area, as QuPath does, and not of the glass."""

    def on(self, origin_px: tuple[int, int]) -> Shape:
        """The shape in level-0 pixels of a slide whose scanned area begins there."""
        return translate(self.shape, *origin_px) if self.cropped else self.shape


def read_annotations(location: Location, options: StorageOptions | None = None) -> list[Annotation]:
    """The regions of a QuPath GeoJSON, ASAP XML or ImageScope XML file, in its order: at least one."""
    content = read_bytes(location, options, MAX_FILE_MB)
    try:
        drawn = [region for region in _parse(content) if not region[2].is_empty]
        if not drawn:
            raise InputError("it holds no region; points, lines and detected cells do not count")
    except InputError as error:
        raise InputError(f"cannot read the annotations in {public_url(location)}: {error}") from None
    annotations: dict[str, Annotation] = {}
    for number, (name, label, shape) in enumerate(drawn, 1):
        name = name or f"annotation {number}"
        while name in annotations:
            name = f"{name} ({number})"
        annotations[name] = Annotation(name, label or None, shape, _is_json(content))
    return list(annotations.values())


def joined(annotations: list[Annotation]) -> Annotation:
    """The regions of one file as one."""
    return replace(annotations[0], shape=_union([marked.shape for marked in annotations]))


def _start(content: bytes) -> bytes:
    return content[:1000].lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")[:1]


def _is_json(content: bytes) -> bool:
    return _start(content) in (b"{", b"[")


def _parse(content: bytes) -> list[_Drawn]:
    try:
        if _is_json(content):
            return list(_geojson(json.loads(content), 0))
        if _start(content) == b"<" and (root := _xml(content)).tag in ("ASAP_Annotations", "Annotations"):
            return list(_asap(root) if root.tag == "ASAP_Annotations" else _imagescope(root))
    except InputError:
        raise
    except RecursionError:
        raise InputError(_TOO_DEEP) from None
    except DefusedXmlException:
        raise InputError("it declares XML entities, which annotation files do not use") from None
    except (json.JSONDecodeError, UnicodeError, ParseError) as error:
        raise InputError(f"it is damaged or cut short ({error})") from None
    except AttributeError, LookupError, OverflowError, TypeError, ValueError:
        raise InputError("a shape or its coordinates are malformed; export the file again") from None
    raise InputError("it is not QuPath GeoJSON, ASAP XML or ImageScope XML; export it as one of those")


def _xml(content: bytes) -> Element:
    depth = 0
    for event, element in ElementTree.iterparse(io.BytesIO(content), ("start", "end")):
        depth += 1 if event == "start" else -1
        if depth > MAX_DEPTH:
            raise InputError(_TOO_DEEP)
        root: Element = element
    return root


def _geojson(node: Any, depth: int) -> Iterator[_Drawn]:
    if depth > MAX_DEPTH:
        raise InputError(_TOO_DEEP)
    if isinstance(node, list) or "features" in node:
        for child in node if isinstance(node, list) else node["features"]:
            yield from _geojson(child, depth + 1)
        return
    properties = node.get("properties") or {}
    if _DETECTIONS.isdisjoint((properties.get("objectType"), properties.get("object_type"), node.get("id"))):
        label = properties.get("classification")
        if isinstance(label, dict):
            label = label.get("name") or ": ".join(label.get("names", ()))
        name = properties.get("name")
        yield str(name or "").strip(), str(label or "").strip(), _geometry(node.get("geometry", node), depth)
    yield from _geojson(properties.get("childObjects", []), depth + 1)


def _geometry(geometry: Any, depth: int) -> Shape:
    if depth > MAX_DEPTH:
        raise InputError(_TOO_DEEP)
    match geometry["type"] if geometry else None:
        case "Polygon":
            outer, *holes = [_enclosed(ring) for ring in geometry["coordinates"] or [[]]]
            return _union([outer], less=holes)
        case "MultiPolygon":
            parts = [{"type": "Polygon", "coordinates": rings} for rings in geometry["coordinates"]]
            return _union([_geometry(part, depth) for part in parts])
        case "GeometryCollection":
            return _union([_geometry(part, depth + 1) for part in geometry["geometries"]])
        case None | "Point" | "MultiPoint" | "LineString" | "MultiLineString":
            return shapely.Polygon()
        case other:
            raise InputError(f"{other!r} is not a GeoJSON geometry")


def _asap(root: Element) -> Iterator[_Drawn]:
    for annotation in root.iterfind("Annotations/Annotation"):
        kind = annotation.get("Type", "Polygon").lower()
        if kind in ("polygon", "rectangle", "spline"):
            ordered = sorted(
                annotation.iterfind("Coordinates/Coordinate"), key=lambda c: int(c.get("Order", 0))
            )
            points = _points(ordered)
            outline = _spline(points) if kind == "spline" else _box(points) if kind == "rectangle" else points
            group = annotation.get("PartOfGroup")
            yield annotation.get("Name"), None if group == "None" else group, _enclosed(outline)


def _imagescope(root: Element) -> Iterator[_Drawn]:
    """A negative region is cut out of its layer's regions, except any that lie within it as islands."""
    for layer in root.iterfind("Annotation"):
        attributes = [a.get("Value") or a.get("Name") for a in layer.iterfind("Attributes/Attribute")]
        label = layer.get("Name") or next((text for text in attributes if text != "Description"), None)
        regions = [(region, _imagescope_shape(region)) for region in layer.iterfind("Regions/Region")]
        negatives = shapely.STRtree([shape for region, shape in regions if region.get("NegativeROA") == "1"])
        for region, shape in regions:
            if region.get("NegativeROA") != "1":
                holes = [
                    hole for hole in negatives.geometries[negatives.query(shape)] if not hole.covers(shape)
                ]
                yield region.get("Text"), label or region.get("Text"), _union([shape], less=holes)


def _imagescope_shape(region: Element) -> Shape:
    points = _points(region.findall("Vertices/Vertex"))
    match region.get("Type", "0"):
        case "0":
            return _enclosed(points)
        case "1":
            return _enclosed(_box(points))
        case "2" if len(points) > 4:
            return _enclosed(points)
        case "2" if len(points):
            low, high = points.min(axis=0), points.max(axis=0)
            angles = np.linspace(0, 2 * np.pi, 128, endpoint=False)
            return _enclosed((low + high + (high - low) * np.stack([np.cos(angles), np.sin(angles)], 1)) / 2)
        case _:
            return shapely.Polygon()


def _points(vertices: list[Element]) -> Points:
    return _checked([[float(vertex.attrib[axis].replace(",", ".")) for axis in "XY"] for vertex in vertices])


def _checked(coordinates: ArrayLike) -> Points:
    given = np.asarray(coordinates, np.float64)
    points: Points = given[:, [0, 1]] if given.size else np.empty((0, 2))
    if not (np.abs(points) <= MAX_COORDINATE_PX).all():
        raise InputError(f"a coordinate is not a number of pixels up to {MAX_COORDINATE_PX:,.0f}")
    return points


def _box(points: Points) -> Points:
    """A rectangle's outline, whether it is given by two opposite corners or by all four in any order."""
    if len(points) > 4:  # Real ImageScope files also mark freehand outlines as rectangles.
        return points
    hull = shapely.MultiPoint(points).convex_hull
    return np.asarray(shapely.get_coordinates(hull.envelope if len(points) == 2 else hull))


def _spline(points: Points) -> Points:
    """The closed centripetal Catmull-Rom curve through points, which is the kind that ASAP draws."""
    points = np.compress((points != np.roll(points, 1, axis=0)).any(axis=1), points, axis=0)
    if len(points) < 3:
        return points
    ahead = np.roll(points, -1, axis=0) - points
    span = np.sqrt(np.linalg.norm(ahead, axis=1, keepdims=True))
    behind, last_span = np.roll(ahead, 1, axis=0), np.roll(span, 1, axis=0)
    velocity = behind / last_span + ahead / span - (behind + ahead) / (last_span + span)
    leaving, arriving = span * velocity, span * np.roll(velocity, -1, axis=0)
    t = np.linspace(0, 1, 8, endpoint=False)[:, None, None]
    curve = points + t**2 * (3 - 2 * t) * ahead + t * (1 - t) * ((1 - t) * leaving - t * arriving)
    return np.asarray(curve.swapaxes(0, 1).reshape(-1, 2))


def _enclosed(outline: ArrayLike) -> Shape:
    """All that an outline encloses, even if it crosses itself or overshoots its start."""
    points = _checked(outline)
    if len(points) < 3:
        return shapely.Polygon()
    repaired = shapely.make_valid(shapely.Polygon(points), method="structure", keep_collapsed=False)
    # The repair can leave parts that share an edge.
    return _union(list(shapely.get_parts(repaired)))


def _union(shapes: list[Any], less: list[Any] | None = None) -> Shape:
    union = shapes[0] if len(shapes) == 1 else shapely.union_all(shapes)
    if less:
        union = union.difference(shapely.union_all(less))
    return union if isinstance(union, shapely.Polygon | shapely.MultiPolygon) else shapely.Polygon()
