"""Routes for reviews: named lists of kept hits, each with a note."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta
from starlette.responses import Response

from wsidask import labels
from wsidask.archive.hits import WEAK
from wsidask.catalogue.entry import Entry
from wsidask.errors import InputError, NotFoundError, SlideError
from wsidask.progress import counted
from wsidask.reports import gallery, wording
from wsidask.reports.frames import Box, Frame
from wsidask.reports.report import sections_html
from wsidask.slides import Slide
from wsidask.views.viewer.api.visit import Arguments, Visit, download, name_of
from wsidask.views.viewer.outside import OutsideSlide
from wsidask.views.viewer.places import Place
from wsidask.views.viewer.saved import Anchored, Collection, Item, content_of
from wsidask.views.viewer.service import Service

RESCANNED = "the slide's file has been replaced since this was kept"

type Name = Annotated[str, Meta(pattern=r"\S", max_length=200)]
type Figures = Annotated[dict[Annotated[str, Meta(max_length=40)], float | None], Meta(max_length=10)]
type Note = Annotated[str, Meta(max_length=10_000)]


class Named(Arguments):
    name: Name


class OfReview(Arguments):
    review: str


class Renaming(OfReview):
    name: Name


class Keeping(OfReview):
    hit: Place
    query: Place | None = None
    figures: Figures = msgspec.field(default_factory=dict)
    note: Note = ""


class OfItem(OfReview):
    item: Annotated[int, Meta(ge=1, lt=1 << 53)]


class Noting(OfItem):
    note: Note


class Located(NamedTuple):
    """A saved place on its slide as that is now."""

    slide: Entry | OutsideSlide
    place: Place
    frame: Frame
    extent: Box
    fault: str
    """Why its pixels must not be shown."""


def saved(visit: Visit, _: Arguments) -> dict[str, Any]:
    """Everyone who may see the archive may see all of its reviews and concepts."""
    listed: dict[str, list[object]] = {"reviews": [], "concepts": []}
    for collection, count in visit.service.saved.collections():
        listed[f"{collection.kind}s"].append(msgspec.structs.asdict(collection) | {"items": count})
    return listed


def create(visit: Visit, asked: Named) -> dict[str, Any]:
    return _answer(visit, visit.service.saved.create("review", asked.name.strip(), visit.user))


def review(visit: Visit, asked: OfReview) -> dict[str, Any]:
    return _answer(visit, _review(visit, asked))


def rename(visit: Visit, asked: Renaming) -> dict[str, Any]:
    visit.service.saved.rename(_review(visit, asked), asked.name.strip())
    return review(visit, asked)


def delete(visit: Visit, asked: OfReview) -> dict[str, Any]:
    visit.service.saved.delete(owned(visit, _review(visit, asked)))
    return {}


def keep(visit: Visit, asked: Keeping) -> dict[str, Any]:
    service, collection = visit.service, _review(visit, asked)
    with service.unchanged():
        if not (hit := anchored(service, asked.hit)).content:
            raise InputError("a review keeps hits, and those lie on the archive's slides")
        query = asked.query and anchored(service, asked.query)
        service.saved.add(
            collection, [Item(hit, visit.user, query=query, figures=asked.figures, note=asked.note)]
        )
    return _answer(visit, collection)


def note(visit: Visit, asked: Noting) -> dict[str, Any]:
    visit.service.saved.annotate(_review(visit, asked), asked.item, asked.note, visit.user)
    return review(visit, asked)


def drop(visit: Visit, asked: OfItem) -> dict[str, Any]:
    visit.service.saved.drop(_review(visit, asked), asked.item)
    return review(visit, asked)


def report(visit: Visit, asked: OfReview) -> Response:
    """A section for each query whose hits were kept. Hits are numbered as in the review."""
    service, collection = visit.service, _review(visit, asked)
    cards: dict[Anchored | None, list[gallery.Card]] = defaultdict(list)
    for number, (_, item, hit, query) in enumerate(_contents(visit, collection, "report"), 1):
        metadata = hit.slide.metadata if isinstance(hit.slide, Entry) else {}
        label = labels.label_in(metadata, service.label_column)
        remark = item.note + f" \N{EM DASH} {item.user}" * bool(item.note and item.user)
        card = gallery.Card(
            number,
            hit.place.slide,
            _pictured(service, hit),
            item.figures,
            _is_weak(item),
            label,
            metadata,
            remark,
        )
        cards[item.query if query else None].append(card)
    sections = [_section(service, query, kept) for query, kept in cards.items()]
    if sections and collection.removed:
        sections[0] = replace(sections[0], notes=[losses(collection)])
    archives = [wording.archive_name(service.archive.url, service.listing.version)]
    return download(
        sections_html(collection.name, archives, sections), "text/html", f"{collection.name}.html"
    )


def anchored(service: Service, place: Place) -> Anchored:
    place.region(place.slide)  # It refuses a shape that could not be drawn later.
    slide = service.find(place.slide)
    return Anchored.on(place, slide if isinstance(slide, Entry) else None)


def owned(visit: Visit, collection: Collection) -> Collection:
    if collection.user not in ("", visit.user) and visit.user:
        raise InputError(f"only {collection.user}, who made this {collection.kind}, can delete it")
    return collection


def losses(collection: Collection) -> str:
    lost = counted(collection.removed, "region")
    return f"This {collection.kind} has lost {lost} on slides that were removed." * bool(collection.removed)


def _is_weak(item: Item) -> bool:
    return (strength := item.figures.get("strength")) is not None and strength < WEAK


def _review(visit: Visit, asked: OfReview) -> Collection:
    return visit.service.saved.collection("review", asked.review)


def _answer(visit: Visit, collection: Collection) -> dict[str, Any]:
    def card(located: Located) -> dict[str, Any]:
        return visit.card(located.slide, located.place, located.frame) | {"fault": located.fault}

    items = [
        card(hit)
        | {"id": id, "query": query and card(query), "summary": wording.figures(item.figures, _is_weak(item))}
        | {name: getattr(item, name) for name in ("figures", "note", "user", "time")}
        for id, item, hit, query in _contents(visit, collection, "review")
    ]
    link = f"{visit.service.entrance}#review={collection.id}"
    return msgspec.structs.asdict(collection) | {"link": link, "losses": losses(collection), "items": items}


def _contents(
    visit: Visit, collection: Collection, action: str
) -> list[tuple[int, Item, Located, Located | None]]:
    service = visit.service
    contents = [
        (id, item, hit, item.query and _locate(service, item.query))
        for id, item in service.saved.items(collection).items()
        if (hit := _locate(service, item.region))
    ]
    visit.sees(action, [located.slide for *_, hit, query in contents for located in (hit, query) if located])
    return contents


def _locate(service: Service, saved: Anchored) -> Located | None:
    """None if the slide is gone."""
    try:
        slide = service.find(saved.place.slide)
        facts = slide if isinstance(slide, Entry) else service.open(slide)
    except NotFoundError, SlideError:
        return None
    extent = Box(0, 0, max(1, facts.width_px), max(1, facts.height_px))
    fault = RESCANNED * (isinstance(slide, Entry) and content_of(slide) != saved.content)
    return Located(slide, saved.place, saved.place.frame(extent, facts.mpp or saved.place.mpp), extent, fault)


def _section(service: Service, saved: Anchored | None, cards: list[gallery.Card]) -> gallery.Section:
    section = gallery.Section(
        subject="no query that can be shown", cards=cards, label_column=service.label_column
    )
    if not (query := saved and _locate(service, saved)):
        return section
    subject = "a region of " * bool(query.place.box or query.place.polygon) + name_of(query.slide)
    facts = query.slide.metadata if isinstance(query.slide, Entry) else {}
    return replace(section, subject=subject, query=_pictured(service, query), query_facts=facts)


def _pictured(service: Service, located: Located) -> gallery.Place:
    opener = partial(_refuse, located.fault) if located.fault else partial(service.open_anew, located.slide)
    return gallery.Place(located.frame, opener, located.extent, (located.place.slide, located.fault))


def _refuse(reason: str) -> Slide:
    raise SlideError(reason)
