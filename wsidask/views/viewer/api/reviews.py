"""Routes for reviews: named lists of kept hits, each with a note."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta
from starlette.responses import Response

from wsidask.catalogue.entry import Entry
from wsidask.errors import InputError
from wsidask.reports import wording
from wsidask.views.viewer.api.visit import Arguments, Visit, download
from wsidask.views.viewer.places import Place
from wsidask.views.viewer.review_pages import MISSING, KeptHit, Located, kept_hits, review_html
from wsidask.views.viewer.saved import Anchored, Collection, Item
from wsidask.views.viewer.service import Service

type Name = Annotated[str, Meta(pattern=r"\S", max_length=200)]
type Figures = Annotated[dict[Annotated[str, Meta(max_length=40)], float | bool | None], Meta(max_length=10)]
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
        query = anchored(service, asked.query) if asked.query else None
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
    collection = _review(visit, asked)
    page = review_html(visit.service, collection, _seen(visit, collection, "report"))
    return download(page, "text/html", f"{collection.name}.html")


def anchored(service: Service, place: Place) -> Anchored:
    place.region(place.slide)  # It refuses a shape that could not be drawn later.
    slide = service.find(place.slide)
    return Anchored.on(place, slide if isinstance(slide, Entry) else None)


def owned(visit: Visit, collection: Collection) -> Collection:
    if collection.user not in ("", visit.user) and visit.user:
        raise InputError(f"only {collection.user}, who made this {collection.kind}, can delete it")
    return collection


def _review(visit: Visit, asked: OfReview) -> Collection:
    return visit.service.saved.collection("review", asked.review)


def _answer(visit: Visit, collection: Collection) -> dict[str, Any]:
    def card(located: Located) -> dict[str, Any]:
        if located.slide:
            return visit.card(located.slide, located.place, located.frame)
        return {"place": located.place, "name": located.name, "fault": MISSING}

    items = [
        card(kept.hit)
        | {"id": kept.id, "query": kept.query and card(kept.query)}
        | {"summary": wording.figures(kept.item.figures, kept.weak)}
        | {name: getattr(kept.item, name) for name in ("figures", "note", "user", "time")}
        for kept in _seen(visit, collection, "review")
    ]
    link = f"{visit.service.entrance}#review={collection.id}"
    return msgspec.structs.asdict(collection) | {"link": link, "losses": collection.losses, "items": items}


def _seen(visit: Visit, collection: Collection, action: str) -> list[KeptHit]:
    hits = kept_hits(visit.service, collection)
    visit.sees(action, [on.slide for kept in hits for on in (kept.hit, kept.query) if on and on.slide])
    return hits
