"""The list of one version's slides: finding by words, and the menu of filters."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from wsidask.archive.archive import Archive
from wsidask.archive.rows import SLIDE_COLUMNS, beside
from wsidask.tables import Where, parse_where

MAX_CHOICES = 30
_ACCENTS = re.compile("[\u0300-\u036f]")
_STROKED = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "æ": "ae", "œ": "oe", "\u0131": "i"})


class SlideList:
    """What is worked out once for a version of the archive."""

    def __init__(self, archive: Archive) -> None:
        self._archive, self.source = archive, archive.source
        self.entries = self.source.snapshot.by_id
        self.ids = self.source.snapshot.roster.ids
        """By the slides' numbers."""

    @cached_property
    def status(self) -> dict[str, Any]:
        return self._archive.status()

    @cached_property
    def choices(self) -> dict[str, dict[str, int]]:
        """For each metadata column that has few values, how many slides a filter on each would give."""
        return {
            name: dict(sorted((value, count) for value, count in counts.items() if value))
            for name in beside(SLIDE_COLUMNS, self.source.columns).values()
            if len(counts := self.source.filters.counts(name)) <= MAX_CHOICES
        }

    def matching(self, words: str, terms: Sequence[str]) -> list[str]:
        """The ids of the slides that pass a filter, and have all of some words in their name or metadata."""
        numbers = np.flatnonzero(self.source.filters.select(parse_where(terms))).tolist()
        for word in word_patterns(words):
            texts = self._texts
            numbers = [number for number in numbers if word.search(texts[number])]
        return [self.ids[number] for number in numbers]

    def where(self, words: str, terms: Sequence[str]) -> Where:
        """The filter that passes just those slides."""
        return {"slide_id": self.matching(words, terms)} if words.strip() else parse_where(terms)

    @cached_property
    def _texts(self) -> list[str]:
        entries = self.source.snapshot.entries
        return [searchable([e.slide_id, e.state, e.reason, *e.metadata.values()]) for e in entries]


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
    texts = [(re.escape(word.strip("*")), word[0].islower()) for word in searchable([words]).split()]
    # The look back comes last, since a pattern that starts with plain text is found several times faster.
    return [re.compile(text + rf"(?<![^\W\d_]{text})" * starts_word) for text, starts_word in texts]
