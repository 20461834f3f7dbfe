"""What is kept of slides that have left: enough to know their files again."""

import hmac
import math
import secrets
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from itertools import chain

import msgspec
from msgspec.structs import replace

from wsidask.catalogue.content import Listed, compare, same_tiles
from wsidask.catalogue.entry import Entry
from wsidask.reference import WINDOW_BYTES


class Removal(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """One removed slide. Each text is a salted hash, which gives no name away."""

    name: str
    """Of its URL, or of its id if it has none."""
    digest: str = msgspec.field(name="content")
    """Empty if its content is unknown: it then stands for whatever file has its name."""
    size: int
    patient: str = ""
    stamp: str = ""
    hashes: dict[str, str] = {}
    head: str = ""
    """Only if its file may have been cut short."""
    scene: int | None = None
    """None if the whole file was removed."""
    scenes: int = 0
    sightings: tuple[str, ...] = ()
    """Of each URL, stamp and inode with which its file was met, so that a rerun need not read it."""
    by_row: bool = False
    """Whether it was never indexed, and is out only because a table gave it to a removed patient."""

    def presumed(self, file: Listed) -> bool:
        """Whether it says so little of a file that a table may overrule it, by naming another patient."""
        return self.by_row or not self.digest or self.size < min(WINDOW_BYTES, file.size)


class Removals(msgspec.Struct, frozen=True, dict=True):
    """Removed slides and patients. A removal is addressed by its place in `slides`."""

    salt: str = msgspec.field(default_factory=lambda: secrets.token_hex(16))
    slides: tuple[Removal, ...] = ()
    patients: tuple[str, ...] = ()
    displaced: tuple[Entry, ...] = ()
    """Slides whose files were overwritten. They are not removed: if their files turn up, they return."""

    @cached_property
    def sizes(self) -> set[int]:
        return {slide.size for slide in self.slides if slide.digest}

    @cached_property
    def _shortest_unfinished(self) -> float:
        """The least size of a removed file that may have been cut short. A longer file may be its whole."""
        return min((slide.size for slide in self.slides if slide.head), default=math.inf)

    def bars(self, patient: str | None) -> bool:
        """Whether this patient was removed."""
        return bool(patient and self.patients) and self.patient_mark(patient) in self._patients

    def patient_mark(self, patient: str | None) -> str:
        return self._mark(f"patient {patient.casefold()}") if patient else ""

    def may_hold(self, file: Listed) -> bool:
        """Whether a file must be read to tell if it was removed."""
        alike = file.size in self.sizes or file.size > self._shortest_unfinished
        return (alike or bool(self.named(file.url))) and not self.sighted(file)

    def sighted(self, file: Listed) -> list[int]:
        """The removals whose file this is, as is known without reading it."""
        return self._places.get(self._sighting(file), []) if self.slides else []

    def named(self, url: str) -> list[int]:
        """The removals of files that had this URL."""
        return self._places.get(self._mark(url), []) if self.slides else []

    def nominated(self, file: Listed) -> dict[int, bool | None]:
        """For each removal with the file's URL, digest or head, whether the file holds its content."""
        if not self.slides:
            return {}
        named = self.named(file.url)
        alike = (self._places.get(self._mark(text), []) for text in (file.digest, file.head))
        if not (places := list(chain(named, *alike))):
            return {}
        hashes = {name: self._mark(value) for name, value in file.hashes.items()}
        salted = Listed(file.url, file.size, self._mark(file.stamp), self._mark(file.digest), hashes)
        edited = {place: True for place in named if same_tiles(self.slides[place], salted)}
        return {place: compare(self.slides[place], salted) for place in places} | edited

    def matching(self, file: Listed) -> list[int]:
        """The removals that keep a file out: those that name it, unless it is shown to hold other tissue."""
        if (sighted := self.sighted(file)) and not file.digest:
            return sighted
        return sorted(
            {*sighted, *(place for place, same in self.nominated(file).items() if same is not False)}
        )

    def only_resembles(self, file: Listed) -> bool:
        """Whether a file was sampled, and nothing but that sample ties it to a removal."""
        verdicts = set(self.nominated(file).values()) if file.digest else set()
        return None in verdicts and True not in verdicts

    def scenes_left(self, places: Collection[int]) -> bool:
        """Whether these removals of one file leave any of its scenes."""
        scenes = {self.slides[place].scene for place in places}
        return None not in scenes and len(scenes) < max((self.slides[p].scenes for p in places), default=1)

    def adding(
        self, entries: Iterable[Entry], patients: Iterable[str] = (), *, by_row: bool = False
    ) -> Removals:
        added = [self._of(entry, by_row) for entry in entries]
        marks = dict.fromkeys([*self.patients, *map(self.patient_mark, patients)])
        return replace(self, slides=(*self.slides, *added), patients=tuple(marks))

    def sighting(self, files: Mapping[int, list[Listed]]) -> Removals:
        """With these files noted under the removals that they were found to match."""
        slides = list(self.slides)
        for place, found in files.items():
            marks = (self._sighting(file) for file in found if file.stamp)
            slides[place] = replace(
                slides[place], sightings=(*dict.fromkeys([*slides[place].sightings, *marks]),)
            )
        return self if (*slides,) == self.slides else replace(self, slides=tuple(slides))

    def without(self, places: Collection[int], patients: Iterable[str] = ()) -> Removals:
        """Less these removals, and less the patients that have these marks."""
        marks = set(patients)
        if not places and marks.isdisjoint(self.patients):
            return self
        slides = tuple(slide for place, slide in enumerate(self.slides) if place not in places)
        return replace(self, slides=slides, patients=tuple(m for m in self.patients if m not in marks))

    def restoring(self, files: Iterable[Listed]) -> Removals:
        """Less one removed file for each of these, and its patient. Removed copies of it stay out."""
        struck: set[int] = set()
        for file in files:
            if places := [place for place in self.matching(file) if place not in struck]:
                names = [self.slides[place].name for place in places]
                name = own if (own := self._mark(file.url)) in names else names[0]
                struck.update(place for place in places if self.slides[place].name == name)
        return self.without(struck, (self.slides[place].patient for place in struck))

    def _of(self, entry: Entry, by_row: bool) -> Removal:
        file = entry.file
        return Removal(
            name=self._mark(file.url),
            digest=self._mark(entry.digest if entry.size else ""),
            size=entry.size,
            patient=self.patient_mark(entry.patient),
            stamp=self._mark(entry.stamp),
            hashes={name: self._mark(value) for name, value in entry.hashes.items()},
            head=self._mark(entry.head),
            scene=entry.scene if entry.scenes > 1 else None,
            scenes=entry.scenes,
            sightings=(self._sighting(file),) if entry.stamp else (),
            by_row=by_row,
        )

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places = defaultdict(list)
        for place, slide in enumerate(self.slides):
            for mark in filter(None, (slide.name, slide.digest, slide.head, *slide.sightings)):
                places[mark].append(place)
        return places

    @cached_property
    def _patients(self) -> set[str]:
        return set(self.patients)

    def _sighting(self, file: Listed) -> str:
        return self._mark(f"{file.url}\0{file.stamp}\0{file.inode}")

    def _mark(self, text: str) -> str:
        return text and hmac.digest(self.salt.encode(), text.encode(), "sha256").hex()[:32]
