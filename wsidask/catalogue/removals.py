"""What keeps removed slides and patients out of later runs, without holding their names."""

import hmac
import secrets
from collections.abc import Iterable
from functools import cached_property

import msgspec
from msgspec.structs import replace

from wsidask.catalogue.entry import Entry


def patient_text(patient: str | None) -> str:
    return f"patient {patient.casefold()}" if patient else ""


def nameless_copies(doomed: Iterable[Entry], entries: Iterable[Entry]) -> list[Entry]:
    """The slides with no patient that are identical to some of a removed patient's."""
    contents = {entry.content for entry in doomed if entry.content}
    return [entry for entry in entries if not entry.patient and entry.content in contents]


class _Removal(msgspec.Struct, frozen=True):
    name: str
    content: str
    size: int
    patient: str = ""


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

    def adding(self, entries: Iterable[Entry], patients: Iterable[str] = ()) -> Removals:
        added = (
            _Removal(
                self._mark(e.url or e.slide_id),
                self._mark(e.digest),
                e.size,
                self._mark(patient_text(e.patient)),
            )
            for e in entries
        )
        marks = (self._mark(patient_text(patient)) for patient in patients)
        return Removals(self.salt, (*self.slides, *added), (*self.patients, *marks))

    def without(self, texts: Iterable[str]) -> Removals:
        """Each mark is struck alone, since another removed file may share a restored one's name or content.

        A restored slide brings its patient back.
        """
        marks = {self._mark(text) for text in texts if text}
        marks |= {slide.patient for slide in self.slides if (slide.content or slide.name) in marks}
        left = (
            replace(
                s, name="" if s.name in marks else s.name, content="" if s.content in marks else s.content
            )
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
