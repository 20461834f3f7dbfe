"""What a decoder process does with one slide: it yields facts about it, then batches of tiles."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import xxhash

from wsidask.recipe import Recipe
from wsidask.slides import SlideFile, Tiling, digest, open_slide
from wsidask.storage import StorageOptions


class Resolution(NamedTuple):
    """What the user says of a slide's µm/px."""

    override: float | None = None
    fallback: float | None = None

    @classmethod
    def of(cls, metadata: Mapping[str, Any], fallback: float | None) -> Resolution:
        return cls(metadata.get("mpp"), fallback)

    def given(self, stated: float | None) -> float | None:
        return self.override or stated or self.fallback


class Grid(NamedTuple):
    rows: int
    columns: int
    tissue_tiles: int
    cell_px: float


@dataclass(frozen=True)
class Reading:
    file: SlideFile
    resolution: Resolution
    options: StorageOptions | None = field(repr=False)

    def tiles(self, recipe: Recipe, input_px: int) -> Iterator[object]:
        """Fields of the slide's catalogue entry, then its `Grid`, then pairs of cells and tiles."""
        yield {"digest": digest(self.file, self.options)}
        with open_slide(self.file, self.options) as slide:
            mpp = self.resolution.given(slide.mpp)
            yield {
                "width_px": slide.width_px,
                "height_px": slide.height_px,
                "origin_px": slide.origin_px,
                "stated_mpp": slide.mpp,
                "reason": f"only the largest of its {slide.other_scans + 1} scans was read"
                if slide.other_scans
                else "",
                "mpp": mpp,
            }
            tiling = Tiling(slide, recipe, mpp, input_px)
            assert mpp
            yield Grid(*tiling.shape, int(tiling.tissue.sum()), recipe.cell_px(mpp))
            yield from tiling.batches()

    def headers(self, recipe: Recipe, input_px: int) -> Iterator[object]:
        """What can be said with no pixel read, as far as it gets."""
        with open_slide(self.file, self.options) as slide:
            mpp = self.resolution.given(slide.mpp)
            yield {
                "format": slide.format,
                "width_px": slide.width_px,
                "height_px": slide.height_px,
                "mpp": mpp,
            }
            yield Tiling(slide, recipe, mpp, input_px).estimate()._asdict()

    def crops(self, recipe: Recipe, input_px: int, least: int, most: int) -> Iterator[object]:
        """Batches of random crops of tissue: within the limits, as many as the slide has tissue tiles.

        The seed is the slide's own, wherever its file lies.
        """
        with open_slide(self.file, self.options) as slide:
            tiling = Tiling(slide, recipe, self.resolution.given(slide.mpp), input_px)
            seed = xxhash.xxh32_intdigest(tiling.tissue.tobytes())
            crops = tiling.sample(min(max(int(tiling.tissue.sum()), least), most), seed)
        for start in range(0, len(crops), 64):
            yield crops[start : start + 64]
