"""What a gallery shows, as plain values: sections of cards. Hits and saved reviews both become these."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from wsidask.reports.frames import Box, Frame
from wsidask.reports.pages import render
from wsidask.reports.pictures import PARALLEL_SLIDES, Picture, embedded, read_or_explain
from wsidask.slides import Slide

if TYPE_CHECKING:
    from wsidask.archive.hits import Tally

THUMBNAIL_PX = 256


@dataclass(frozen=True, eq=False)
class Place:
    """A region that is to be pictured."""

    frame: Frame
    open_slide: Callable[[], Slide]
    extent: Box | None = None
    """The whole slide, if a thumbnail is to show where the region lies."""
    slide_key: Hashable = field(default_factory=object)
    """Places that share this are read from one opening of their slide."""


class Pictured(NamedTuple):
    picture: Picture
    thumbnail: Picture | None


@dataclass(frozen=True)
class Card:
    """One hit."""

    number: int
    slide_id: str
    place: Place
    figures: Mapping[str, float | None]
    weak: bool
    label: str | None
    metadata: Mapping[str, object]
    note: str = ""


@dataclass(frozen=True, kw_only=True)
class Section:
    """One query and its hits."""

    subject: str
    cards: Sequence[Card]
    query: Place | None = None
    query_facts: Mapping[str, object] = field(default_factory=dict)
    label_column: str | None = None
    tally: Sequence[Tally] = ()
    warning: str = ""
    notes: Sequence[str] = ()
    settings: Mapping[str, str | None] = field(default_factory=dict)


def gallery_html(
    template: str, sections: Sequence[Section], pictures: int, max_px: int, **values: object
) -> str:
    """Fill in a template. The sections share so many pictures of hits evenly, with at least one each."""
    each = max(1, pictures // max(1, len(sections)))
    by_slide = defaultdict(list)
    for section in sections:
        for place in filter(None, [section.query, *(card.place for card in section.cards[:each])]):
            by_slide[place.slide_key].append(place)
    with ThreadPoolExecutor(PARALLEL_SLIDES) as pool:
        of_slides = pool.map(lambda places: _pictured(places, max_px), by_slide.values())
        pictured = {place: shown for of_slide in of_slides for place, shown in of_slide.items()}
    return render(template, sections=sections, pictured=pictured, each=each, **values)


def _pictured(places: Sequence[Place], max_px: int) -> dict[Place, Pictured]:
    """The pictures of places that lie on one slide."""
    asked = [(place.frame, max_px) for place in places]
    if extent := places[0].extent:
        asked.append((Frame(extent), THUMBNAIL_PX))
    read = read_or_explain(places[0].open_slide, asked)
    pictures = [embedded(pixels, frame) for pixels, (frame, _) in zip(read, asked, strict=True)]
    return {
        place: Pictured(picture, pictures[-1] if extent else None)
        for place, picture in zip(places, pictures, strict=False)
    }
