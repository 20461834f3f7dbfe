"""The TIFF family: which pages are the pyramid (never a label or a macro), and at what resolution."""

import math
import re
import struct
from collections.abc import Sequence
from itertools import islice
from typing import Any

import tifffile

from wsidask.errors import SlideError, WsidaskError
from wsidask.slides import resolution
from wsidask.slides.chunks import TRUNCATED
from wsidask.slides.codecs import NOT_RGB
from wsidask.slides.level import Collage, Level, downsample_between
from wsidask.slides.ranges import HeaderStream, Source
from wsidask.slides.slide import Slide
from wsidask.slides.tiff_page import page_level

MAX_PAGES = 2000
SMALL_LEVEL_PIXELS = 1 << 23

_ASSOCIATED = re.compile(r"(?i)\b(label|macro|overview|thumbnail|preview)(\b|_|image)")
_DESCRIPTION, _XMP, _NDPI_LENS, _NDPI_FOCUS = 270, 700, 65421, 65424


class OverlappingTiles(Exception):
    """The stored tiles overlap and need stitching. The argument names the format."""


def open_tiff(source: Source, suffix: str) -> Slide:
    with HeaderStream(source) as stream:
        try:
            # Past 4 GB only the name tells tifffile that a file's offsets have 64 bits.
            flags = {"is_ndpi": True} if suffix == ".ndpi" and source.size >> 32 else {}
            tiff = tifffile.TiffFile(stream, name="slide", size=source.size, _multifile=False, **flags)  # type: ignore[arg-type]
            return _slide(tiff, _pages(tiff, source), source)
        except WsidaskError, OverlappingTiles, MemoryError:
            raise
        except Exception:
            raise SlideError(TRUNCATED if stream.overrun else "the TIFF header is damaged") from None


def _pages(tiff: Any, source: Source) -> list[Any]:
    tiff.pages.cache = True
    pages = list(islice(tiff.pages, MAX_PAGES))
    if not pages or any(_data_end(page) > source.size for page in pages):
        raise SlideError(TRUNCATED)
    if len(pages) < MAX_PAGES and not tiff.tiff.is_ndpi:
        layout, stream = tiff.tiff, tiff.filehandle
        stream.seek(pages[-1].offset)
        (tags,) = struct.unpack(layout.tagnoformat, stream.read(layout.tagnosize))
        stream.seek(tags * layout.tagsize, 1)
        if struct.unpack(layout.offsetformat, stream.read(layout.offsetsize))[0] >= source.size:
            raise SlideError(TRUNCATED)
    return pages


def _data_end(page: Any) -> int:
    return int(page.dataoffsets[-1] + page.databytecounts[-1]) if page.dataoffsets else 0


def _description(page: Any) -> str:
    """tifffile leaves `page.description` empty if the tag is not text in an encoding that it knows."""
    value = page.tags.valueof(_DESCRIPTION, "")
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _slide(tiff: Any, pages: list[Any], source: Source) -> Slide:
    first, description = pages[0], _description(pages[0])
    if any(b"<iScan" in _bytes(page.tags.valueof(_XMP, b"")) for page in pages[:3]) or first.is_bif:
        raise OverlappingTiles("Ventana BIF")
    if first.software.startswith("MedScan"):
        raise OverlappingTiles("Trestle")
    if "leica-microsystems.com/scn" in description[:1000] or description.rstrip().endswith("</scn>"):
        return _leica(description, pages, source)
    name, mpp, spacings, other_scans = "tiff", None, list[float](), 0
    if description.rstrip().endswith("OME>"):
        name, (pages, mpp, other_scans) = "ome-tiff", _ome(description, pages)
    elif first.is_ndpi:
        name, pages = "ndpi", [page for page in pages if page.tags.valueof(_NDPI_LENS, 1) > 0]
        pages.sort(key=lambda page: abs(page.tags.valueof(_NDPI_FOCUS, 0)))
    else:
        pages = [page for page in pages if page is first or not _is_associated(page)]
        pages = [page for page in pages if page.is_tiled] or pages
        if description.startswith("Aperio"):
            name, mpp = "aperio", resolution.aperio_mpp(description)
        elif 'ObjectType="DPUfsImport"' in description[:1000]:
            name, (mpp, spacings) = "philips", resolution.philips_spacings(description)
            spacings = spacings if len(spacings) >= len(pages) else [2.0**n for n in range(len(pages))]
    base = max(pages, key=lambda page: page.imagewidth * page.imagelength)
    if base.subifds:
        pages = [page for page in base.pages if not _is_associated(page)]
    elif not base.is_tiled and name != "ndpi":
        pages = [page for page in pages if page.is_reduced and name == "tiff"]
    finest = page_level(base, source, name == "aperio")
    levels: list[Level] = [finest]
    for number, page in sorted(enumerate(pages), key=lambda item: -item[1].imagewidth):
        downsample = _downsample(base, page)
        if spacings:
            downsample = (float(round(spacings[number] / spacings[0])),) * 2
        if downsample and downsample[0] > 1.05 * levels[-1].downsample[0] and page.samplesperpixel >= 3:
            levels.append(page_level(page, source, name == "aperio"))
            levels[-1].downsample = downsample
    if len(levels) == 1 and finest.width_px * finest.height_px <= SMALL_LEVEL_PIXELS:
        finest.keep_decoded()
    return Slide(name, levels, mpp or resolution.tag_mpp(base, description), other_scans=other_scans)


