"""The scores of an evaluation, as tables."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from wsidask.archive.rows import Row, Rows
from wsidask.evaluation.metrics import average_precision, chance_average_precision
from wsidask.region import Region

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

ALL = "(all)"
"""Stands for every size, or every class."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Outcome:
    """One query, and what came of it."""

    size: str
    label: str
    region: Region
    route: str
    right: Sequence[bool]
    possible: int
    """How many hits there could have been: k, unless the archive holds fewer."""
    vote: str | None
    chance: float
    index_recall: float | None
    curve: NDArray[np.float64]

    @property
    def precision(self) -> float:
        return sum(self.right) / self.possible


class Evaluation:
    """`summary` and `curve` have rows for each size and class, and for all of either."""

    def __init__(self, outcomes: Sequence[Outcome], k: int, depths: Sequence[int], notes: list[str]) -> None:
        self.k = k
        self.notes = notes
        """What a reader of these scores should know."""
        self.routes = dict(Counter(outcome.route for outcome in outcomes))
        """How many queries took each route."""
        groups = list(_groups(outcomes))
        self.summary = _rows(
            {"size": size, "label": label, **_scores(group, label == ALL)} for size, label, group in groups
        )
        self.curve = _rows(
            {"size": size, "label": label, "hits": hits, "precision": precision, "recall": recall}
            for size, label, group in groups
            for hits, (precision, recall) in zip(
                depths, np.mean([outcome.curve for outcome in group], axis=0).T.tolist(), strict=True
            )
        )
        self.queries = _rows(map(_query, outcomes))

    def __repr__(self) -> str:
        lines = [
            f"{row.size}: precision@{self.k} {row.precision:.3f} (chance {row.chance_precision:.3f}), "
            f"MAP@{self.k} {row.map:.3f}, vote {row.vote:.3f}, {row.queries:,} queries"
            for row in self.summary
            if row.label == ALL
        ]
        return "\n".join([*lines, *self.notes])

    def score(self, size: int | str = ALL, label: str = ALL) -> Row:
        """The summary's row for a size and a class."""
        name = f"{size}x{size}" if isinstance(size, int) else size
        return {(row.size, row.label): row for row in self.summary}[name, label]

    def to_pandas(self) -> DataFrame:
        return self.summary.to_pandas()

    def figure(self) -> Figure:
        """The scores by size and by class, and the precision-recall curves."""
        from wsidask.evaluation.plots import plot

        return plot(self)


def _groups(outcomes: Sequence[Outcome]) -> Iterator[tuple[str, str, list[Outcome]]]:
    sizes = list(dict.fromkeys(outcome.size for outcome in outcomes))
    for size in [ALL, *sizes]:
        chosen, by_label = [o for o in outcomes if size in (ALL, o.size)], defaultdict(list)
        for outcome in chosen:
            by_label[outcome.label].append(outcome)
        yield size, ALL, chosen
        yield from ((size, label, by_label[label]) for label in sorted(by_label))


def _scores(group: Sequence[Outcome], pooled: bool) -> dict[str, Any]:
    recalls = [o.index_recall for o in group if o.index_recall is not None]
    return {
        "queries": len(group),
        "hits": fmean(len(o.right) for o in group),
        "precision": fmean(o.precision for o in group),
        "chance_precision": fmean(o.chance for o in group),
        "map": fmean(average_precision(o.right) for o in group),
        "chance_map": fmean(chance_average_precision(o.chance, o.possible) for o in group),
        "vote": fmean(o.vote == o.label for o in group),
        "chance_vote": max(Counter(o.label for o in group).values()) / len(group) if pooled else None,
        "index_recall": fmean(recalls) if recalls else None,
    }


def _query(outcome: Outcome) -> dict[str, Any]:
    return {
        "size": outcome.size,
        "label": outcome.label,
        "slide_id": outcome.region.slide,
        **{side: getattr(outcome.region, side) for side in ("x", "y", "width", "height")},
        "route": outcome.route,
        "hits": len(outcome.right),
        "precision": outcome.precision,
        "chance_precision": outcome.chance,
        "average_precision": average_precision(outcome.right),
        "vote": outcome.vote,
        "index_recall": outcome.index_recall,
    }


def _rows(records: Iterable[dict[str, Any]]) -> Rows[Row]:
    rows = list(map(Row, records))
    return Rows(rows, list(rows[0]))
