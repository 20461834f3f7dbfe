"""Conditions on metadata: as values, as users type them, and in plain words. None is ever run as code."""

import datetime
import math
import numbers
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from wsidask.errors import InputError
from wsidask.tables.values import Value, as_days, as_numbers, as_text, fold, has_time

type Scalar = Value | datetime.date


@dataclass(frozen=True)
class Range:
    """Numbers or days from `low` to `high`. None leaves an end open."""

    low: Scalar = None
    high: Scalar = None
    include_low: bool = True
    include_high: bool = True


@dataclass(frozen=True)
class Not:
    """Any value that is not empty and does not meet a condition."""

    condition: Condition


@dataclass(frozen=True)
class AnyOf:
    """Any value that meets one of the conditions."""

    conditions: Sequence[Condition]


@dataclass(frozen=True)
class AllOf:
    """Any value that meets all of the conditions."""

    conditions: Sequence[Condition]


type Condition = Scalar | Range | Not | AnyOf | AllOf | slice | Collection[Any]
type Where = Mapping[str, Condition]

_TERM = re.compile(r"\s*([^<>=]+?)\s*(>=|<=|!=|==|=|<|>)\s*(.*?)\s*", re.DOTALL)
_END_OF_RANGE = re.compile(r"$|[+-]?\.?\d|\w+ \d+,? \d{4}$")


def explicit(condition: Condition) -> str | Range | Not | AnyOf | AllOf:
    """A condition without Python's shorthands.

    A pair or a slice is a range. Any other collection means any of its items, less what its Nots rule out.
    """
    match condition:
        case Range() | Not() | AnyOf() | AllOf():
            return condition
        case slice(start=low, stop=high, step=None) | tuple((low, high)):
            return Range(low, high)
        case _ if isinstance(condition, Mapping | slice) or callable(condition):
            raise InputError("a condition is a value, a list of values, a (low, high) pair, a Range or a Not")
        case Iterable() if not isinstance(condition, str | bytes):
            items = list(condition)
            exclusions = [item for item in items if isinstance(item, Not)]
            choices = [item for item in items if not isinstance(item, Not)]
            return AllOf([AnyOf(choices), *exclusions] if choices or not items else exclusions)
    return as_text(condition)


def in_words(where: Where) -> str:
    """A filter as a reader would say it, such as "organ is breast or lung; age is at least 40"."""
    return "; ".join(f"{column} is {_phrase(condition)}" for column, condition in where.items())


def _phrase(condition: Condition) -> str:
    match explicit(condition):
        case Range(low, high, include_low, include_high):
            ends = (
                ("at least" if include_low else "over", low),
                ("at most" if include_high else "under", high),
            )
            return " and ".join(f"{how} {as_text(end)}" for how, end in ends if end is not None) or "given"
        case Not(excluded):
            return (
                f"not ({phrase})" if re.search(" (and|or) ", phrase := _phrase(excluded)) else f"not {phrase}"
            )
        case AnyOf(choices):
            return " or ".join(map(_phrase, choices)) or "nothing"
        case AllOf(parts):
            return ", and ".join(map(_phrase, parts))
        case text:
            return text or "empty"


def parse_where(terms: Sequence[str]) -> Where:
    """The filter that terms such as `organ=breast`, `age>=40`, `age=40..60` and `grade!=3` spell.

    A column must have one of its `=` values, none of its `!=` values, and lie within all of its bounds.
    """
    spellings: dict[str, str] = {}
    by_column: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for term in terms:
        parts = _TERM.fullmatch(term)
        if not parts or not parts[1].strip(" !") or (parts[2][0] in "<>" and not parts[3]):
            raise InputError(
                f"cannot read the filter {term!r}; write it like organ=breast, age>=40 or age=40..60"
            )
        column, operator, value = parts.groups()
        if operator == "=" and value.startswith(("<", ">")):
            raise InputError(
                f"cannot read the filter {term!r}; write {value[0]}= for a bound, or == for that text"
            )
        by_column[spellings.setdefault(fold(column), column)].append((operator, value))
    return {column: _joined(column, own) for column, own in by_column.items()}


def _joined(column: str, terms: Sequence[tuple[str, str]]) -> Condition:
    choices = [text or None if sign == "==" else _value(text) for sign, text in terms if sign[0] == "="]
    lows = [Range(low=text, include_low=sign == ">=") for sign, text in terms if sign[0] == ">"]
    highs = [Range(high=text, include_high=sign == "<=") for sign, text in terms if sign[0] == "<"]
    parts: list[Condition] = [choices if len(choices) > 1 else choices[0]] if choices else []
    parts += [_bounded(column, lows, highs)] if lows or highs else []
    parts += [Not(_value(text)) for sign, text in terms if sign == "!="]
    return parts[0] if len(parts) == 1 else AllOf(parts)


def _value(text: str) -> Condition:
    low, dots, high = (part.strip() for part in text.partition(".."))
    is_range = dots and (low or high) and _END_OF_RANGE.match(low) and _END_OF_RANGE.match(high)
    return Range(low or None, high or None) if is_range else text or None


def _bounded(column: str, lows: Sequence[Range], highs: Sequence[Range]) -> Condition:
    """The range within all bounds; or for a lone pair that faces away, as age<20 and age>80 do, either."""

    def start(bound: Range) -> tuple[str, float, bool]:
        return *place_of(bound.low), not bound.include_low

    def stop(bound: Range) -> tuple[str, float, bool]:
        return *place_of(bound.high), bound.include_high

    if len({kind for kind, *_ in [*map(start, lows), *map(stop, highs)]}) > 1:
        raise InputError(f"the bounds on {column!r} mix numbers and dates")
    low, high = max(lows, key=start, default=Range()), min(highs, key=stop, default=Range())
    if not (lows and highs) or start(low) < stop(high):
        return replace(low, high=high.high, include_high=high.include_high)
    if len(lows) == len(highs) == 1:
        return [high, low]
    raise InputError(
        f"no value of {column!r} lies within all of its bounds; "
        f"for several ranges write each like {column}=10..20"
    )


def place_of(end: Scalar) -> tuple[str, float]:
    """Whether an end of a range is among the "numbers" or the "dates", and its place there."""
    if isinstance(end, numbers.Real) and not math.isnan(end):
        return "numbers", float(end)
    text = as_text(end)
    if (number := as_numbers([text], decimal_comma=True)[text]) is not None:
        return "numbers", number
    if not has_time(text) and (day := as_days([text])[text]):
        return "dates", day
    raise InputError(
        f"{text!r} cannot end a range: write a number like 1234.5 or a day like 2024-01-31 "
        "(in Python, give a list for any of several values)"
    )