def _bytes(value: object) -> bytes:
    return value if isinstance(value, bytes) else str(value).encode()


def _is_associated(page: Any) -> bool:
    named = _description(page).partition("|")[0][:200] + " " + str(page.tags.valueof(285, ""))
    return page.subfiletype & 12 != 0 or bool(_ASSOCIATED.search(named))


def _downsample(base: Any, page: Any) -> tuple[float, float] | None:
    tile = (page.tilewidth or 1, page.tilelength or 1)
    return downsample_between((base.imagewidth, base.imagelength), (page.imagewidth, page.imagelength), tile)


def _ome(xml: str, pages: Sequence[Any]) -> tuple[list[Any], float | None, int]:
    """The first plane of the largest image in an OME-TIFF, its resolution, and the number of other scans."""
    from defusedxml import ElementTree

    images, next_page = [], 0
    for image in ElementTree.fromstring(xml).iterfind("{*}Image"):
        if (pixels := image.find("{*}Pixels")) is None:
            continue
        data = pixels.findall("{*}TiffData")
        number = int(data[0].get("IFD", next_page)) if data else next_page
        next_page = number + max(1, len(data), sum(int(planes.get("PlaneCount", 1)) for planes in data))
        if number < len(pages):
            is_scan = not re.fullmatch(rf"{_ASSOCIATED.pattern}\W*(image)?", image.get("Name", ""))
            images.append((is_scan, pages[number].imagewidth * pages[number].imagelength, -number, pixels))
    if not images:
        return list(pages[:1]), None, 0
    _, _, negated, pixels = max(images, key=lambda image: image[:3])
    scans = [pages[-image[2]] for image in images if image[0]]
    originals = [
        page for page in scans if all((_downsample(other, page) or (1,))[0] < 1.9 for other in scans)
    ]
    return [pages[-negated]], resolution.ome_mpp(pixels.attrib), max(len(originals) - 1, 0)


def _leica(xml: str, pages: Sequence[Any], source: Source) -> Slide:
    """Scanned areas at their places on the whole glass, which is how OpenSlide counts coordinates."""
    from defusedxml import ElementTree

    glass: Any = ElementTree.fromstring(xml).find("{*}collection")
    glass_nm = int(glass.get("sizeX")), int(glass.get("sizeY"))
    scans = []
    for image in glass.iterfind("{*}image"):
        view = image.find("{*}view").attrib
        is_macro = (int(view["sizeX"]), int(view["sizeY"])) == glass_nm
        if image.findtext(".//{*}illuminationSource", "brightfield") == "brightfield":
            planes = [plane for plane in image.iterfind(".//{*}dimension") if plane.get("z", "0") == "0"]
            pyramid = sorted((pages[int(plane.get("ifd"))] for plane in planes), key=lambda p: -p.imagewidth)
            scans.append((is_macro, view, pyramid))
    scans = [scan for scan in scans if not scan[0]]
    if not scans:
        raise SlideError(NOT_RGB.format("no brightfield scan besides its overview"))
    nm_per_px = int(scans[0][1]["sizeX"]) / scans[0][2][0].imagewidth
    if any(not math.isclose(int(v["sizeX"]) / p[0].imagewidth, nm_per_px, rel_tol=0.02) for _, v, p in scans):
        raise SlideError("the Leica file holds scans at different magnifications, which is not supported")
    levels: list[Level] = []
    for level_pages in zip(*(pyramid for _, _, pyramid in scans), strict=False):
        downsample = _downsample(scans[0][2][0], level_pages[0])
        if downsample is None:
            break
        x_nm, y_nm = nm_per_px * downsample[0], nm_per_px * downsample[1]
        placed = [
            (page_level(page, source), int(int(view["offsetX"]) / x_nm), int(int(view["offsetY"]) / y_nm))
            for page, (_, view, _) in zip(level_pages, scans, strict=True)
        ]
        levels.append(Collage(math.ceil(glass_nm[0] / x_nm), math.ceil(glass_nm[1] / y_nm), placed))
        levels[-1].downsample = downsample
    left, top = (int(min(int(view[f"offset{axis}"]) for _, view, _ in scans) / nm_per_px) for axis in "XY")
    return Slide("leica", levels, resolution.plausible(nm_per_px, unit="nm"), (left, top))
