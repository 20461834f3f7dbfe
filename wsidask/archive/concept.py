"""A concept, and the JSON file that holds it."""

from os import PathLike
from typing import Annotated, Literal

import msgspec

from wsidask.concepts.accuracy import Accuracy
from wsidask.concepts.classifier import Classifier
from wsidask.errors import InputError
from wsidask.storage import Location, StorageOptions, absolute, public_url

MAX_WINDOW_SIDE = 64
_MAX_FILE_MB = 20
_Index = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
_Side = Annotated[int, msgspec.Meta(ge=1, le=MAX_WINDOW_SIDE)]

type Cells = tuple[tuple[_Index, _Index], ...]
"""The row and column of each."""


class Example(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Where a mark lies in the archive. Nothing is kept of one from outside it."""

    like: bool
    slide_id: str = ""
    digest: str = ""
    """The slide file's fingerprint, which tells it from another with the same id."""
    cells: Cells = ()


class Concept(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A kind of tissue, learned from marks by `Archive.learn`. It holds no pixels and no code."""

    wsidask_concept: Literal[1]
    """The version of the file's format."""
    name: str
    tile_px: int
    tile_mpp: float
    """The scale at which it was learned, in µm/px."""
    model: str
    """A fingerprint of the encoder and the hash whose codes its classifier takes."""
    window: tuple[_Side, _Side]
    """The rows and columns of tiles in each of its hits."""
    classifier: Classifier
    accuracy: Accuracy
    """Cross-validated by patient."""
    examples: tuple[Example, ...]

    def __repr__(self) -> str:
        like = sum(example.like for example in self.examples)
        return f"Concept({self.name!r}, {like} like and {len(self.examples) - like} unlike. {self.accuracy})"

    @property
    def title(self) -> str:
        """What messages call it."""
        return f"the concept {self.name!r}" if self.name else "the concept"

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader of its results should know."""
        if all(example.like for example in self.examples):
            return str(self.accuracy), "With no unlike marks, where the concept ends is a guess."
        return (str(self.accuracy),)

    def to_json(self) -> bytes:
        """The content of its file."""
        fields = (
            b' "%b": %b' % (name.encode(), msgspec.json.encode(getattr(self, name))) for name in _FIELDS
        )
        return b"{\n" + b",\n".join(fields) + b"\n}\n"

    def save(self, path: Location, storage_options: StorageOptions | None = None) -> None:
        """Write it as JSON, to a path or a URL."""
        from wsidask.reports.pages import write_text

        write_text(absolute(path), self.to_json().decode(), storage_options)


_FIELDS = Concept.__struct_fields__


def read_concept(file: Location | bytes, storage_options: StorageOptions | None = None) -> Concept:
    """The concept that `Concept.save` wrote, from its path, URL or content.

    One that has no name takes that of its file.
    """
    from pathlib import PurePosixPath

    from wsidask.tables.files import read_bytes

    url = "" if isinstance(file, bytes) else public_url(file)
    content = file if isinstance(file, bytes) else read_bytes(file, storage_options, _MAX_FILE_MB)
    try:
        concept = msgspec.json.decode(content, type=Concept)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(
            f"{url or 'the file'} is no concept, is damaged, or is from a later release: {error}"
        ) from None
    return msgspec.structs.replace(concept, name=concept.name or PurePosixPath(url).stem)


def as_concept(given: Concept | Location, storage_options: StorageOptions | None = None) -> Concept:
    """The concept itself, or the one in a file."""
    if isinstance(given, Concept):
        return given
    if not isinstance(given, str | PathLike):
        raise InputError(f"a concept comes from learn, read_concept or a file, not {type(given).__name__}")
    return read_concept(given, storage_options)
