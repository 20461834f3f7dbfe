"""One search: who may answer, by which route, and what the reader should be told."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from wsidask.archive.hits import Hits
from wsidask.archive.queries import Query
from wsidask.archive.version import Version
from wsidask.errors import InputError
from wsidask.search import ROUTES, Found, Request, choose_route
from wsidask.tables import Where


class SearchOptions(TypedDict, total=False):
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


@dataclass(frozen=True)
class Search:
    k: int = 20
    distance: str = "near"
    proposals: str | None = None
    where: Where | None = None
    include_own: bool = False
    per_slide: int = 3
    per_patient: int | None = None
    effort: float = 1.0
    sample: float = 1.0
    whole: bool = False

    def run(self, source: Version, query: Query, find: Callable[[Request, NDArray[np.bool_]], Found]) -> Hits:
        asked = self.proposals or source.recipe.proposals
        if asked not in ("auto", *ROUTES):
            raise InputError(f"unknown proposals {asked!r}; choose from auto, {', '.join(ROUTES)}")
        eligible, notes = self._eligible(source, query)
        tiles = source.snapshot.tiles
        request = Request(
            query=query.matrix,
            k=self.k,
            distance=self.distance,
            route="scan" if asked == "auto" else asked,
            per_slide=self.per_slide,
            per_patient=self.per_patient,
            effort=self.effort,
            sample=self.sample,
            whole=self.whole or query.whole,
            archive_tiles=int(tiles @ eligible),
        )
        if asked == "auto":
            counts = {"tiles": int(tiles.sum()), "eligible_tiles": request.archive_tiles, "k": self.k}
            request = replace(
                request, route=choose_route(query.matrix, self.distance, effort=self.effort, **counts)
            )
        found = find(request, eligible)
        if asked == "auto" and request.route == "index" and len(found.hits) < self.k:
            request = replace(request, route="scan")
            found = find(request, eligible)

        if not request.archive_tiles:
            notes.append(self._why_none(source))
        elif request.route in ("c1", "c2") and not found.proposals and not request.whole:
            notes.append(
                "Exact look-up found no proposals: no tile has a code of the query's. Try --proposals auto."
            )
        elif not len(found.hits):
            notes.append("No window has half as many tissue tiles as the query. Mark a smaller region.")
        route = "whole" if request.whole else request.route
        return Hits(source, query, self, found, route, [*query.notes, *notes])

    def _eligible(self, source: Version, query: Query) -> tuple[NDArray[np.bool_], list[str]]:
        snapshot, notes = source.snapshot, []
        eligible = snapshot.tiles > 0
        if self.where:
            eligible &= source.filters.select(self.where)
        if self.per_patient is not None and not snapshot.patient_numbers:
            raise InputError("--per-patient needs patients; give --metadata with a patient column")
        leaves_out = not self.include_own and bool(query.own or query.patient)
        if leaves_out and query.own:
            eligible[source.number(query.own)] = False
        if leaves_out and (patient := (query.patient or "").casefold()) in snapshot.patient_numbers:
            eligible &= snapshot.patients != snapshot.patient_numbers[patient]
        if leaves_out and not query.patient:
            notes.append("The query's patient is unknown, so only its own slide was left out.")
        elif (
            not (self.include_own or leaves_out)
            and snapshot.patient_numbers
            and query.given is not query.matrix
        ):
            notes.append(
                "The query's patient is unknown, so hits may be the same patient's. --where can exclude one."
            )
        if (self.per_patient or (leaves_out and query.patient)) and (
            unknown := (eligible & snapshot.anonymous).sum()
        ):
            notes.append(
                f"Slides whose patient is unknown ({unknown:,}) each count as a patient of their own."
            )
        return eligible, notes

    def _why_none(self, source: Version) -> str:
        indexed = source.snapshot.tiles > 0
        for column, condition in (self.where or {}).items():
            if not (indexed & source.filters.select({column: condition})).any():
                return f"No indexed slide has {column} {condition!r}; `wsidask slides` shows the values."
        if (indexed & source.filters.select(self.where or {})).any():
            return "No indexed slide is eligible once the query's own are left out (see --include-own)."
        return (
            "No indexed slide passes all of the filters."
            if self.where
            else "The archive has no indexed slide."
        )
