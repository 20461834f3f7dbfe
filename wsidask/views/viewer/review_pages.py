"""A review's saved places on their slides as those are now, and the review as a report."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from wsidask import labels
from wsidask.archive.hits import WEAK
from wsidask.catalogue.entry import Entry
from wsidask.errors import NotFoundError, SlideError
from wsidask.reports import gallery, wording
from wsidask.reports.frames import Box, Frame
from wsidask.reports.pictures import whole
from wsidask.reports.report import sections_html
from wsidask.slides import Slide
from wsidask.tables import Value
from wsidask.views.viewer.outside import OutsideSlide
from wsidask.views.viewer.places import Place
from wsidask.views.viewer.saved import Anchored, Collection, Item, content_of
from wsidask.views.viewer.service import Service

MISSING = "this slide has been replaced or deleted since the hit was kept"


class Located(NamedTuple):
    place: Place
    name: str
    slide: Entry | OutsideSlide | None
    """None if no slide now has the pixels that were kept."""
    frame: Frame
    extent: Box | None

    @property
    def metadata(self) -> Mapping[str, Value]:
        return self.slide.metadata if isinstance(self.slide, Entry) else {}


class KeptHit(NamedTuple):
    id: int
    item: Item
    hit: Located
    query: Located | None

    @property
    def weak(self) -> bool:
        return (strength := self.item.figures.get("strength")) is not None and strength < WEAK


def kept_hits(service: Service, review: Collection) -> list[KeptHit]:
    return [
        KeptHit(id, item, _locate(service, item.region), _locate(service, item.query) if item.query else None)
        for id, item in service.saved.items(review).items()
    ]


def review_html(service: Service, review: Collection, hits: Sequence[KeptHit]) -> str:
    """A section for each query whose hits were kept. Hits are numbered as in the review."""
    cards: dict[Anchored | None, list[gallery.Card]] = defaultdict(list)
    queries = {kept.item.query: kept.query for kept in hits}
    for number, kept in enumerate(hits, 1):
        item, hit = kept.item, kept.hit
        label = labels.label_in(hit.metadata, service.label_column)
        note = item.note + f" \N{EM DASH} {item.user}" * bool(item.note and item.user)
        place = _pictured(service, hit)
        cards[item.query].append(
            gallery.Card(number, hit.name, place, item.figures, kept.weak, label, hit.metadata, note)
        )
    sections = [
        gallery.Section(
            subject=_subject(query),
            cards=cards[saved],
            query=query and _pictured(service, query),
            query_facts=query.metadata if query else {},
            label_column=service.label_column,
            notes=[review.losses] if review.removed else [],
        )
        for saved, query in queries.items()
    ]
    return sections_html(review.name, [wording.archive_name(service.archive.url, service.version)], sections)


def _locate(service: Service, saved: Anchored) -> Located:
    place = saved.place
    try:
        slide = service.find(place.slide)
        if not isinstance(slide, Entry):
            opened = service.open(slide)
            return Located(place, slide.name, slide, place.frame(whole(opened), opened.mpp), whole(opened))
        if content_of(slide) == saved.content and slide.width_px:
            return Located(place, slide.slide_id, slide, place.frame(whole(slide), slide.mpp), whole(slide))
    except NotFoundError, SlideError:
        pass
    name = place.slide if saved.content else "a slide from outside"
    return Located(place, name, None, place.frame(Box(0, 0, 1, 1), None), None)


def _subject(query: Located | None) -> str:
    if not query:
        return "a concept, or a query that is no longer kept"
    return "a region of " * bool(query.place.box or query.place.polygon) + query.name


def _pictured(service: Service, located: Located) -> gallery.Place:
    if not located.slide:
        return gallery.Place(located.frame, _refuse)
    return gallery.Place(
        located.frame, partial(service.open_anew, located.slide), located.extent, located.place.slide
    )


def _refuse() -> Slide:
    raise SlideError(MISSING)
