"""What an archive knows about one slide."""

from collections.abc import Iterable, Mapping
from typing import Literal

import msgspec
from msgspec.structs import replace

from wsidask.catalogue.content import Listed, bytes_name, tiles_name
from wsidask.reference import Ref
from wsidask.tables import FEATURE_SUFFIXES, Value, barcode_patient


class Coding(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A slide's codes at one scale. A slide too coarse or too small for the scale has no tiles and no key."""

    tiles: int = 0
    key: int = 0
    """Names the code matrix in whichever segment holds it."""
    features: Ref | None = None


_NO_CODING = Coding()


class Entry(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """What an archive knows about one slide."""

    slide_id: str
    url: str
    state: Literal["indexed", "partial", "empty", "failed"]
    reason: str = ""
    scene: int = 0
    """Which of its file's separately scanned regions it is."""
    scenes: int = 0
    """How many of those the file has; 0 if they have not been counted."""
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
    other_codings: tuple[Coding, ...] = ()
    """As `tiles`, `key` and `features` are for the main scale, for the others that it has been read at."""
    stated_mpp: float | None = None
    size: int = 0
    stamp: str = ""
    digest: str = ""
    """A fingerprint of samples of the file."""
    hashes: dict[str, str] = {}
    """Hashes that cover the content, under the names of `catalogue.content`."""
    head: str = ""
    """For a file that may have been cut short: a hash of its start."""
    inode: int = 0
    former_urls: tuple[str, ...] = ()
    """Where its file was before it moved, oldest first."""
    path_taken: bool = False
    """Whether its URL now holds a removed file, whose rows must not come to it."""
    slide_url: str = ""
    """For imported features: the slide file whose pixels they describe."""
    slide_size: int = 0
    """That file's size when it was tied to them."""
    in_microns: bool = False
    """Whether imported places are microns, for want of the slide's resolution."""
    settled_by: str = ""
    """For a failure that would only recur: the release of wsidask that met it."""

    @property
    def codings(self) -> tuple[Coding, ...]:
        """By the scale's number. A scale that was added since the slide was read is missing."""
        return (Coding(self.tiles, self.key, self.features), *self.other_codings)

    @property
    def coded(self) -> bool:
        """Whether it has codes at any scale."""
        return bool(self.key) or any(coding.key for coding in self.other_codings)

    def coding(self, scale: int) -> Coding:
        if not scale:
            return Coding(self.tiles, self.key, self.features)
        return self.other_codings[scale - 1] if scale <= len(self.other_codings) else _NO_CODING

    def recoded(self, codings: Mapping[int, Coding]) -> Entry:
        """With these codings, by the scale's number, in place of its own."""
        merged = {**dict(enumerate(self.codings)), **codings}
        main, *others = (merged[scale] for scale in range(len(merged)))
        return replace(
            self, tiles=main.tiles, key=main.key, features=main.features, other_codings=tuple(others)
        )

    @property
    def patient_key(self) -> str:
        """What one patient's slides share, however each table spelt the id. Empty if it is unknown."""
        return (self.patient or "").casefold()

    @property
    def file_id(self) -> str:
        """Its id, less the number of its scene."""
        return self.slide_id.removesuffix(f"#{self.scene + 1}") if self.scenes > 1 else self.slide_id

    @property
    def file(self) -> Listed:
        """Its file, as it was recorded. Bare codes have none, and go by their id."""
        url = self.url or self.slide_id
        return Listed(url, self.size, self.stamp, self.digest, self.hashes, self.head, self.inode)

    @property
    def described(self) -> bool:
        return bool(self.patient or self.metadata)

    @property
    def uncounted(self) -> bool:
        """Whether it was read for format 1, which knew of one scene a file."""
        return not self.scenes and bool(self.width_px and self.url) and not self.imported

    @property
    def imported(self) -> bool:
        """Whether its file holds features that were made elsewhere, in place of pixels."""
        return self.url.lower().endswith(FEATURE_SUFFIXES)

    @property
    def pixels_url(self) -> str:
        """The file that holds its pixels. Empty if there is none."""
        return self.slide_url if self.imported else self.url

    def with_barcode_patient(self) -> Entry:
        """If no table gave it a patient, with the one that its id names."""
        patient = None if self.patient else barcode_patient(self.slide_id)
        return replace(self, patient=patient) if patient else self

    def agrees(self, other: Entry) -> bool:
        """Whether nothing that is said of one contradicts what is said of the other."""
        facts = [(value, other.metadata.get(name)) for name, value in self.metadata.items()]
        facts.append((self.patient_key or None, other.patient_key or None))
        return all(one == another or None in (one, another) for one, another in facts)

    def moved_to(self, url: str) -> Entry:
        former = (*dict.fromkeys(old for old in (*self.former_urls, self.url) if old and old != url),)
        return replace(self, url=url, former_urls=former)

    def found_in(self, file: Listed) -> Entry:
        """In a file that was shown to hold it, with what was learned of that file."""
        own = (
            bytes_name(file.size),
            tiles_name(self.scene, self.mpp),
            *(self.hashes if file.size == self.size else ()),
        )
        as_recorded = self.coded and file.header == (1, self.width_px, self.height_px, self.stated_mpp)
        return replace(
            self.moved_to(file.url),
            size=file.size,
            stamp=file.stamp,
            digest=file.digest,
            hashes={name: value for name, value in (self.hashes | file.hashes).items() if name in own},
            inode=file.inode,
            path_taken=False,
            scenes=self.scenes or int(as_recorded),
        )

    def inheriting(self, current: Entry) -> Entry:
        """These codes, under the slide's present name and metadata."""
        return replace(
            self,
            slide_id=current.slide_id,
            url=current.url,
            former_urls=current.former_urls,
            metadata=current.metadata,
            patient=current.patient,
            patient_column=current.patient_column,
        )

    def absorbing(self, double: Entry | None) -> Entry:
        """With what is known only of another entry for the same slide."""
        if double is None:
            return self
        source = self if self.patient else double
        extra = {name: value for name, value in double.metadata.items() if self.metadata.get(name) is None}
        return replace(
            self, metadata=self.metadata | extra, patient=source.patient, patient_column=source.patient_column
        )


def columns_of(entries: Iterable[Entry]) -> list[str]:
    """The metadata columns of any slide."""
    shapes = dict.fromkeys(tuple(entry.metadata) for entry in entries)
    return list(dict.fromkeys(column for shape in shapes for column in shape))


def kept_features(entries: Iterable[Entry]) -> list[Ref]:
    """The kept features of these slides, at every scale."""
    return [coding.features for entry in entries for coding in entry.codings if coding.features]
