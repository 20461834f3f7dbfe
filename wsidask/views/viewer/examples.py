"""From places, as requests spell them, to what the archive searches for and learns from."""

from collections.abc import Iterable
from typing import NamedTuple

from wsidask.archive.concept import Concept
from wsidask.catalogue.entry import Entry
from wsidask.errors import InputError, NotFoundError
from wsidask.progress import counted
from wsidask.region import Region
from wsidask.slides import Slide
from wsidask.views.viewer.places import Place
from wsidask.views.viewer.saved import Collection, content_of
from wsidask.views.viewer.service import Service

MAX_PICTURE_PIXELS = 64_000_000
MAX_PICTURE_TILES = 4096


class Marks(NamedTuple):
    like: list[Region | str]
    unlike: list[Region | str]
    entries: list[Entry]
    """The archive's slides that they lie on."""
    notes: list[str]


def query_of(service: Service, place: Place) -> Region | str:
    """A region, or the address of a snapshot."""
    slide = service.find(place.slide)
    if isinstance(slide, Entry):
        return place.region(slide.slide_id)
    if not place.snapshot:
        return place.region(slide.file.address)
    check_picture(service, service.open(slide), place.mpp)
    return slide.file.address


def check_picture(service: Service, picture: Slide, mpp: float | None) -> None:
    """Refuse from its header one that would take long."""
    width, height = picture.width_px, picture.height_px
    if width * height > MAX_PICTURE_PIXELS:
        raise InputError(f"the picture has more than {MAX_PICTURE_PIXELS:,} pixels; crop it")
    if mpp := picture.mpp or mpp:
        cell_px = service.archive.recipe.cell_px(mpp)
        if max(1, width // cell_px) * max(1, height // cell_px) > MAX_PICTURE_TILES:
            raise InputError(
                f"the picture covers more than {MAX_PICTURE_TILES:,} tiles; check its resolution"
            )


def marks_of(service: Service, marked: Iterable[tuple[Place, bool]]) -> Marks:
    """The examples among places marked like or unlike. Those whose slides are gone are left out."""
    marks, gone = Marks([], [], [], []), 0
    for place, like in marked:
        try:
            (marks.like if like else marks.unlike).append(query_of(service, place))
        except NotFoundError:
            gone += 1
        if entry := service.listing.entries.get(place.slide):
            marks.entries.append(entry)
    if gone:
        marks.notes.append(f"Left out: {counted(gone, 'mark')} on slides that have been removed.")
    return marks


def learn(service: Service, collection: Collection) -> tuple[Concept, Marks]:
    """A saved concept, learned from its marks on the archive as it is now."""
    entries = service.listing.entries
    marked = [
        (item.region.place, item.like)
        for item in service.saved.items(collection).values()
        if not (entry := entries.get(item.region.place.slide)) or content_of(entry) == item.region.content
    ]
    marks, mpp = marks_of(service, marked), one_resolution(place for place, _ in marked)
    name, tile_mpp = collection.name, collection.tile_mpp
    return service.archive.learn(marks.like, marks.unlike, name=name, mpp=mpp, tile_mpp=tile_mpp), marks


def one_resolution(places: Iterable[Place]) -> float | None:
    """The `mpp` of those among some places that give one."""
    if len(given := {place.mpp for place in places if place.mpp}) > 1:
        raise InputError("places that are used together must not give different values of mpp")
    return min(given, default=None)
