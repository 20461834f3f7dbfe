"""What a search is asked, and what it answers."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsidask.errors import InputError
from wsidask.matrix import CodeMatrix

DISTANCES = ("near", "inter-near", "average", "far", "inter-far")
ROUTES = ("index", "scan", "c1", "c2")
MAX_K = 10_000
MAX_QUERY_TILES = 65_536

# `priority` decides which hits are kept. It is the distance, except in the index's later rounds.
HIT = np.dtype(
    [("priority", np.float64), ("slide", np.int64), ("distance", np.float64)]
    + [(name, np.int64) for name in ("row", "column", "rows", "columns")]
    + [("angle", np.float64)]
)

type Eligible = NDArray[np.bool_]
"""For each slide number, whether the slide may answer."""


class Cap(NamedTuple):
    """At most `most` hits from each group. `groups` has each slide's; a negative one has no cap."""

    groups: NDArray[np.int32]
    most: int


class Place(NamedTuple):
    """A slide's number, and a window's top left cell."""

    slide: int
    row: int
    column: int


@dataclass(frozen=True, kw_only=True)
class Request:
    """One query. `archive_tiles` counts the eligible tissue tiles of the whole archive."""

    query: CodeMatrix
    k: int = 20
    distance: str = "near"
    route: str = "scan"
    per_slide: int = 3
    per_patient: int | None = None
    effort: float = 1.0
    sample: float = 1.0
    whole: bool = False
    caps: tuple[Cap, ...] = ()
    turn: bool = False
    own: Place | None = None
    archive_tiles: int

    def __post_init__(self) -> None:
        for name, choices in ("distance", DISTANCES), ("route", ROUTES):
            if getattr(self, name) not in choices:
                raise InputError(f"unknown {name} {getattr(self, name)!r}: use one of {', '.join(choices)}")
        for name in ("k", "per_slide") + ("per_patient",) * (self.per_patient is not None):
            value = getattr(self, name)
            if not isinstance(value, int | np.integer) or value < 1:
                raise InputError(f"{name} must be a whole number of at least 1, not {value!r}")
        if self.k > MAX_K:
            raise InputError(f"k is {self.k:,}, but a search returns at most {MAX_K:,} hits")
        if not (isinstance(self.effort, Real) and 0 < self.effort < math.inf):
            raise InputError(f"effort must be a positive number, not {self.effort!r}")
        if not (isinstance(self.sample, Real) and 0 < self.sample <= 1):
            raise InputError(f"sample must be above 0 and at most 1, not {self.sample!r}")
        tiles = self.query.tiles
        if tiles == 0:
            raise InputError("the query has no tissue tiles: choose a region with tissue")
        if tiles > MAX_QUERY_TILES and not self.whole:
            raise InputError(
                f"the query has {tiles:,} tissue tiles, but a region may have at most {MAX_QUERY_TILES:,}: "
                "choose a smaller region, or search by whole slide"
            )


@dataclass(frozen=True, eq=False)
class Found:
    """Hits, best first, and the number of windows that were proposed."""

    hits: NDArray[Any]
    proposals: int
    exact: bool = False
