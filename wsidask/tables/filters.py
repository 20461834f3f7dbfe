"""Choosing slides by their metadata. Conditions are data, and are never evaluated as code."""

import datetime
import math
import numbers
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wsidask.errors import InputError
from wsidask.tables.values import (
    MISSING,
    Value,
    as_days,
    as_number,
    as_numbers,
    as_text,
    find_column,
    fold,
    has_time,
)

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


# A pair or a slice is a Range. Any other collection means any of its items, less what its Nots rule out.
type Condition = Scalar | Range | Not | slice | Collection[Any]
type Where = Mapping[str, Condition]

_TERM = re.compile(r"\s*([^<>=]+?)\s*(>=|<=|!=|==|=|<|>)\s*(.*?)\s*", re.DOTALL)


def parse_where(terms: Sequence[str]) -> Where:
    """The filter that terms such as `organ=breast`, `age>=40`, `age=40..60` and `grade!=3` spell."""
    spellings: dict[str, str] = {}
    conditions: dict[str, list[Condition]] = {}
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
        column = spellings.setdefault(fold(column), column)
        conditions.setdefault(column, []).append(_condition(operator, value))
    joined = {column: _join_bounds(items) for column, items in conditions.items()}
    return {column: items[0] if len(items) == 1 else items for column, items in joined.items()}


def _condition(operator: str, value: str) -> Condition:
    if operator[0] == ">":
        return Range(low=value, include_low=operator == ">=")
    if operator[0] == "<":
        return Range(high=value, include_high=operator == "<=")
    low, dots, high = (part.strip() for part in value.partition(".."))
    is_range = (
        dots and (low or high) and all(re.match(r"$|[+-]?\.?\d|\w+ \d+,? \d{4}$", end) for end in (low, high))
    )
    condition = Range(low or None, high or None) if is_range else value or None
    return Not(condition) if operator == "!=" else condition


def _join_bounds(items: list[Condition]) -> list[Condition]:
    """A lower and an upper bound that face each other are one range: age>=40 with age<60."""
    lows = [item for item in items if isinstance(item, Range) and item.high is None]
    highs = [item for item in items if isinstance(item, Range) and item.low is None]
    for low, high in zip(lows, highs, strict=False):
        if _bound(low.low)[1] <= _bound(high.high)[1]:
            items = [item for item in items if item is not low and item is not high]
            items.append(replace(low, high=high.high, include_high=high.include_high))
    return items


def _bound(value: Scalar) -> tuple[str, float]:
    """Whether an end of a range is among the "numbers" or the "dates", and its place there."""
    if isinstance(value, numbers.Real) and not math.isnan(value):
        return "numbers", float(value)
    text = as_text(value)
    if (number := as_numbers([text], decimal_comma=True)[text]) is not None:
        return "numbers", number
    if not has_time(text) and (day := as_days([text])[text]):
        return "dates", day
    raise InputError(
        f"{text!r} cannot end a range: write a number like 1234.5 or a day like 2024-01-31 "
        "(in Python, give a list for any of several values)"
    )


class Columns:
    """The metadata of many slides, laid out for filtering. A row that lacks a column is empty there."""

    def __init__(self, rows: Sequence[Mapping[str, Value]]) -> None:
        self._rows = rows
        self._columns: dict[str, _Column] = {}

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for names in dict.fromkeys(map(tuple, self._rows)) for name in names))

    def select(self, where: Where) -> NDArray[np.bool_]:
        """Which rows meet the condition on every column."""
        if not isinstance(where, Mapping):
            raise InputError("where must map columns to conditions, like {'organ': 'breast'}")
        selected = np.ones(len(self._rows), bool)
        for asked, condition in where.items():
            name = find_column(str(asked), self.names)
            if name not in self._columns:
                self._columns[name] = (_Ids if name == "slide_id" else _Column)(
                    [row.get(name) for row in self._rows]
                )
            column = self._columns[name]
            try:
                selected &= column.meets(condition).take(column.codes)
            except InputError as error:
                raise InputError(f"cannot filter on {name!r}: {error}") from None
        return selected


def _key(text: str) -> Value:
    """What two equal values have in common."""
    number = as_number(folded := fold(text))
    return folded if number is None else number


