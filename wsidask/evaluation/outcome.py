"""One query of an evaluation, and what came of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wsidask.region import Region

ALL = "(all)"
"""Stands for every size, or every class."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Outcome:
    size: str
    label: str
    patient: int
    region: Region
    route: str
    right: Sequence[bool]
    """Which hits, best first, are of the query's class."""
    possible: int
    """How many hits there could have been: k, unless the archive holds fewer."""
    vote: str | None
    """The predicted class."""
    chance: float
    index_recall: float | None
    curve: NDArray[np.float64]
    site_scores: Mapping[str, float | None]
    """How much the hits favour the query's own site, by the names of the summary's columns."""
    rounds: Sequence[tuple[float, float]]
    """For each round of marks, the precision of the next hits: with the marks, and without."""

    @property
    def precision(self) -> float:
        return sum(self.right) / self.possible
