"""Work that is done ahead, so that no user's search waits for it."""

from contextlib import suppress
from itertools import combinations_with_replacement
from threading import Event, Thread

import numpy as np

from wsidask.archive.archive import Archive
from wsidask.errors import WsidaskError
from wsidask.matrix import CodeMatrix

QUIET_S = 10
"""How long a version must have stood. While a run is committing, the work would be thrown away."""
USUAL_SHAPES = sorted(combinations_with_replacement(range(1, 9), 2), key=lambda s: s[1] / s[0])
"""Rows and columns of the rectangles that users draw most, the squarest first."""


class Warmer:
    """A version's first search of each size calibrates strength, by many searches. This is that first."""

    def __init__(self, archive: Archive) -> None:
        self._archive, self._closed = archive, Event()
        if archive.source.snapshot.tiles.any():
            archive.load()
            self._search((2, 2))
        self._thread = Thread(target=self._run, name="wsidask-warmer", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _run(self) -> None:
        version, left = self._archive.version, list(USUAL_SHAPES)
        pause_s = QUIET_S
        while not self._closed.wait(pause_s):
            pause_s = QUIET_S
            with suppress(WsidaskError):  # A user's own search will meet the fault, and report it.
                if self._archive.version != version:
                    version, left = self._archive.version, list(USUAL_SHAPES)
                elif left:
                    self._search(left.pop(0))
                    pause_s = 0

    def _search(self, shape: tuple[int, ...]) -> None:
        self._archive.search(CodeMatrix(np.zeros(shape, np.uint64)), k=1)
