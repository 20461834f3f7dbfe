"""The TIFF family: which pages make each scene (never a label or a macro), and at what resolution."""

import re
import struct
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import batched, islice
from typing import Any

import tifffile

from wsidask.errors import SlideError, WsidaskError
from wsidask.slides import resolution
from wsidask.slides.chunks import TRUNCATED, ChunkedLevel
from wsidask.slides.codecs import NOT_RGB
from wsidask.slides.header_stream import HeaderStream
from wsidask.slides.leica import open_leica
from wsidask.slides.ome import ome_images
from wsidask.slides.probes import is_transmitted_light
from wsidask.slides.ranges import Source
from wsidask.slides.scenes import Image, Scene, joined, pick, without_snapshots
from wsidask.slides.slide import Slide
from wsidask.slides.tiff_page import Plane, is_colour, plane_bits, plane_level

MAX_PAGES = 2000
SMALL_LEVEL_PIXELS = 1 << 23

_ASSOCIATED = re.compile(r"(?i)\b(label|macro|overview|thumbnail|preview)(\b|_|image)")
_LEAST_DOWNSAMPLE = 1.4
_DESCRIPTION, _PAGE_NAME, _XMP, _NDPI_LENS = 270, 285, 700, 65421


class OverlappingTiles(Exception):
    """The stored tiles overlap and need stitching. The argument names the format."""


def open_tiff(source: Source, suffix: str, scene: int) -> Slide:
    with HeaderStream(source) as stream:
        try:
            # Past 4 GB only the name tells tifffile that a file's offsets have 64 bits.
            flags = {"is_ndpi": True} if suffix == ".ndpi" and source.size >> 32 else {}
            tiff = tifffile.TiffFile(stream, name="slide", size=source.size, _multifile=False, **flags)  # type: ignore[arg-type]
            return _slide(_pages(tiff, source), source, scene)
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


def _slide(pages: list[Any], source: Source, number: int) -> Slide:
    first, description = pages[0], _description(pages[0])
    if any(b"<iScan" in _bytes(page.tags.valueof(_XMP, b"")) for page in pages[:3]) or first.is_bif:
        raise OverlappingTiles("Ventana BIF")
    if first.software.startswith("MedScan"):
        raise OverlappingTiles("Trestle")
    if "leica-microsystems.com/scn" in description[:1000] or description.rstrip().endswith("</scn>"):
        return open_leica(description, lambda page: _scene([[pages[page]]], source).images[0], number)
    name, scenes = _scenes(pages, description, source)
    scene = pick(scenes, number)
    levels = scene.levels()
    finest = levels[0]
    if len(levels) == 1 and isinstance(finest, ChunkedLevel) and scene.images[0].area <= SMALL_LEVEL_PIXELS:
        finest.keep_decoded()
    return Slide(name, levels, scene.mpp, scenes=len(scenes), objective=scene.objective)


def _scenes(pages: list[Any], description: str, source: Source) -> tuple[str, list[Scene]]:
    """The format's name and the file's scenes. The largest comes first."""
    first = pages[0]
    if description.rstrip().endswith("OME>"):
        return "ome-tiff", _separated(_ome_parts(description, pages, source), may_be_planes=False)
    if first.is_ndpi:
        scene = _scene([[page] for page in pages if page.tags.valueof(_NDPI_LENS, 1) > 0], source)
        scene.objective = resolution.number(first.tags.valueof(_NDPI_LENS))
        return "ndpi", [scene]
    pages = [page for page in pages if page is first or not _is_associated(page)]
    pages = [page for page in pages if page.is_tiled] or pages
    planes = _colour_planes(pages)
    if 'ObjectType="DPUfsImport"' in description[:1000]:
        scene, (mpp, spacings) = _scene(planes, source), resolution.philips_spacings(description)
        spacings = spacings if len(spacings) >= len(planes) else [2.0**n for n in range(len(planes))]
        for image, spacing in zip(scene.images, spacings, strict=False):
            image.stated_downsample = (float(round(spacing / spacings[0])),) * 2
        scene.mpp = mpp or scene.mpp
        return "philips", [scene]
    is_aperio, bits = description.startswith("Aperio"), _depth_of(planes, source)
    is_svs = is_aperio or bool(re.search(r"\|\s*(MPP|AppMag)\s*=", description))
    if is_svs and not pages[0].is_tiled:
        planes = planes[:1]  # The rest are its thumbnail and its label, which nothing else tells apart.
    parts = [_scene([plane], source, is_svs, bits) for plane in planes]
    for part in parts:
        is_smaller = part.images[0].area < parts[0].images[0].area
        part.is_reduced |= is_svs and is_smaller  # These files do not flag their levels.
        if description.startswith("ImageJ") or (is_svs and not is_smaller):
            part.mpp = part.mpp or parts[0].mpp
    return "aperio" if is_aperio else "tiff", _separated(parts)


