"""A file of features, read in place of a slide's pixels."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from wsidask.errors import SlideSetupError
from wsidask.ingest.feature_kinds import FeatureKind
from wsidask.ingest.feature_layouts import FeatureFile, open_feature_file
from wsidask.ingest.fingerprints import file_facts
from wsidask.ingest.read import Cut, Facts, Grid, Reading, Tiles

_ROWS_A_STEP = 1024


@dataclass(frozen=True)
class Importing(Reading):
    kind: FeatureKind = FeatureKind()  # noqa: RUF009
    """What the store holds."""

    def facts(self) -> Iterator[Facts]:
        yield {"scenes": 1}

    def tiles(self, cuts: list[Cut]) -> Iterator[Facts | Grid | Tiles]:
        yield file_facts(self.file, self.options) | {"scenes": 1}
        mpp = self.resolution.given(None)
        with self._open_checked() as file:
            side = file.side or cuts[0].recipe.tile_px
            shape, cells, patches = file.placement(side)
            features = file.features(patches)
        # Until the slide's resolution is known, it counts as a picture whose pixels are microns.
        in_microns = file.in_microns and not mpp
        cell_px = side / mpp if file.in_microns and mpp else side
        width_px, height_px = (
            math.ceil(max(*pair)) for pair in zip(file.size, np.flip(shape) * cell_px, strict=True)
        )
        yield {"width_px": width_px, "height_px": height_px, "cell_px": cell_px}
        yield {"mpp": 1.0 if in_microns else mpp, "in_microns": in_microns}
        yield Grid(0, shape, len(cells))
        for start in range(0, len(cells), _ROWS_A_STEP):
            yield Tiles(0, cells[start : start + _ROWS_A_STEP], features[start : start + _ROWS_A_STEP])

    def crops(self, cuts: list[Cut]) -> Iterator[Facts | Tiles]:
        with self._open_checked() as file:
            features = file.features(
                np.random.default_rng(file.count).permutation(file.count)[: cuts[0].most_crops]
            )
        if len(features):
            yield Tiles(0, None, features)

    @contextmanager
    def _open_checked(self) -> Iterator[FeatureFile]:
        """A file that contradicts the store is tried again by each run, whose options may differ."""
        with open_feature_file(self.file.address, self.options, whole=True) as file:
            reason = file.kind.contradiction(self.kind)
            mpp = 1.0 if file.in_microns else self.resolution.given(None)
            if not reason and mpp and not file.kind.patch_mpp and (side := file.side):
                reason = self.kind.contradiction_of_side(side * mpp)
            if reason and file.count:
                raise SlideSetupError(reason)
            yield file
