"""A search's filter and options, in words."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from wsidask.storage import redact
from wsidask.tables.filters import Condition, Not, Range
from wsidask.tables.values import as_text

if TYPE_CHECKING:
    from wsidask.archive.hits import Hits


def settings(hits: Hits) -> dict[str, str | None]:
    """What shaped these hits besides the query. None marks what played no part."""
    options, query = hits.options, hits.query
    terms = [f"{column} is {in_words(condition)}" for column, condition in (options.where or {}).items()]
    most = {"in all": options.k, "a slide": options.per_slide, "a patient": options.per_patient}
    own = "allowed" if options.include_own else "left out"
    return {
        "only where": redact("; ".join(terms)) or None,
        "most hits": ", ".join(f"{count:,} {scope}" for scope, count in most.items() if count),
        "own slide": own if query.own else None,
        "own patient": own if query.patient else None,
        "distance": options.distance,
        "route": hits.route,
        "effort": f"{options.effort:g}" if options.effort != 1 else None,
        "sample": f"{options.sample:g}" if options.sample != 1 else None,
    }


def in_words(condition: Condition) -> str:
    if isinstance(condition, slice):
        condition = Range(condition.start, condition.stop)
    elif isinstance(condition, tuple) and len(condition) == 2:
        condition = Range(*condition)
    if isinstance(condition, Range):
        ends = {
            "at least" if condition.include_low else "above": condition.low,
            "at most" if condition.include_high else "below": condition.high,
        }
        return (
            " and ".join(f"{how} {as_text(end)}" for how, end in ends.items() if end is not None) or "given"
        )
    if isinstance(condition, Not):
        words = in_words(condition.condition)
        return f"not ({words})" if " and " in words or " or " in words else f"not {words}"
    if isinstance(condition, Iterable) and not isinstance(condition, str | bytes):
        any_of = " or ".join(in_words(item) for item in condition if not isinstance(item, Not))
        exclusions = [in_words(item) for item in condition if isinstance(item, Not)]
        return ", and ".join(filter(None, [any_of, *exclusions])) or "in an empty list"
    return as_text(condition) or "empty"
