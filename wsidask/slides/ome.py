"""OME-XML: which pages of a TIFF make each image, and in what order of colours."""

import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from wsidask.slides import resolution

_ASSOCIATED = re.compile(r"(?i)(?<![a-z])(label|macro|overview|thumbnail|preview)[\W_]*(image)?[\W\d]*$")
_COLOUR_NAMES = [
    re.compile(rf"(?i)^{name[0]}$|(?<![a-z]){name}(?![a-z])") for name in ("red", "green", "blue")
]
_COLOUR_VALUES = [0xFF0000, 0x00FF00, 0x0000FF]
_FLUORESCENCE = {"Fluor", "ExcitationWavelength"}
_DYES = re.compile(r"(?i)dapi|hoechst|fitc|tritc|texas|alexa|opal|\b(cy|af|cd)\s?\d|[gry]fp")


class OmeImage(NamedTuple):
    planes: list[list[int]]
    """For each focal plane, the number of its page, or of its red, green and blue pages."""
    mpp: float | None
    objective: float | None
    is_associated: bool
    """Whether it is named as a label, a macro or a thumbnail."""


def ome_images(xml: str, pages: int) -> Iterator[OmeImage]:
    """The images whose pages are in this file, each at its first time point."""
    from defusedxml import ElementTree

    root, next_page = ElementTree.fromstring(xml), 0
    lenses = {lens.get("ID"): lens.get("NominalMagnification") for lens in root.iterfind(".//{*}Objective")}
    for image in root.iterfind("{*}Image"):
        if (pixels := image.find("{*}Pixels")) is None:
            continue
        page_of = _pages(pixels, root.get("UUID"), next_page, pages)
        next_page = max(page_of.values(), default=next_page - 1) + 1
        channels = _colour_order(pixels) or [0]
        depths = sorted({z for z, _, _ in page_of})
        planes = [[page_of[z, c, 0] for c in channels if (z, c, 0) in page_of] for z in depths]
        if planes := [plane for plane in planes if plane]:
            lens = next((lenses.get(s.get("ID")) for s in image.iterfind("{*}ObjectiveSettings")), None)
            is_associated = bool(_ASSOCIATED.search(image.get("Name", "")))
            yield OmeImage(planes, resolution.ome_mpp(pixels.attrib), resolution.number(lens), is_associated)


def _channel_count(pixels: Any) -> int:
    samples = next((int(c.get("SamplesPerPixel", 1)) for c in pixels.iterfind("{*}Channel")), 1)
    return max(1, int(pixels.get("SizeC", 1)) // samples)


def _pages(pixels: Any, file_uuid: str | None, next_page: int, pages: int) -> dict[tuple[int, ...], int]:
    """The page of each focal plane, channel and time point."""
    order = pixels.get("DimensionOrder", "XYCZT")[2:]
    sizes = {axis: int(pixels.get(f"Size{axis}", 1)) for axis in "ZT"} | {"C": _channel_count(pixels)}
    strides = {axis: math.prod(sizes[faster] for faster in order[: order.index(axis)]) for axis in order}
    total, page_of = math.prod(sizes.values()), {}
    runs = pixels.findall("{*}TiffData")
    own = [run for run in runs if (run.findtext("{*}UUID") or file_uuid) == file_uuid or not file_uuid]
    for run in own if runs else [{}]:
        first = sum(int(run.get(f"First{axis}", 0)) * strides[axis] for axis in order)
        page = int(run.get("IFD", next_page))
        count = int(run.get("PlaneCount", 1 if run.get("IFD") else total))
        for step in range(min(count, total - first, pages - page)):
            page_of[tuple((first + step) // strides[axis] % sizes[axis] for axis in "ZCT")] = page + step
    return page_of


def _colour_order(pixels: Any) -> list[int] | None:
    """The channels that are red, green and blue, if there are three and none is described as a dye."""
    channels = pixels.findall("{*}Channel")
    names = [channel.get("Name", "") for channel in channels]
    if _channel_count(pixels) != 3 or any(map(_DYES.search, names)):
        return None
    if any(
        _FLUORESCENCE & c.attrib.keys() or "luorescence" in c.get("IlluminationType", "") for c in channels
    ):
        return None
    colours = [int(channel.get("Color", -1)) >> 8 & 0xFFFFFF for channel in channels]
    by_name = [number for colour in _COLOUR_NAMES for number, name in enumerate(names) if colour.search(name)]
    by_colour = [colours.index(value) for value in _COLOUR_VALUES if value in colours]
    return next(order for order in (by_name, by_colour, [0, 1, 2]) if sorted(order) == [0, 1, 2])
