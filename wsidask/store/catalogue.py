"""The catalogue says which slides exist. It is a list of pages, of which later ones override earlier."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, TypeAlias

import msgspec

from wsidask.store.nodes import Ref, new_path, read_node, write_node
from wsidask.store.objects import Objects
from wsidask.tables import FEATURE_SUFFIXES, Value

PAGE_SLIDES = 4096


class Entry(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """What an archive knows about one slide."""

    slide_id: str
    url: str
    state: Literal["indexed", "partial", "empty", "failed"]
    reason: str = ""
    tiles: int = 0
    mpp: float | None = None
    width_px: int = 0
    height_px: int = 0
    origin_px: tuple[int, int] = (0, 0)
    cell_px: float = 0
    patient: str | None = None
    patient_column: str = ""
    """The table's column that gave the patient."""
    metadata: dict[str, Value] = {}
    key: int = 0
    """Names the slide's code matrix in whichever segment holds it; 0 if it has none."""
    features: Ref | None = None
    stated_mpp: float | None = None
    size: int = 0
    stamp: str = ""
    digest: str = ""
    settled_by: str = ""
    """For a failure that would only recur: the release of wsidask that met it."""

    @property
    def patient_key(self) -> str:
        """What one patient's slides share, however each table spelt the id. Empty if it is unknown."""
        return (self.patient or "").casefold()

    @property
    def content(self) -> str:
        """What identical copies of a slide share. Files that hold no tissue are nobody's copies."""
        return self.digest if self.tiles else ""

    @property
    def imported(self) -> bool:
        """Whether its file holds features that were made elsewhere, in place of pixels."""
        return self.url.lower().endswith(FEATURE_SUFFIXES)

    def inheriting(self, current: "Entry") -> "Entry":
        """These codes, under the slide's present name and metadata."""
        return msgspec.structs.replace(
            self,
            slide_id=current.slide_id,
            url=current.url,
            metadata=current.metadata,
            patient=current.patient,
            patient_column=current.patient_column,
        )

    def absorbing(self, double: "Entry | None") -> "Entry":
        """With what is known only of another entry for the same slide."""
        if double is None:
            return self
        source = self if self.patient else double
        extra = {name: value for name, value in double.metadata.items() if self.metadata.get(name) is None}
        return msgspec.structs.replace(
            self, metadata=self.metadata | extra, patient=source.patient, patient_column=source.patient_column
        )


def columns_of(entries: Iterable[Entry]) -> list[str]:
    """The metadata columns of any slide."""
    shapes = dict.fromkeys(tuple(entry.metadata) for entry in entries)
    return list(dict.fromkeys(column for shape in shapes for column in shape))


Page: TypeAlias = dict[str, Entry]


class _Stored(msgspec.Struct):
    slides: list[Entry]


class Pages:
    """Reads and writes pages, and remembers those of the last catalogue that it read."""

    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._known: dict[Ref, Page] = {}

    def through(self, objects: Objects) -> "Pages":
        """A copy that reaches the same store with other credentials."""
        pages = Pages(objects)
        pages._known = dict(self._known)
        return pages

    def entries(self, refs: Sequence[Ref]) -> Page:
        with ThreadPoolExecutor(1 if self._objects.folder else 16) as pool:
            self._known = known = dict(zip(refs, pool.map(self.read, refs), strict=True))
        entries: Page = {}
        for page in known.values():
            entries.update(page)
        return entries

    def count(self, refs: Sequence[Ref]) -> int:
        """The number of entries, overridden ones included."""
        return sum(len(self.read(ref)) for ref in refs)

    def read(self, ref: Ref) -> Page:
        return self._known.get(ref) or _page(read_node(self._objects, ref, _Stored).slides)

    def append(self, refs: Sequence[Ref], entries: Iterable[Entry], version: int) -> list[Ref]:
        """Add entries, folding in trailing pages of like size, so that pages stay few and commits small."""
        kept, page = list(refs), _page(entries)
        while kept and len(last := self.read(kept[-1])) <= min(2 * len(page), PAGE_SLIDES - len(page)):
            page = last | page
            self._known.pop(kept.pop(), None)
        return kept + self.write(page, version)

    def erase(self, refs: Sequence[Ref], slide_ids: Collection[str], version: int) -> list[Ref]:
        """Replace every page that names one of the slides by a page that does not."""
        erased: list[Ref] = []
        for ref in refs:
            page = self.read(ref)
            rest = {name: entry for name, entry in page.items() if name not in slide_ids}
            erased += [ref] if len(rest) == len(page) else self.write(rest, version)
        return erased

    def write(self, entries: Mapping[str, Entry], version: int) -> list[Ref]:
        rows, refs = list(entries.values()), []
        for start in range(0, len(rows), PAGE_SLIDES):
            stored = _Stored(rows[start : start + PAGE_SLIDES])
            refs.append(write_node(self._objects, new_path("catalogue", version), stored))
            self._known[refs[-1]] = _page(stored.slides)
        return refs


def _page(entries: Iterable[Entry]) -> Page:
    return {entry.slide_id: entry for entry in entries}
