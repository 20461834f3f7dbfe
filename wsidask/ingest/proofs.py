"""Confirming a file by decoding it as indexing would, where no hash of its bytes was recorded."""

import os
from collections.abc import Callable
from functools import cached_property
from threading import Semaphore

import numpy as np

from wsidask.catalogue.content import tiles_name
from wsidask.catalogue.entry import Entry
from wsidask.ingest.encode import Cells, Models, read_cells
from wsidask.ingest.jobs import decoded
from wsidask.ingest.read import Facts, Reading, Resolution
from wsidask.slides import SlideFile
from wsidask.store.snapshot import Snapshot
from wsidask.store.writer import Writer

_MOST_BITS_APART = 4
"""The same tile's codes, from different releases or processors. Neighbouring tiles differ by 11 or more."""


class Proofs:
    """The `examiner.Decoding` of one store."""

    def __init__(self, writer: Writer, reading: Callable[[SlideFile, Resolution, int], Reading]) -> None:
        self._writer, self._reading = writer, reading
        self._cores = Semaphore(os.process_cpu_count() or 1)

    def tiles_hash(self, file: SlideFile, scene: int, mpp: float | None) -> str:
        facts, _ = self._read(file, scene, mpp)
        return str(facts["hashes"].get(tiles_name(scene, facts["mpp"]), "no tissue"))

    def gives_codes(self, file: SlideFile, entry: Entry) -> bool:
        """Whether most of a stored slide's tiles are found again, and each with its code."""
        stored, (_, by_scale) = self._snapshot.matrix(entry), self._read(file, entry.scene, entry.mpp)
        _, tissue, codes = by_scale[0]
        if tissue.shape != stored.shape:
            return False
        apart = np.bitwise_count(stored.codes[tissue] ^ codes)[stored.tissue[tissue]]
        return 2 * len(apart) > stored.tiles and bool(apart.max() <= _MOST_BITS_APART)

    def header(self, file: SlideFile) -> tuple[int, int, int, float | None]:
        facts: Facts = {}
        with self._cores:
            list(decoded(self._reading(file, Resolution(), 0).facts, facts))
        return facts["scenes"], facts["width_px"], facts["height_px"], facts["stated_mpp"]

    def _read(self, file: SlideFile, scene: int, mpp: float | None) -> tuple[Facts, dict[int, Cells]]:
        facts: Facts = {}
        with self._cores:
            return facts, read_cells(self._reading(file, Resolution(mpp), scene), facts, self._models, ())

    @cached_property
    def _snapshot(self) -> Snapshot:
        return self._writer.snapshot()

    @cached_property
    def _models(self) -> Models:
        return {scale: self._snapshot.at(scale).model for scale in range(len(self._snapshot.manifest.fits))}
