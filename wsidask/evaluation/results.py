"""The scores of an evaluation, as tables."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from wsidask.archive.rows import Row, Rows
from wsidask.evaluation.metrics import average_precision, bootstrap_intervals, chance_average_precision
from wsidask.evaluation.outcome import ALL, Outcome
from wsidask.lazy_types import DataFrame, Figure


class Evaluation:
    """The scores of `evaluate`, as tables that each have `to_pandas`."""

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
        """The scores for each size and class, and for all of either, with 95% intervals."""
        self.curve = _rows(
            {"size": size, "label": label, "hits": hits, "precision": precision, "recall": recall}
            for size, label, group in groups
            for hits, (precision, recall) in zip(
                depths, np.mean([outcome.curve for outcome in group], axis=0).T.tolist(), strict=True
            )
        )
        """Precision and recall by the number of hits."""
        self.queries = _rows(map(_query, outcomes))
        """Each query's place and scores. Its `vote` is its predicted class."""
        self.confusion = _rows(
            {
                "size": size,
                "label": label,
                "predicted": predicted,
                "queries": count,
                "share": count / len(group),
            }
            for size, label, group in groups
            if label != ALL
            for predicted, count in Counter(outcome.vote for outcome in group).most_common()
        )
        """How often the queries of each class were predicted to be of each class."""
        self.rounds = _rows(
            {"size": size, "label": label, "round": number + 1, **_round(marked, number)}
            for size, label, group in groups
            for number in range(max(len(outcome.rounds) for outcome in group))
            for marked in [[outcome for outcome in group if len(outcome.rounds) > number]]
        )
        """The precision of the next k hits after each round of simulated marks."""

    def __repr__(self) -> str:
        lines = [
            f"{row.size}: precision@{self.k} {row.precision:.3f} "
            + ("" if row.precision_low is None else f"[{row.precision_low:.3f}, {row.precision_high:.3f}] ")
            + f"(chance {row.chance_precision:.3f}), "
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
        """The scores by size and by class, the precision-recall curves, and the confusion matrix."""
        from wsidask.evaluation.plots import plot

        return plot(self.summary, self.curve, self.confusion, self.rounds, self.k)


def _groups(outcomes: Sequence[Outcome]) -> Iterator[tuple[str, str, list[Outcome]]]:
    sizes = list(dict.fromkeys(outcome.size for outcome in outcomes))
    for size in [ALL, *sizes]:
        chosen, by_label = [o for o in outcomes if size in (ALL, o.size)], defaultdict(list)
        for outcome in chosen:
            by_label[outcome.label].append(outcome)
        yield size, ALL, chosen
        yield from ((size, label, by_label[label]) for label in sorted(by_label))


def _scores(group: Sequence[Outcome], pooled: bool) -> dict[str, Any]:
    means = _with_intervals(
        group,
        precision=[o.precision for o in group],
        map=[average_precision(o.right) for o in group],
        vote=[o.vote == o.label for o in group],
    )
    commonest = max(Counter(o.label for o in group).values())
    return {
        "queries": len(group),
        "hits": fmean(len(o.right) for o in group),
        **means["precision"],
        "chance_precision": fmean(o.chance for o in group),
        **means["map"],
        "chance_map": fmean(chance_average_precision(o.chance, o.possible) for o in group),
        **means["vote"],
        "chance_vote": commonest / len(group) if pooled else None,
        "index_recall": _mean(o.index_recall for o in group),
        **{name: _mean(o.site_scores[name] for o in group) for name in group[0].site_scores},
    }


def _round(group: Sequence[Outcome], number: int) -> dict[str, Any]:
    marked, unmarked = zip(*(outcome.rounds[number] for outcome in group), strict=True)
    precision = _with_intervals(group, precision=marked)["precision"]
    return {"queries": len(group), **precision, "precision_unmarked": fmean(unmarked)}


def _with_intervals(
    group: Sequence[Outcome], **scores: Sequence[float]
) -> dict[str, dict[str, float | None]]:
    """For each score, the columns of its mean and its interval."""
    intervals = bootstrap_intervals(list(zip(*scores.values(), strict=True)), [o.patient for o in group])
    return {
        name: {name: fmean(values), f"{name}_low": low, f"{name}_high": high}
        for (name, values), (low, high) in zip(scores.items(), intervals, strict=True)
    }


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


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
        **outcome.site_scores,
    }


def _rows(records: Iterable[dict[str, Any]]) -> Rows[Row]:
    rows = list(map(Row, records))
    return Rows(rows, list(rows[0]) if rows else [])
