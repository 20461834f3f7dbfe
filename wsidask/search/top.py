"""The running top k, and how the results of several searches become one."""

import math
import threading
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from wsidask.search.request import HIT, Found, Hits, Request

Patients = NDArray[np.int32]


def merge(founds: Iterable[Found], request: Request, patients: Patients) -> Found:
    """What one search over all of the parts behind these results would have found."""
    founds = list(founds)
    hits = _select(np.concatenate([np.empty(0, HIT), *(found.hits for found in founds)]), request, patients)
    order = np.lexsort([hits[name] for name in ("column", "row", "slide", "distance")])
    return Found(hits[order], sum(found.proposals for found in founds))


def _select(hits: Hits, request: Request, patients: Patients) -> Hits:
    """The first k by priority, within the cap on each patient."""
    order = np.lexsort([hits[name] for name in ("column", "row", "distance", "slide", "priority")])
    if request.per_patient is not None:
        owners = patients[hits["slide"][order]]
        grouped = np.argsort(owners, kind="stable")
        earlier = np.empty(len(order), np.int64)
        earlier[grouped] = np.arange(len(order)) - np.searchsorted(owners[grouped], owners[grouped])
        order = order[(earlier < request.per_patient) | (owners < 0)]
    return hits[order[: request.k]]


class Top:
    """The best hits so far. Threads may share it."""

    def __init__(self, request: Request, patients: Patients) -> None:
        self._request, self._patients = request, patients
        self._hits = np.empty(0, HIT)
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

    def add(self, windows: NDArray[np.float64], priorities: NDArray[np.float64], again: bool = False) -> None:
        """Offer rows of slide, row, column, rows, columns and distance; `again` if some are not new."""
        hits = np.empty(len(windows), HIT)
        hits.view(np.int64).reshape(len(hits), HIT.itemsize // 8)[:, :5] = windows[:, :5]
        hits["distance"], hits["priority"] = windows[:, 5], priorities
        with self._lock:
            earlier = self._hits[~np.isin(self._hits["slide"], hits["slide"])] if again else self._hits
            # As bytes, because joining structured arrays is slow.
            joined = np.concatenate([earlier.view(np.uint8), hits.view(np.uint8)]).view(HIT)
            self._hits = _select(joined, self._request, self._patients)
            if self.is_full:
                self.limit = float(self._hits["priority"][-1]), int(self._hits["slide"][-1])

    def found(self) -> Found:
        return merge([Found(self._hits, self._proposals)], self._request, self._patients)
