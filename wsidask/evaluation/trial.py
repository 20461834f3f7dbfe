"""Running one query and judging its hits."""

from typing import Unpack

import numpy as np

from wsidask.archive.archive import Archive
from wsidask.archive.hits import Hits
from wsidask.archive.searching import SearchOptions
from wsidask.evaluation import metrics
from wsidask.evaluation.results import Outcome
from wsidask.evaluation.sampling import Sample
from wsidask.evaluation.truth import Truth
from wsidask.region import Region

_CURVE_POINTS = 40


class Trial:
    def __init__(self, archive: Archive, truth: Truth, options: SearchOptions, depth: int) -> None:
        self.archive, self.truth, self.options = archive, truth, options
        steps = np.linspace(0, depth, _CURVE_POINTS + 1)[1:]
        self.depths = np.unique(np.ceil([1, min(options["k"], depth), *steps]).astype(int))
        """The numbers of hits at which the curve is kept."""
        self.lone: set[str] = set()
        """The classes of queries that no other patient could answer."""

    def run(self, sample: Sample, side: int, size: str, *, against_scan: bool) -> Outcome | None:
        """The query's scores, unless no hit could be right."""
        chances = self.truth.chances(sample.slide, sample.label, side, sample.tiles)
        if not chances.any():
            self.lone.add(sample.label)
            return None
        hits = self._search(sample.region)
        scan = hits
        if hits.route != "scan" and (against_scan or len(hits) < self.options["k"]):
            scan = self._search(sample.region, proposals="scan")
        if not scan:
            return None
        recall = None
        if against_scan:
            index = hits if hits.route == "index" else self._search(sample.region, proposals="index")
            recall = metrics.index_recall((hit.distance for hit in index), [hit.distance for hit in scan])
        depth = int(self.depths[-1])
        slides, classes = self._judge(self._search(sample.region, k=depth))
        curve = metrics.precision_recall(
            [sample.label in held for held in classes], slides, int(np.sum(chances > 0)), depth
        )
        top = self._judge(hits)[1]
        return Outcome(
            size=size,
            label=sample.label,
            region=sample.region,
            route=hits.route,
            right=[sample.label in held for held in top],
            possible=max(len(scan), len(hits)),
            vote=metrics.vote(held[0] for held in top),
            chance=float(chances.mean()),
            index_recall=recall,
            curve=curve[:, self.depths - 1],
        )

    def _search(self, region: Region, **changes: Unpack[SearchOptions]) -> Hits:
        options: SearchOptions = {**self.options, **changes}
        return self.archive.search(region, **options)

    def _judge(self, hits: Hits) -> tuple[list[int], list[list[str]]]:
        """Each hit's slide, and the classes for which it is right."""
        numbers = self.truth.numbers
        known = [(numbers[hit.slide_id], hit) for hit in hits if hit.slide_id in numbers]
        classes = [self.truth.classes(slide, hit.x, hit.y, hit.width, hit.height) for slide, hit in known]
        return [slide for slide, _ in known], classes
