"""What keeps removed slides out of later runs, without holding their names."""

import hmac
import secrets
from collections.abc import Iterable
from functools import cached_property

import msgspec

from wsidask.store.catalogue import Entry


class _Removal(msgspec.Struct, frozen=True):
    name: str
    content: str
    size: int


class Removals(msgspec.Struct, frozen=True, dict=True):
    """Salted hashes of each removed slide's URL and of its content's fingerprint."""

    salt: str = msgspec.field(default_factory=lambda: secrets.token_hex(16))
    slides: tuple[_Removal, ...] = ()

    @cached_property
    def sizes(self) -> set[int]:
        return {slide.size for slide in self.slides}

    def __contains__(self, url_or_digest: str) -> bool:
        return bool(self.slides) and self._mark(url_or_digest) in self._marks

    def adding(self, entries: Iterable[Entry]) -> "Removals":
        added = (_Removal(self._mark(e.url or e.slide_id), self._mark(e.digest), e.size) for e in entries)
        return Removals(self.salt, (*self.slides, *added))

    def without(self, urls_or_digests: Iterable[str]) -> "Removals":
        marks = {self._mark(text) for text in urls_or_digests if text}
        return Removals(self.salt, tuple(s for s in self.slides if not marks & {s.name, s.content}))

    @cached_property
    def _marks(self) -> set[str]:
        return {mark for slide in self.slides for mark in (slide.name, slide.content) if mark}

    def _mark(self, text: str) -> str:
        return text and hmac.new(self.salt.encode(), text.encode(), "sha256").hexdigest()[:32]
