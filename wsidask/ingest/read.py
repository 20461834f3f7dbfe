"""What a decoder process does with one scene of a file: it yields facts about it, then tiles."""

from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from wsidask.catalogue.content import tiles_name
from wsidask.errors import SlideSetupError
from wsidask.ingest.fingerprints import TilesHash, file_facts
from wsidask.recipe import Recipe
from wsidask.slides import Slide, SlideFile, Tiling, open_slide
from wsidask.slides.tiling import Masks
from wsidask.storage import StorageOptions

_CROPS_A_STEP = 64

type Facts = dict[str, Any]
"""Fields of a slide's catalogue entry."""


class Resolution(NamedTuple):
    """What the user says of a slide's µm/px."""

    override: float | None = None
    fallback: float | None = None

    @classmethod
    def of(cls, metadata: Mapping[str, Any], fallback: float | None) -> Resolution:
        return cls(metadata.get("mpp"), fallback)

    def given(self, stated: float | None) -> float | None:
        return self.override or stated or self.fallback


class Cut(NamedTuple):
    """How to cut a slide at one scale."""

    scale: int
    recipe: Recipe
    input_px: int
    fewest_crops: int = 0
    most_crops: int = 0
    tiles_a_crop: int = 1


class Grid(NamedTuple):
    """A slide's cells at one scale. Its `Tiles` follow it."""

    scale: int
    shape: tuple[int, int] = (0, 0)
    tissue_tiles: int = 0
    refusal: str = ""
    """Why the slide cannot have this scale, if it cannot."""


class Tiles(NamedTuple):
    scale: int
    cells: NDArray[np.int64] | None
    """Their flat places in the grid. Random crops have none."""
    values: NDArray[Any]
    """Pixels, or a row of features each if they come encoded."""


@dataclass(frozen=True, slots=True)
class Reading:
    file: SlideFile
    resolution: Resolution
    options: StorageOptions | None = field(repr=False)
    scene: int = 0

    def facts(self) -> Iterator[Facts]:
        with self._open() as slide:
            yield self._facts(slide)

    def tiles(self, cuts: list[Cut]) -> Iterator[Facts | Grid | Tiles]:
        """Every tissue tile at every scale, from one opening of the file."""
        with (yield from self._identified()) as slide:
            yield (facts := self._facts(slide))
            for cut, tiling in _tried(slide, cuts, facts["mpp"]):
                if isinstance(tiling, SlideSetupError):
                    yield Grid(cut.scale, refusal=str(tiling))
                    continue
                yield {} if cut.scale else {"cell_px": cut.recipe.cell_px(facts["mpp"])}
                yield Grid(cut.scale, tiling.shape, int(tiling.tissue.sum()))
                yield from (Tiles(cut.scale, *batch) for batch in tiling.batches())

    def headers(self, cuts: list[Cut]) -> Iterator[Facts]:
        """What can be said with no pixel read, as far as it gets. Tiles and bytes are of all the scales."""
        with self._open() as slide:
            yield (facts := self._facts(slide)) | {"format": slide.format}
            estimates = [tiling.estimate() for _, tiling in _tilings(slide, cuts, facts["mpp"])]
            yield {"tiles": sum(e.tiles for e in estimates), "bytes": sum(e.bytes for e in estimates)}

    def crops(self, cuts: list[Cut]) -> Iterator[Facts | Tiles]:
        """Random crops of tissue: within each cut's limits, in proportion to the slide's tissue tiles.

        The seed is the slide's own, wherever its file lies.
        """
        with self._open() as slide:
            yield (facts := self._facts(slide))
            for cut, tiling in _tilings(slide, cuts, facts["mpp"]):
                count = min(
                    max(int(tiling.tissue.sum()) // cut.tiles_a_crop, cut.fewest_crops), cut.most_crops
                )
                crops = tiling.sample(count, xxhash.xxh32_intdigest(tiling.tissue.tobytes()))
                for start in range(0, len(crops), _CROPS_A_STEP):
                    yield Tiles(cut.scale, None, crops[start : start + _CROPS_A_STEP])

    def _identified(self) -> Generator[Facts, None, Slide]:
        """Yields what identifies the file, even if it will not open. A remote one is opened meanwhile."""
        if "://" not in self.file.url:
            yield file_facts(self.file, self.options)
            return self._open()
        with ThreadPoolExecutor(1) as pool:
            opening = pool.submit(self._open)
            yield file_facts(self.file, self.options)
        return opening.result()

    def _open(self) -> Slide:
        return open_slide(self.file, self.options, self.scene)

    def _facts(self, slide: Slide) -> Facts:
        return {
            "scenes": slide.scenes,
            "width_px": slide.width_px,
            "height_px": slide.height_px,
            "origin_px": slide.origin_px,
            "stated_mpp": slide.mpp,
            "mpp": self.resolution.given(slide.mpp),
        }


def hashed_tiles(cuts: list[Cut], reading: Reading) -> Iterator[Facts | Grid | Tiles]:
    """As `reading.tiles`, and then the hashes again, now with one of the first scale's tiles."""
    facts: Facts = {}
    content, first = TilesHash(), None
    for step in reading.tiles(cuts):
        if isinstance(step, dict):
            facts |= step
        elif isinstance(step, Tiles) and step.cells is not None and first in (None, step.scale):
            first = step.scale
            content.add(step.cells, step.values)
        yield step
    if first is not None:
        yield {"hashes": facts["hashes"] | {tiles_name(reading.scene, facts["mpp"]): content.hexdigest()}}


def _tried(
    slide: Slide, cuts: list[Cut], mpp: float | None
) -> Iterator[tuple[Cut, Tiling | SlideSetupError]]:
    masks: Masks = {}
    for cut in cuts:
        try:
            yield cut, Tiling(slide, cut.recipe, mpp, cut.input_px, masks=masks)
        except SlideSetupError as refusal:
            yield cut, refusal


def _tilings(slide: Slide, cuts: list[Cut], mpp: float | None) -> list[tuple[Cut, Tiling]]:
    """Those of the cuts that the slide can have. It is an error if it can have none."""
    tried = list(_tried(slide, cuts, mpp))
    if possible := [(cut, tiling) for cut, tiling in tried if isinstance(tiling, Tiling)]:
        return possible
    raise SlideSetupError(str(max(tried, key=lambda pair: pair[0].recipe.tile_mpp)[1]))
