"""A search in plain words: what was asked, how it was answered, and how far to trust the answer."""

from collections.abc import Iterable, Mapping
from math import isfinite
from os import PathLike
from typing import TYPE_CHECKING

from wsidask.matrix import CodeMatrix
from wsidask.region import Region
from wsidask.reports.frames import Box
from wsidask.storage import public_url, redact
from wsidask.tables import Where, in_words

if TYPE_CHECKING:
    from wsidask.archive.hits import Hits
    from wsidask.queries.query import Query

_ROUTES = {
    "scan": "comparing every region",
    "index": "the index",
    "c1": "exact look-up of codes (C1)",
    "c2": "exact look-up of codes (C2)",
    "whole": "comparing whole slides",
    "refined": "the query and the marked examples",
    "concept": "the concept's score",
    "suggested": "where the concept is least sure",
}
_MEANINGS = {
    "strength": "Strength is the share of the archive's own regions whose best match is less close.",
    "distance": "The smaller the distance, the more alike.",
    "similarity": "The similarity, up to 1, is that of the model that re-ranked the hits.",
    "score": "The score, from 0 to 1, says how well a hit agrees with the marked examples.",
}


def archive_name(url: str, version: int) -> str:
    return f"{url}, version {version}"


def subject(query: Query) -> str:
    """What was searched for, to follow "20 hits for"."""
    given = query.given
    if isinstance(given, CodeMatrix):
        return "a query that was given as codes"
    location = given.slide if isinstance(given, Region) else given
    if not isinstance(location, str | PathLike):
        return query.name or ("a snapshot" if query.box else "a query that was given as features")
    file = query.own.slide_id if query.own else public_url(location).rpartition("/")[2]
    if query.name:
        return f"{query.name} on {file}"
    return f"a region of {file}" if isinstance(given, Region) and not query.whole else file


def warning(hits: Hits) -> str:
    """What must stand above hits that are only the least unlike regions. Their notes say more."""
    if hits.foreign:
        return "Nothing like this is in the archive."
    return "Nothing close: every hit is weak." if hits and all(hit.weak for hit in hits) else ""


def figures(values: Mapping[str, float | None], weak: bool) -> list[str]:
    """A hit's numbers in words, strength first."""
    phrases = [
        f"{name} {value:.2f}{' (weak)' * (weak and name == 'strength')}"
        for name, value in sorted(numbers(values).items(), key=lambda figure: figure[0] != "strength")
    ]
    return phrases + ["not re-ranked"] * (values.get("reranked") is False)


def numbers(values: Mapping[str, float | None]) -> dict[str, float]:
    """Those of a hit's figures that are numbers, and known."""
    known = {name: value for name, value in values.items() if value is not None}
    return {name: value for name, value in known.items() if not isinstance(value, bool) and isfinite(value)}


def legend(of_hits: Iterable[Mapping[str, float | None]]) -> str:
    """What the numbers that these hits have mean."""
    names = {name for values in of_hits for name in numbers(values)}
    return " ".join(meaning for name, meaning in _MEANINGS.items() if name in names)


def corner(box: Box) -> str:
    return f"x {box.x:.0f}, y {box.y:.0f}"


def magnification(mpp: float) -> str:
    """Nominal, as on scanners: 10x is 1 µm/px."""
    return f"{float(f'{10 / mpp:.2g}'):g}\N{MULTIPLICATION SIGN} ({mpp:.3g} µm/px)"


def method(hits: Hits) -> dict[str, str | None]:
    """What every reader should know of how the hits were found. None marks what played no part."""
    return {
        "query at": magnification(hits.mpp) + ", as found" * hits.magnification_found if hits.mpp else None,
        "searched at": magnification(hits.tile_mpp),
        "re-ranked by": hits.options.rerank and redact(str(hits.options.rerank)),
    }


def settings(hits: Hits) -> dict[str, str | None]:
    """All that shaped these hits besides the query. None marks what played no part."""
    options, query = hits.options, hits.query
    most = {"in all": options.k, "a slide": options.per_slide, "a patient": options.per_patient}
    most |= {f"for each {column}": count for column, count in (options.per or {}).items()}
    other = [options.other] if isinstance(options.other, str) else options.other or []
    own = "allowed" if options.include_own else "left out"
    return method(hits) | {
        "only where": filter_in_words(options.where or {}) or None,
        "only from another": " and ".join(other) or None,
        "least strength": f"{options.min_strength:g}" if options.min_strength else None,
        "most hits": ", ".join(f"{count:,} {scope}" for scope, count in most.items() if count),
        "own slide": own if query.own else None,
        "own patient": own if query.patient or options.patient else None,
        "other angles": None if options.turn else "not tried",
        "distance": hits.distance,
        "found by": _ROUTES.get(hits.route, hits.route),
        "exact": "yes: no closer region was missed" if hits.exact else None,
        "effort": f"{options.effort:g}" if options.effort != 1 else None,
        "sample": f"{options.sample:g}" if options.sample != 1 else None,
    }


def filter_in_words(where: Where) -> str:
    """A list of thousands of slides is cut short."""
    words = redact(in_words(where))
    return words if len(words) <= 1000 else words[:1000] + "\N{HORIZONTAL ELLIPSIS}"
