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

HIT = np.dtype(
    [("priority", np.float64), ("slide", np.int64), ("angle", np.float64)]
    + [(name, np.int64) for name in ("row", "column", "rows", "columns")]
    + [("distance", np.float64)]
)
"""Hits sort by these fields. `priority` is the distance, less a trifle at the query's own place.

`angle` is the degrees clockwise by which the query is turned. Rows and columns are the window's bounding box.
"""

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
    """One query and its options."""

    query: CodeMatrix
    k: int = 20
    distance: str = "near"
    route: str = "auto"
    per_slide: int = 3
    caps: tuple[Cap, ...] = ()
    effort: float = 1.0
    """How much more than usual the index must read and rank before it stops."""
    rough: bool = False
    """Whether to read the index once and trust it: a fixed cost, and no promise of recall."""
    sample: float = 1.0
    """The share of C2's proposals to keep."""
    whole: bool = False
    turn: bool = False
    """Whether a long query also matches windows at other angles. C1 and C2 never turn."""
    own: Place | None = None
    """The window that wins a tie."""

    def __post_init__(self) -> None:
        for name, choices in ("distance", DISTANCES), ("route", ("auto", *ROUTES)):
            if getattr(self, name) not in choices:
                raise InputError(f"unknown {name} {getattr(self, name)!r}: use one of {', '.join(choices)}")
        caps = [("a cap such as per_patient", cap.most) for cap in self.caps]
        for name, value in ("k", self.k), ("per_slide", self.per_slide), *caps:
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
    """Whether the hits are provably the scan's."""
    route: str = "scan"
    """The one of `ROUTES` that gave them."""
