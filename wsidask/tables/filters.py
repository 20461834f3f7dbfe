"""Choosing and grouping slides by their metadata."""

import operator
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property, reduce

import numpy as np
from numpy.typing import NDArray

from wsidask.errors import InputError
from wsidask.tables.conditions import AllOf, AnyOf, Condition, Not, Range, Where, explicit, place_of
from wsidask.tables.values import MISSING, Value, as_days, as_number, as_numbers, as_text, find_column, fold


class Columns:
    """The metadata of many slides, laid out for filtering. A row that lacks a column is empty there."""

    def __init__(self, rows: Sequence[Mapping[str, Value]]) -> None:
        self._rows = rows
        self._columns: dict[str, _Column] = {}

    def __len__(self) -> int:
        return len(self._rows)

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for names in dict.fromkeys(map(tuple, self._rows)) for name in names))

    def select(self, where: Where) -> NDArray[np.bool_]:
        """Which rows meet the condition on every column."""
        if not isinstance(where, Mapping):
            raise InputError("where must map columns to conditions, like {'organ': 'breast'}")
        selected = np.ones(len(self), bool)
        for asked, condition in where.items():
            name = find_column(str(asked), self.names)
            column = self._column(name)
            try:
                selected &= column.meets(condition).take(column.codes)
            except InputError as error:
                raise InputError(f"cannot filter on {name!r}: {error}") from None
        return selected

    def counts(self, name: str) -> dict[str, int]:
        """How many rows have each value of a column. Values that a filter takes for equal are one."""
        column = self._column(find_column(name, self.names))
        return dict(zip(column.texts, np.bincount(column.codes).tolist(), strict=True))

    def groups(self, name: str) -> NDArray[np.int32]:
        """A number for each row that equal values share; -1 where it is empty or a mark such as NA."""
        column = self._column(find_column(name, self.names))
        numbers = [-1 if fold(text) in MISSING else number for number, text in enumerate(column.texts)]
        return np.array(numbers, np.int32).take(column.codes)

    def values(self, name: str) -> list[Value]:
        """A column, given by its exact name."""
        return [row.get(name) for row in self._rows]

    def _column(self, name: str) -> _Column:
        if name not in self._columns:
            kind = _Ids if name == "slide_id" else _Column
            self._columns[name] = kind(self.values(name))
        return self._columns[name]


def _key(text: str) -> Value:
    """What two equal values have in common."""
    number = as_number(folded := fold(text))
    return folded if number is None else number


class _Column:
    """A column as its distinct values, and for each row the position of its value among them."""

    def __init__(self, values: list[Value]) -> None:
        self._positions: dict[Value, int] = {}
        self.texts: list[str] = []
        codes = {}
        for value in dict.fromkeys(values):
            text = as_text(value)
            codes[value] = self._positions.setdefault(_key(text), len(self.texts))
            if codes[value] == len(self.texts):
                self.texts.append(text)
        self.codes = np.fromiter(map(codes.__getitem__, values), np.intp, len(values))
        self._scales: dict[str, NDArray[np.float64]] = {}

    def meets(self, condition: Condition) -> NDArray[np.bool_]:
        """Which of the distinct values meet a condition."""
        match explicit(condition):
            case Not(excluded):
                return ~self.meets(excluded) & ~self._equals("")
            case Range() as span:
                return self._within(span)
            case AllOf(parts):
                return reduce(operator.and_, map(self.meets, parts))
            case AnyOf(choices):
                texts = [choice for choice in choices if isinstance(choice, str)]  # Maybe 100,000 ids.
                others = (self.meets(choice) for choice in choices if not isinstance(choice, str))
                return reduce(operator.or_, others, self._equals(*texts))
            case text:
                return self._equals(text)

    def _equals(self, *texts: str) -> NDArray[np.bool_]:
        met = np.zeros(len(self.texts), bool)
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
        bounds = [(*place_of(end), compare) for end, compare in ends if end is not None]
        if len(bounds) == 2 and bounds[0][:2] > bounds[1][:2]:
            raise InputError(f"the range from {span.low} to {span.high} runs backwards")
        for kind, bound, compare in bounds:
            met &= compare(self._scale(kind), bound)
        return met

    @cached_property
    def _days(self) -> NDArray[np.float64]:
        return np.array(list(as_days(self.texts).values()), float)

    def _scale(self, kind: str) -> NDArray[np.float64]:
        """Each distinct value as a number or a day. Words such as "unknown" are NaN, in no range."""
        if kind not in self._scales:
            if kind == "dates":
                scale = self._days
            else:
                plain = [re.sub(r"^0+(?=\d+$)", "", text) for text in self.texts]
                scale = np.array(list(map(as_numbers(plain, decimal_comma=True).get, plain)), float)
            unread = [self.texts[position] for position in np.flatnonzero(np.isnan(scale))]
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
        for position, text in enumerate(self.texts):
            places[fold(text.rpartition(".")[0])].append(position)
        return places
