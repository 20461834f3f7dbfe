"""The options of a search."""

from dataclasses import dataclass
from typing import TypedDict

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
