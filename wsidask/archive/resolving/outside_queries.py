"""Queries that come from outside the store: pictures, and slides that are read from their files."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from wsidask.archive.resolving.regions import MarkedSlide, of_region, searchable
from wsidask.archive.resolving.screenshots import of_screenshot
from wsidask.archive.version import Version
from wsidask.catalogue.entry import Entry
from wsidask.errors import InputError, SlideError
from wsidask.queries.query import Query
from wsidask.region import Region
from wsidask.search import MAX_QUERY_TILES
from wsidask.slides import Slide, image_slide, open_slide, stat
from wsidask.storage import Location, public_url
from wsidask.tables import barcode_patient, feature_names

_LARGEST_SCREENSHOT_PIXELS = 2**26


def of_file_region(
    source: Version, region: Region, location: Location, mpp: float | None, tile_mpp: float | None
) -> Query:
    """A region of a slide whose codes the store does not hold under this name."""
    with _naming(location):
        slide = _marked_file(source, location, mpp)
        return of_region(source, _with_resolution(slide), region, tile_mpp)


def of_image(
    source: Version, image: Location | NDArray[np.uint8], mpp: float | None, tile_mpp: float | None
) -> Query:
    """All of a picture. One that is indexed, or that is as large as a slide, is cut as indexing would."""
    if hasattr(image, "__array_interface__"):
        rgb = np.asarray(image)
        return _of_picture(source, rgb, _marked(partial(image_slide, rgb), None, None), mpp, tile_mpp)
    if not isinstance(image, str) and not hasattr(image, "__fspath__"):
        raise InputError(
            f"a query is a Region, a hit, a CodeMatrix, an RGB array or a file, not {type(image).__name__}"
        )
    with _naming(image):
        return _of_picture(source, image, _marked_file(source, image, None, copies=False), mpp, tile_mpp)


def _of_picture(
    source: Version, given: object, slide: MarkedSlide, mpp: float | None, tile_mpp: float | None
) -> Query:
    pixels, known_mpp = slide.width_px * slide.height_px, slide.mpp or mpp
    coarsest = max(searchable(source, tile_mpp), key=lambda recipe: recipe.tile_mpp)
    if known_mpp and pixels / coarsest.cell_px(known_mpp) ** 2 > MAX_QUERY_TILES:
        raise InputError(
            f"the image covers more than {MAX_QUERY_TILES:,} tiles; give it as --slide, with or without --box"
        )
    if pixels > _LARGEST_SCREENSHOT_PIXELS or (slide.own and slide.own.coded):
        everything = Region("the image", 0, 0, slide.width_px, slide.height_px)
        query = of_region(source, _with_resolution(slide._replace(mpp=known_mpp)), everything, tile_mpp)
        return replace(query, given=given)
    query = Query.blank(
        given, mpp=known_mpp, own=slide.own, patient=slide.patient, open_slide=slide.open_slide
    )
    with slide.open_slide() as picture:
        rgb = picture.read_region(0, 0, slide.width_px, slide.height_px, slide.width_px, slide.height_px)
    return of_screenshot(source, query, rgb, tile_mpp, doubt_mpp=not slide.mpp)


def _marked_file(source: Version, location: Location, mpp: float | None, copies: bool = True) -> MarkedSlide:
    file = stat(location, source.slide_options)
    held = source.holding(file) if copies or source.exact(file.url) else []
    own = held[0] if held else _imported(source, file.url)
    patient = own.patient if own else barcode_patient(file.url.rpartition("/")[2])
    slide = _marked(partial(open_slide, file, source.slide_options), own, patient)
    return slide._replace(mpp=slide.mpp or mpp)


def _marked(opener: Callable[[], Slide], own: Entry | None, patient: str | None) -> MarkedSlide:
    with opener() as slide:
        mpp = (own.mpp if own else None) or slide.mpp
        return MarkedSlide(slide.width_px, slide.height_px, slide.origin_px, mpp, opener, own, patient)


def _imported(source: Version, url: str) -> Entry | None:
    """The features that were imported for a slide of this name."""
    return next(filter(None, map(source.snapshot.by_id.get, feature_names(url.rpartition("/")[2]))), None)


def _with_resolution(slide: MarkedSlide) -> MarkedSlide:
    if slide.mpp is None:
        raise InputError("the slide states no resolution; give its µm/px with --mpp (mpp= in Python)")
    return slide


@contextmanager
def _naming(location: Location) -> Iterator[None]:
    try:
        yield
    except SlideError as error:
        raise type(error)(f"{public_url(location)}: {error}") from None
