"""The running top k."""

import math
import threading
from collections.abc import Iterable

import numpy as np

from wsidask.search.request import HIT, Found

type Row = tuple[float, ...]
"""A hit as the fields of `HIT`, whose order is the order of preference."""
type Limit = tuple[float, int]
"""A priority and a slide number: a window behind them cannot be a hit."""

NO_LIMIT: Limit = math.inf, 0


class Top:
    """The best hits so far, and a count of the windows proposed. Threads may share it."""

    def __init__(self, k: int, limit: Limit = NO_LIMIT) -> None:
        self.k, self.limit = k, limit
        self.rows: list[Row] = []
        self.proposals = 0
        self._lock = threading.Lock()

    @property
    def is_full(self) -> bool:
        return len(self.rows) == self.k

    def add(self, rows: Iterable[Row], proposals: int) -> None:
        with self._lock:
            self.proposals += proposals
            self.rows += rows
            self.rows.sort()
            del self.rows[self.k :]
            if self.is_full:
                self.limit = min(self.limit, (self.rows[-1][0], int(self.rows[-1][1])))

    def found(self, k: int, exact: bool, route: str) -> Found:
        return Found(np.array(self.rows[:k], HIT), self.proposals, exact, route)