def _colour_planes(pages: Sequence[Any]) -> list[Sequence[Any]]:
    """Each page that has colours, or else each three grey pages that may be red, green and blue."""
    largest = max(pages, key=lambda page: page.imagewidth * page.imagelength)
    if is_colour([largest]):
        return [[page] for page in pages if is_colour([page])]
    by_size = sorted(pages, key=lambda page: -page.imagewidth)
    triples: list[Sequence[Any]] = list(batched(by_size, 3, strict=False))
    channels = (largest.parent.imagej_metadata or {}).get("channels")
    is_rgb = channels == 3 or (not channels and sum(page.shape == largest.shape for page in pages) == 3)
    return triples if is_rgb and all(map(is_colour, triples)) else [[largest]]


def _ome_parts(xml: str, pages: Sequence[Any], source: Source) -> list[Scene]:
    images = list(ome_images(xml, len(pages)))
    parts = []
    for image in [image for image in images if not image.is_associated] or images[:1]:
        planes = [[pages[number] for number in plane] for plane in image.planes]
        part = _scene([plane[:1] if plane[0].samplesperpixel > 1 else plane for plane in planes], source)
        part.mpp, part.objective = image.mpp or part.mpp, image.objective
        parts.append(part)
    return parts or [_scene([pages[:1]], source)]


def _separated(parts: Sequence[Scene], may_be_planes: bool = True) -> list[Scene]:
    """`may_be_planes` is false for a format that lists the focal planes of each part itself."""

    def is_level(scene: Scene, part: Scene) -> bool | None:
        ratio = scene.images[0].size[0] / part.images[0].size[0]
        if part.is_reduced:
            return True
        return None if ratio >= _LEAST_DOWNSAMPLE or (ratio == 1 and may_be_planes) else False

    return without_snapshots(joined(sorted(parts, key=lambda part: -part.images[0].area), is_level))


def _scene(
    planes: Sequence[Sequence[Any]],
    source: Source,
    is_svs: bool = False,
    bits: Callable[[], int] | None = None,
) -> Scene:
    """The images in these pages and in their sub-pages. Each plane is one page, or one for each colour."""
    planes = sorted(planes, key=lambda plane: -plane[0].imagewidth * plane[0].imagelength)
    first = planes[0][0]
    used_bits = bits or _depth_of(planes, source)

    def opened(plane: Plane) -> ChunkedLevel:
        level = plane_level(plane, source, used_bits, is_svs)
        is_unnamed = plane.pages[0].photometric == tifffile.PHOTOMETRIC.MINISBLACK
        if is_unnamed and plane.pages[0] is first and not is_transmitted_light(level):
            raise SlideError(NOT_RGB.format("three channels that do not look like a stain on glass"))
        return level

    def sub_pages(page: Any) -> list[Any]:
        return [sub for sub in page.pages if not _is_associated(sub)] if page.subifds else []

    reduced = [pages for plane in planes for pages in zip(*map(sub_pages, plane), strict=False)]
    images = [
        Image(
            (pages[0].imagewidth, pages[0].imagelength),
            (pages[0].tilewidth or 1, pages[0].tilelength or 1),
            partial(opened, Plane(pages, depth)),
        )
        for pages in [*planes, *filter(is_colour, reduced)]
        for depth in range(min(pages[0].imagedepth, MAX_PAGES))
    ]
    description = "" if first.is_ome else _description(first)
    mpp = resolution.described_mpp(description) or resolution.tag_mpp(first, description)
    return Scene(images, mpp, bool(first.is_reduced), resolution.described_objective(description))


def _depth_of(planes: Sequence[Sequence[Any]], source: Source) -> Callable[[], int]:
    """The bits in use, found once and in the largest plane, since a reduced one blurs hot pixels."""
    largest = max(planes, key=lambda plane: plane[0].imagewidth * plane[0].imagelength)
    return cache(partial(plane_bits, Plane(largest), source))


def _bytes(value: object) -> bytes:
    return value if isinstance(value, bytes) else str(value).encode()


def _is_associated(page: Any) -> bool:
    named = _description(page).partition("|")[0][:200] + " " + str(page.tags.valueof(_PAGE_NAME, ""))
    return page.subfiletype & 12 != 0 or bool(_ASSOCIATED.search(named))
