"""Routes for concepts: teaching one by marks, and measuring the archive by it."""

from io import StringIO
from typing import Any
from urllib.parse import quote

from msgspec.structs import asdict
from starlette.responses import Response

from wsidask.errors import InputError
from wsidask.plain_text import write_csv
from wsidask.views.viewer.api.reviews import Name, anchored, owned
from wsidask.views.viewer.api.searches import Places
from wsidask.views.viewer.api.visit import Arguments, Terms, Visit, Words, download
from wsidask.views.viewer.examples import learn
from wsidask.views.viewer.saved import Collection, Item


class OfConcept(Arguments):
    concept: str


class Teaching(Arguments):
    concept: str | None = None
    name: Name | None = None
    tile_mpp: float | None = None
    like: Places = ()
    unlike: Places = ()


class Measuring(OfConcept):
    where: Terms = ()
    q: Words = ""
    by: str = "slide"


def teach(visit: Visit, asked: Teaching) -> dict[str, Any]:
    """Add marks to a concept, or make a new one of them."""
    service, marked = visit.service, [*((p, True) for p in asked.like), *((p, False) for p in asked.unlike)]
    with service.unchanged(), service.saved.transaction():
        if asked.name and not asked.concept:
            collection = service.saved.create("concept", asked.name.strip(), visit.user, asked.tile_mpp)
        elif asked.concept and not asked.name:
            collection = service.saved.collection("concept", asked.concept)
        else:
            raise InputError("give either a `name` for a new concept, or the `concept` to add to")
        service.saved.add(
            collection, [Item(anchored(service, p), visit.user, like=like) for p, like in marked]
        )
        return _answer(visit, collection)  # Marks from which nothing can be learned are not saved.


def concept(visit: Visit, asked: OfConcept) -> dict[str, Any]:
    return _answer(visit, _concept(visit, asked))


def delete(visit: Visit, asked: OfConcept) -> dict[str, Any]:
    visit.service.saved.delete(owned(visit, _concept(visit, asked)))
    return {}


def table(visit: Visit, asked: Measuring) -> Response:
    service, collection = visit.service, _concept(visit, asked)
    where = service.listing.where(asked.q, asked.where)
    measures = service.archive.measure(learn(service, collection)[0], where=where, by=asked.by)
    visit.sees("table", map(service.find, service.listing.matching(asked.q, asked.where)))
    write_csv(text := StringIO(), measures, measures.columns)
    # The mark at the start tells Excel that the text is UTF-8.
    response = download("\ufeff" + text.getvalue(), "text/csv", f"{collection.name}.csv")
    response.headers["X-Notes"] = quote(" ".join(measures.notes)[:1000], safe=" ")
    return response


def file(visit: Visit, asked: OfConcept) -> Response:
    collection = _concept(visit, asked)
    learned, marks = learn(visit.service, collection)
    visit.sees("concept", marks.entries)
    return download(learned.to_json(), "application/json", f"{collection.name}.json")


def _concept(visit: Visit, asked: OfConcept) -> Collection:
    return visit.service.saved.collection("concept", asked.concept)


def _answer(visit: Visit, collection: Collection) -> dict[str, Any]:
    learned, marks = learn(visit.service, collection)
    return asdict(collection) | {
        "like": len(marks.like),
        "unlike": len(marks.unlike),
        "accuracy": str(learned.accuracy),
        "losses": collection.losses,
    }
