"""The running top k, and how the results of several searches become one."""

import math
import threading
from collections import Counter
from collections.abc import Collection, Iterable

import numpy as np
from numpy.typing import NDArray

from wsidask.search.request import HIT, Found, Request

type Patients = NDArray[np.int32]
# The fields of HIT, whose order is the order of preference.
type Hit = tuple[float, ...]


def merge(founds: Iterable[Found], request: Request, patients: Patients) -> Found:
    """What one search over all of the parts behind these results would have found."""
    top = Top(request, patients)
    for found in founds:
        top.add(found.hits.tolist())
        top.count(found.proposals)
    return top.found()


def hits_of(windows: NDArray[np.float64], floor: float = 0.0, penalty: float = 0.0) -> list[Hit]:
    """Hits from rows of the fields of HIT."""
    return [(max(priority + penalty, floor), *rest, 0.0) for priority, *rest in windows.tolist()]


class Top:
    """The best hits so far. Threads may share it."""

    def __init__(self, request: Request, patients: Patients) -> None:
        self._request, self._patients = request, patients
        self._hits: list[Hit] = []
        self._proposals = 0
        self._lock = threading.Lock()
        # The priority and slide of the k-th hit: nothing behind them can be one.
        self.limit = math.inf, 0

    @property
    def is_full(self) -> bool:
        return len(self._hits) == self._request.k

    def count(self, proposals: int) -> None:
        with self._lock:
            self._proposals += proposals

    def add(self, hits: list[Hit], replaced: Collection[int] = ()) -> None:
        """Offer hits, in place of any earlier ones on the `replaced` slides."""
        with self._lock:
            earlier = [hit for hit in self._hits if hit[1] not in replaced] if replaced else self._hits
            self._hits = self._within_cap(sorted(earlier + hits))[: self._request.k]
            if self.is_full:
                self.limit = self._hits[-1][0], int(self._hits[-1][1])

    def fills(self, slides: NDArray[np.int32]) -> int:
        """How many of these slides, in order and at one hit each, it takes to have k hits."""
        if self._request.per_patient is None:
            return self._request.k
        kept = self._within_cap(list(enumerate(slides.tolist())))
        return int(kept[: self._request.k][-1][0]) + 1

    def _within_cap(self, hits: list[Hit]) -> list[Hit]:
        if self._request.per_patient is None:
            return hits
        kept, counts = [], Counter[int]()
        for hit in hits:
            patient = self._patients.item(int(hit[1]))
            counts[patient] += 1
            if patient < 0 or counts[patient] <= self._request.per_patient:
                kept.append(hit)
        return kept

    def found(self) -> Found:
        exact = self._request.route == "scan"
        return Found(
            np.array(sorted(self._hits, key=lambda hit: (hit[2], hit[1:])), HIT), self._proposals, exact
        )
