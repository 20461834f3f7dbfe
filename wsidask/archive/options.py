"""The options of a search."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from os import PathLike
from typing import TypedDict

from wsidask.errors import InputError
from wsidask.tables import Where


class SearchOptions(TypedDict, total=False):
    """The fields of `Search`, as keywords."""

    k: int
    distance: str
    proposals: str | None
    where: Where | None
    include_own: bool
    per_slide: int
    per_patient: int | None
    effort: float
    sample: float
    whole: bool
    tile_mpp: float | None
    turn: bool
    min_strength: float
    patient: str | None
    per: Mapping[str, int] | None
    other: str | Sequence[str] | None
    size: int | None
    rerank: str | None


@dataclass(frozen=True)
class Search:
    """How a search chooses and ranks its hits."""

    k: int = 20
    """How many hits."""
    distance: str = "near"
    """How windows are ranked: near, inter-near, average, far or inter-far."""
    proposals: str | None = None
    """How windows are found: auto, index, scan, c1 or c2. By default, as the store's recipe says."""
    where: Where | None = None
    """Conditions on the slides' metadata."""
    include_own: bool = False
    """Allow the query's own slide and patient."""
    per_slide: int = 3
    """The most hits from one slide."""
    per_patient: int | None = None
    """The most hits from one patient."""
    effort: float = 1.0
    """Above 1, the index takes longer and misses less."""
    sample: float = 1.0
    """The share of C2 proposals to rank."""
    whole: bool = False
    """Look for slides like the query, and not for regions."""
    tile_mpp: float | None = None
    """The store's scale to search. By default, the one that suits the query."""
    turn: bool = True
    """Let a query at least twice as long as it is wide match tissue that lies at other angles."""
    min_strength: float = 0.0
    """Leave out hits of less strength, from 0 to 1."""
    patient: str | None = None
    """The patient that a query from outside comes from, whose slides are then left out."""
    per: Mapping[str, int] | None = None
    """For metadata columns, the most hits from slides that share a value."""
    other: str | Sequence[str] | None = None
    """Metadata columns in which a hit's slide must differ from the query's."""
    size: int | None = None
    """For a concept: the side of a hit, in tiles. By default that of its examples, up to 3."""
    rerank: str | None = None
    """A model that puts the best candidates in order by their pixels, or "features" to use those."""

    def __post_init__(self) -> None:
        if not isinstance(self.rerank, str | PathLike | None) or self.rerank == "":
            raise InputError(f"--rerank takes a model's name or folder, or features, not {self.rerank!r}")
        if not (isinstance(self.min_strength, Real) and 0 <= self.min_strength <= 1):
            raise InputError(f"--min-strength must be from 0 to 1, not {self.min_strength!r}")


def parse_caps(terms: Sequence[str]) -> dict[str, int]:
    """The caps that terms such as site=2 spell."""
    caps: dict[str, int] = {}
    for term in terms:
        column, _, most = (part.strip() for part in term.rpartition("="))
        if not (column and most.isdecimal() and int(most)):
            raise InputError(f"--per takes a column and a number from 1 up, like site=2, not {term!r}")
        caps[column] = min(int(most), caps.get(column, int(most)))
    return caps
