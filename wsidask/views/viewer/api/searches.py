"""Routes that search: by a region, a picture or a concept."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Semaphore
from typing import Annotated, Any

from msgspec import Meta

from wsidask.archive.hits import Hits
from wsidask.archive.options import parse_caps
from wsidask.errors import InputError, SlideError
from wsidask.recipe import check_mpp
from wsidask.reports import pictures
from wsidask.reports.report import REPORT_PX
from wsidask.reports.wording import filter_in_words
from wsidask.search import MAX_QUERY_TILES
from wsidask.slides import Pixels, image_slide, open_slide
from wsidask.tables import parse_where
from wsidask.views.viewer import examples
from wsidask.views.viewer.api.results import answer_of
from wsidask.views.viewer.api.visit import Arguments, Terms, Visit, Words
from wsidask.views.viewer.places import MAX_VERTICES, Place, Polygon, Resolution, Sides
from wsidask.views.viewer.saved import MAX_ITEMS
from wsidask.views.viewer.service import Result, Service

MAX_K = 200
MAX_PICTURE_BYTES = 64 << 20
LIMITS = {
    "k": MAX_K,
    "vertices": MAX_VERTICES,
    "region_tiles": MAX_QUERY_TILES,
    "upload_bytes": MAX_PICTURE_BYTES,
    "upload_pixels": examples.MAX_PICTURE_PIXELS,
    "upload_tiles": examples.MAX_PICTURE_TILES,
}
_DECODING = Semaphore(2)

type Count = Annotated[int, Meta(ge=1, le=MAX_K)]
type Places = Annotated[tuple[Place, ...], Meta(max_length=MAX_ITEMS)]


class Plain(Arguments, kw_only=True):
    """The options that `Archive.search` takes just as they are. None leaves its default."""

    k: Count | None = None
    distance: str | None = None
    proposals: str | None = None
    effort: Annotated[float, Meta(gt=0, le=100)] | None = None
    include_own: bool | None = None
    per_slide: Count | None = None
    per_patient: Count | None = None
    tile_mpp: float | None = None
    turn: bool | None = None
    min_strength: float | None = None
    patient: Words | None = None
    other: Terms | None = None


class Options(Plain, kw_only=True):
    where: Terms = ()
    q: Words = ""
    per: Terms = ()
    rerank: bool = False

    def keywords(self, service: Service) -> dict[str, Any]:
        keywords = {name: getattr(self, name) for name in Plain.__struct_fields__}
        keywords["where"] = service.listing.where(self.q, self.where)
        if self.rerank and not service.rerank:
            raise InputError("no model re-ranks here; start wsidask serve with --rerank")
        keywords["rerank"] = service.rerank if self.rerank else None
        keywords["per"] = parse_caps(self.per) or None
        return {name: value for name, value in keywords.items() if value is not None}

    @property
    def filter_in_words(self) -> str:
        found = f"the name or metadata has the words \u201c{self.q.strip()}\u201d" * bool(self.q.strip())
        return "; ".join(filter(None, [filter_in_words(parse_where(self.where)), found]))


class ImageSearch(Options, kw_only=True):
    mpp: float | None = None


class Search(Options, kw_only=True):
    slide: str | None = None
    box: Sides | None = None
    polygon: Polygon | None = None
    snapshot: bool = False
    mpp: Resolution | None = None
    like: Places = ()
    unlike: Places = ()
    concept: str | None = None
    suggest: bool = False


def search(visit: Visit, asked: Search) -> dict[str, Any]:
    service = visit.service
    if asked.slide is not None and asked.concept is None and not asked.suggest:
        result = _by_place(
            service, asked, Place(asked.slide, asked.box, asked.polygon, asked.snapshot, asked.mpp)
        )
    elif asked.concept is not None and asked.slide is None and not (asked.like or asked.unlike):
        result = _by_concept(service, asked, asked.concept)
    else:
        raise InputError("give either a `slide`, with or without marks, or a `concept`")
    return answer_of(visit, service.keep(result), result)


def search_image(visit: Visit, asked: ImageSearch, upload: bytes) -> dict[str, Any]:
    service = visit.service
    check_mpp(asked.mpp)
    with _DECODING:
        rgb, stated_mpp = _decode(service, upload, asked.mpp)
        hits = service.archive.search(rgb, mpp=stated_mpp or asked.mpp, **asked.keywords(service))
    _shrink_query(hits, rgb)
    result = Result(hits, filter_in_words=asked.filter_in_words)
    return answer_of(visit, service.keep(result), result)


def _by_place(service: Service, asked: Search, place: Place) -> Result:
    query, keywords = examples.query_of(service, place), asked.keywords(service)
    marks = examples.marks_of(
        service, [*((p, True) for p in asked.like), *((p, False) for p in asked.unlike)]
    )
    if marks.like or marks.unlike:
        keywords |= {"like": marks.like, "unlike": marks.unlike}
    hits = service.archive.search(
        query, mpp=examples.one_resolution([place, *asked.like, *asked.unlike]), **keywords
    )
    hits.notes += marks.notes
    return Result(hits, place, asked.filter_in_words, marks.entries)


def _by_concept(service: Service, asked: Search, concept_id: str) -> Result:
    concept, marks = examples.learn(service, service.saved.collection("concept", concept_id))
    keywords = asked.keywords(service)
    if asked.suggest:
        hits = service.archive.suggest(
            concept, **{name: keywords[name] for name in keywords.keys() & {"k", "where"}}
        )
    else:
        hits = service.archive.search(concept, **keywords)
    hits.notes += marks.notes
    return Result(hits, None, asked.filter_in_words, marks.entries)


def _decode(service: Service, upload: bytes, mpp: float | None) -> tuple[Pixels, float | None]:
    """A picture's pixels, and the resolution that it states."""
    with TemporaryDirectory() as folder:
        file = Path(folder, "snapshot.bmp" if upload.startswith(b"BM") else "snapshot")
        file.write_bytes(upload)
        try:
            with open_slide(file) as slide:
                examples.check_picture(service, slide, mpp)
                return pictures.read(
                    slide, pictures.whole(slide), max(slide.width_px, slide.height_px)
                ), slide.mpp
        except SlideError as error:
            raise InputError(f"cannot read the picture: {error}") from None


def _shrink_query(hits: Hits, rgb: Pixels) -> None:
    """Let a kept search hold no more of an upload than its report shows."""
    query, picture = hits.query, image_slide(rgb)
    small = pictures.read(picture, pictures.whole(picture), REPORT_PX)
    scale = small.shape[1] / rgb.shape[1]
    x, y, width, height = (side * scale for side in query.box or pictures.whole(picture))
    hits.query = replace(
        query,
        given=small,
        mpp=query.mpp and query.mpp / scale,
        box=(x, y, width, height),
        open_slide=partial(image_slide, small),
    )