class _Column:
    """A column as its distinct values, and for each row the position of its value among them."""

    def __init__(self, values: list[Value]) -> None:
        self._positions: dict[Value, int] = {}
        self._texts: list[str] = []
        codes = {}
        for value in dict.fromkeys(values):
            text = as_text(value)
            codes[value] = self._positions.setdefault(_key(text), len(self._texts))
            if codes[value] == len(self._texts):
                self._texts.append(text)
        self.codes = np.fromiter(map(codes.__getitem__, values), np.intp, len(values))
        self._scales: dict[str, NDArray[np.float64]] = {}

    def meets(self, condition: Condition) -> NDArray[np.bool_]:
        """Which of the distinct values meet a condition."""
        if isinstance(condition, Not):
            return ~self.meets(condition.condition) & ~self._equals("")
        if isinstance(condition, Range):
            return self._within(condition)
        if isinstance(condition, slice):
            if condition.step is not None:
                raise InputError("a range takes no step")
            return self._within(Range(condition.start, condition.stop))
        if isinstance(condition, tuple) and len(condition) == 2:
            return self._within(Range(*condition))
        if isinstance(condition, Mapping) or callable(condition):
            raise InputError("a condition is a value, a list of values, a (low, high) pair, a Range or a Not")
        if isinstance(condition, Iterable) and not isinstance(condition, str | bytes):
            return self._any_of(list(condition))
        return self._equals(as_text(condition))

    def _any_of(self, items: list[Condition]) -> NDArray[np.bool_]:
        exclusions = [item for item in items if isinstance(item, Not)]
        met = np.full(len(self._texts), 0 < len(exclusions) == len(items))
        met |= self._equals(*(item for item in items if isinstance(item, str)))
        for item in items:
            if not isinstance(item, Not | str):
                met |= self.meets(item)
        for exclusion in exclusions:
            met &= self.meets(exclusion)
        return met

    def _equals(self, *texts: str) -> NDArray[np.bool_]:
        met = np.zeros(len(self._texts), bool)
        for text in map(str.strip, texts):
            met[self._places(text)] = True
            if re.fullmatch(r"\d{4}-\d\d-\d\d", text) and (day := as_days([text])[text]):
                met |= self._days == day
        return met

    def _places(self, text: str) -> list[int]:
        return [] if (position := self._positions.get(_key(text))) is None else [position]

    def _within(self, span: Range) -> NDArray[np.bool_]:
        met = ~self._equals("")
        ends = [
            (span.low, np.greater_equal if span.include_low else np.greater),
            (span.high, np.less_equal if span.include_high else np.less),
        ]
        bounds = [(*_bound(end), compare) for end, compare in ends if end is not None]
        if len(bounds) == 2 and bounds[0][:2] > bounds[1][:2]:
            raise InputError(f"the range from {span.low} to {span.high} runs backwards")
        for kind, bound, compare in bounds:
            met &= compare(self._scale(kind), bound)
        return met

    @cached_property
    def _days(self) -> NDArray[np.float64]:
        return np.array(list(as_days(self._texts).values()), float)

    def _scale(self, kind: str) -> NDArray[np.float64]:
        """Each distinct value as a number or a day. Words such as "unknown" are NaN, in no range."""
        if kind not in self._scales:
            if kind == "dates":
                scale = self._days
            else:
                plain = [re.sub(r"^0+(?=\d+$)", "", text) for text in self._texts]
                scale = np.array(list(map(as_numbers(plain, decimal_comma=True).get, plain)), float)
            unread = [self._texts[position] for position in np.flatnonzero(np.isnan(scale))]
            for text in unread:
                if text.lower() not in MISSING and (len(unread) == len(scale) or re.search(r"\d", text)):
                    raise InputError(f"this range needs {kind}, but the column holds {text!r}")
            self._scales[kind] = scale
        return self._scales[kind]


class _Ids(_Column):
    """Slide ids, which may be typed without their extensions."""

    def _places(self, text: str) -> list[int]:
        return super()._places(text) or (self._by_stem.get(fold(text), []) if text else [])

    @cached_property
    def _by_stem(self) -> dict[str, list[int]]:
        places = defaultdict(list)
        for position, text in enumerate(self._texts):
            places[fold(text.rpartition(".")[0])].append(position)
        return places
