"""What keeps removed slides and patients out of later runs, without holding their names."""

import hmac
import secrets
from collections.abc import Iterable
from functools import cached_property

import msgspec

from wsidask.store.catalogue import Entry


def patient_text(patient: str | None) -> str:
    return f"patient {patient.casefold()}" if patient else ""


class _Removal(msgspec.Struct, frozen=True):
    name: str
    content: str
    size: int


class Removals(msgspec.Struct, frozen=True, dict=True):
    """Salted hashes of each removed slide's URL and content's fingerprint, and of each removed patient."""

    salt: str = msgspec.field(default_factory=lambda: secrets.token_hex(16))
    slides: tuple[_Removal, ...] = ()
    patients: tuple[str, ...] = ()

    @cached_property
    def sizes(self) -> set[int]:
        return {slide.size for slide in self.slides}

    def __contains__(self, text: str) -> bool:
        """Whether a URL, a digest or a `patient_text` is that of something removed."""
        return bool(self._marks) and self._mark(text) in self._marks

    def adding(self, entries: Iterable[Entry], patients: Iterable[str] = ()) -> "Removals":
        added = (_Removal(self._mark(e.url or e.slide_id), self._mark(e.digest), e.size) for e in entries)
        marks = (self._mark(patient_text(patient)) for patient in patients)
        return Removals(self.salt, (*self.slides, *added), (*self.patients, *marks))

    def without(self, texts: Iterable[str]) -> "Removals":
        """Each mark is struck alone: another removed file may share a restored one's name or content."""
        marks = {self._mark(text) for text in texts if text}
        left = (
            _Removal("" if s.name in marks else s.name, "" if s.content in marks else s.content, s.size)
            for s in self.slides
        )
        slides = tuple(slide for slide in left if slide.name or slide.content)
        return Removals(self.salt, slides, tuple(mark for mark in self.patients if mark not in marks))

    @cached_property
    def _marks(self) -> set[str]:
        return {mark for slide in self.slides for mark in (slide.name, slide.content) if mark} | {
            *self.patients
        }

    def _mark(self, text: str) -> str:
        return text and hmac.new(self.salt.encode(), text.encode(), "sha256").hexdigest()[:32]
