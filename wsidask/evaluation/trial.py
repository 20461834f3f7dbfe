"""Running one query and judging its hits."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Unpack

import numpy as np

from wsidask.archive.archive import Archive
from wsidask.archive.hits import Hit, Hits
from wsidask.archive.options import SearchOptions
from wsidask.evaluation import metrics
from wsidask.evaluation.labelled_queries import LabelledQuery
from wsidask.evaluation.outcome import Outcome
from wsidask.evaluation.truth import Truth
from wsidask.region import Region

_CURVE_POINTS = 40


class Trial:
    """Runs the queries of one evaluation. `sites` are the columns by which hits may favour their query."""

    def __init__(
        self,
        archive: Archive,
        truth: Truth,
        options: SearchOptions,
        depth: int,
        rounds: int,
        sites: Sequence[str],
    ) -> None:
        self.archive, self.truth, self.options, self.rounds, self.sites = (
            archive,
            truth,
            options,
            rounds,
            sites,
        )
        steps = np.linspace(0, depth, _CURVE_POINTS + 1)[1:]
        self.depths = np.unique(np.ceil([1, min(options["k"], depth), *steps]).astype(int))
        """The numbers of hits at which the curve is kept."""
        self.unanswerable: set[str] = set()
        """The classes of queries that no other patient could answer."""

    def run(self, query: LabelledQuery, side: int, size: str, *, against_scan: bool) -> Outcome | None:
        """The query's scores, unless no hit could be right."""
        may_answer = self.truth.may_answer(
            query.slide, query.tiles, self.sites if self.options.get("other") else ()
        )
        chances = self.truth.chances(query.label, side)[may_answer]
        if not chances.any():
            self.unanswerable.add(query.label)
            return None
        hits = self._search(query.region)
        scan = hits
        if against_scan or (len(hits) < self.options["k"] and not hits.exact):
            scan = self._search(query.region, proposals="scan", rerank=None)
        if not scan:
            return None
        recall = None
        if against_scan:
            index = self._search(query.region, proposals="index", rerank=None)
            recall = metrics.index_recall((hit.distance for hit in index), [hit.distance for hit in scan])
        depth = int(self.depths[-1])
        deep = self._search(query.region, k=depth)
        curve = metrics.precision_recall(
            self._right(query, deep), self._slides(deep), int(np.sum(chances > 0)), depth
        )
        return Outcome(
            size=size,
            label=query.label,
            patient=int(self.truth.patients[query.slide]),
            region=query.region,
            route=hits.route,
            right=self._right(query, hits),
            possible=max(len(scan), len(hits)),
            vote=metrics.vote(held[0] for held in self._classes(hits)),
            chance=float(chances.mean()),
            index_recall=recall,
            curve=curve[:, self.depths - 1],
            site_scores=self._site_scores(query, hits),
            rounds=list(self._marked_rounds(query, hits)),
        )

    def _site_scores(self, query: LabelledQuery, hits: Hits) -> dict[str, float | None]:
        """The share of hits that come from the query's own site when it is not left out, and its chance."""
        scores: dict[str, float | None] = {}
        if self.options.get("other"):
            hits = self._search(query.region, other=None)
            scores["precision_with_same"] = fmean(self._right(query, hits) or [0])
        for column in self.sites:
            sites = self.truth.sites(column)
            same, known = sites == sites[query.slide], sites[query.slide] >= 0 and len(hits)
            chance = same[self.truth.may_answer(query.slide, query.tiles)]
            scores[f"same_{column}"] = fmean(same[self._slides(hits)]) if known else None
            scores[f"chance_same_{column}"] = fmean(chance) if known else None
        return scores

    def _marked_rounds(self, query: LabelledQuery, hits: Hits) -> Iterator[tuple[float, float]]:
        """Mark each hit by its label and search again, beside simply reading on in the first list."""
        k, like, unlike = self.options["k"], list[Hit](), list[Hit]()
        unmarked = (
            self._right(query, self._search(query.region, k=k * (self.rounds + 1))) if self.rounds else []
        )
        by_codes: SearchOptions = {**self.options, "rerank": None}  # Marks give an order of their own.
        for start in range(k, len(unmarked), k):
            for hit, right in zip(self._labelled(hits), self._right(query, hits), strict=True):
                (like if right else unlike).append(hit)
            hits = self.archive.search(query.region, like=like, unlike=unlike, **by_codes)
            yield fmean(self._right(query, hits) or [0]), fmean(unmarked[start : start + k])

    def _search(self, region: Region, **changes: Unpack[SearchOptions]) -> Hits:
        options: SearchOptions = {**self.options, **changes}
        return self.archive.search(region, **options)

    def _labelled(self, hits: Hits) -> list[Hit]:
        """Without hits on slides that were indexed after the evaluation began."""
        return [hit for hit in hits if hit.slide_id in self.truth.numbers]

    def _slides(self, hits: Hits) -> list[int]:
        return [self.truth.numbers[hit.slide_id] for hit in self._labelled(hits)]

    def _classes(self, hits: Hits) -> list[list[str]]:
        """The classes for which each hit is right."""
        return [
            self.truth.classes(self.truth.numbers[hit.slide_id], hit.x, hit.y, hit.width, hit.height)
            for hit in self._labelled(hits)
        ]

    def _right(self, query: LabelledQuery, hits: Hits) -> list[bool]:
        return [query.label in held for held in self._classes(hits)]
