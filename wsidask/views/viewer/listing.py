"""The list of one version's slides: finding by words, and the menu of filters."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import Any

from wsidask.archive.archive import Archive
from wsidask.archive.rows import Row
from wsidask.tables import Columns, Where, parse_where

MAX_CHOICES = 30
_NOT_WORDS = ("url", "tiles", "mpp")
_ACCENTS = re.compile("[\u0300-\u036f]")
_STROKED = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "æ": "ae", "œ": "oe", "\u0131": "i"})


class SlideList:
    """What is remembered of one version of the archive."""

    def __init__(self, archive: Archive) -> None:
        self._archive, self.version, self.entries = archive, archive.version, archive.entries
        self._passing = lru_cache(8)(self._filtered)

    @cached_property
    def status(self) -> dict[str, Any]:
        return self._archive.status()

    @cached_property
    def choices(self) -> dict[str, dict[str, int]]:
        """For each metadata column that has few values, how many slides a filter on each would give."""
        rows = self._archive.slides()
        columns, names = Columns(rows), rows.columns[len(rows.columns) - len(self.status["columns"]) :]
        return {
            name: dict(sorted((value, count) for value, count in counts.items() if value))
            for name in names
            if len(counts := columns.counts(name)) <= MAX_CHOICES
        }

    def rows(self, words: str, where: tuple[str, ...]) -> list[Row]:
        """The slides that pass a filter, and have all of some words in their name or metadata."""
        rows = self._passing(where)
        for word in word_patterns(words):
            rows = [(text, row) for text, row in rows if word.search(text)]
        return [row for _, row in rows]

    def where(self, words: str, terms: tuple[str, ...]) -> Where:
        """The filter that passes just the slides of `rows`."""
        if not words.strip():
            return parse_where(terms)
        return {"slide_id": [row.slide_id for row in self.rows(words, terms)]}

    def _filtered(self, where: tuple[str, ...]) -> list[tuple[str, Row]]:
        """The slides that pass a filter, each after the text in which words are looked for."""
        return [
            (searchable(value for name, value in row.items() if name not in _NOT_WORDS), row)
            for row in self._archive.slides(parse_where(where))
        ]


def searchable(values: Iterable[object]) -> str:
    """Values as one text without letter case or accents."""
    text = "\n".join(str(value) for value in values if value is not None).casefold()
    return (
        text if text.isascii() else _ACCENTS.sub("", unicodedata.normalize("NFKD", text)).translate(_STROKED)
    )


def word_patterns(words: str) -> list[re.Pattern[str]]:
    """Letters match from the start of a word, so `male` is not in `female`, unless a `*` comes first.

    Digits, and scripts that set no space between words, match anywhere.
    """
    return [
        re.compile(r"(?<![^\W\d_])" * word[0].islower() + re.escape(word.strip("*")))
        for word in searchable([words]).split()
    ]
