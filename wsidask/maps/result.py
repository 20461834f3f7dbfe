"""A similarity map, as an array, as a picture and as regions for QuPath."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from wsidask.errors import InputError, WsidaskError
from wsidask.lazy_types import Figure, Slide
from wsidask.progress import log

_THUMBNAIL_PX = 1024
_OUTLINE_COLOUR = "#00e5ff"


@dataclass(frozen=True, eq=False, kw_only=True)
class SimilarityMap:
    """How like a query or a concept each tile of one slide is."""

    similarity: NDArray[np.float32] = field(repr=False)
    """From 0 to 1 for each cell of the slide's grid; NaN on glass and on damaged tiles."""
    query_cells: NDArray[np.bool_] = field(repr=False)
    """The cells that made the query. There are none if it comes from another file."""
    taken: NDArray[np.bool_] | None = field(default=None, repr=False)
    """For a concept: the tiles that it takes, which are those that `measure` counts."""
    cell_px: float
    """The side of a cell in level-0 pixels."""
    width_px: int
    height_px: int
    origin_px: tuple[int, int] = (0, 0)
    """Where the scanned area begins, from which QuPath counts."""
    name: str
    method: str
    """What was compared, or the concept's name."""
    notes: tuple[str, ...] = ()
    open_slide: Callable[[], Slide] = field(repr=False)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.similarity, dtype, copy=copy)

    def to_geojson(self, above: float | None = None) -> dict[str, Any]:
        """Regions that QuPath imports: the tiles that a concept takes, or those above a similarity."""
        import shapely
        from shapely.affinity import affine_transform

        from wsidask.reports.geojson import class_name

        cells = self.taken if above is None else self.similarity > above
        if cells is None:
            raise InputError("a map of a query has no regions of its own; give the similarity to exceed")
        rows, edges = np.nonzero(np.diff(np.pad(cells, ((0, 0), (1, 1))), axis=1))
        runs = shapely.box(edges[::2], rows[::2], edges[1::2], rows[::2] + 1)
        parts = shapely.get_parts(shapely.union_all(runs).simplify(0))
        placing = self.cell_px, 0, 0, self.cell_px, -self.origin_px[0], -self.origin_px[1]
        kind = class_name(self.method) if self.taken is not None else "similar"
        features = [
            {
                "type": "Feature",
                "geometry": json.loads(shapely.to_geojson(affine_transform(part, placing))),
                "properties": {
                    "objectType": "annotation",
                    "classification": {"name": kind},
                    "measurements": {"tiles": round(part.area)},
                },
            }
            for part in sorted(parts, key=lambda part: -part.area)
        ]
        return {"type": "FeatureCollection", "features": features}

    def figure(self) -> Figure:
        """The slide's thumbnail, and beside it the map over the same in grey.

        Both outline the query, or the tiles that a concept takes.
        """
        from matplotlib.collections import LineCollection
        from matplotlib.figure import Figure

        thumbnail, aspect = self._thumbnail(), float(np.clip(self.height_px / self.width_px, 0.15, 1.6))
        stacked = aspect < 0.5
        figure = Figure((12, 20 * aspect + 1.5) if stacked else (14, 6 * aspect + 1), layout="compressed")
        plain, over = figure.subplots(*((2, 1) if stacked else (1, 2)), sharex=True, sharey=True)
        slide = (0, self.width_px, self.height_px, 0)
        plain.imshow(thumbnail, extent=slide)
        over.imshow(thumbnail.mean(2), extent=slide, cmap="gray", vmin=0, vmax=255)

        # The query's own cells, and those at the tissue's edge, would otherwise take up most of the colours.
        others = self.similarity[~self.query_cells & np.isfinite(self.similarity)]
        stretched = self.taken is None and others.size and np.ptp(others)
        low, high = np.percentile(others, [10, 100]) if stretched else (0, 1)
        bottom, right = np.multiply(self.similarity.shape, self.cell_px)
        shown = over.imshow(
            self.similarity,
            extent=(0, right, bottom, 0),
            cmap="inferno",
            vmin=low,
            vmax=high,
            alpha=0.65,
            interpolation="nearest",
        )
        label = f"similarity ({self.method})" if self.taken is None else "score"
        figure.colorbar(shown, ax=[plain, over], extend="both" if stretched else "neither", label=label)
        outlined = self.query_cells if self.taken is None else self.taken
        edges = [edge * self.cell_px for edge in outline(outlined)]
        for axes in plain, over:
            for colour, width in ("black", 3.5), (_OUTLINE_COLOUR, 1.5):
                axes.add_collection(LineCollection(edges, color=colour, lw=width, capstyle="projecting"))
            axes.set(xlim=slide[:2], ylim=slide[2:], xlabel="level-0 pixels")
        for axes, text in (plain, self.name), (over, self._title()):
            title = "".join(character if character.isprintable() else " " for character in text)
            axes.set_title(title[-70:], parse_math=False, usetex=False)
        return figure

    def _title(self) -> str:
        if self.taken is not None:
            return f"{self.method}: {self.taken.sum() / np.isfinite(self.similarity).sum():.0%} of the tissue"
        return "Similarity to the outlined query" if self.query_cells.any() else "Similarity to the query"

    def _thumbnail(self) -> NDArray[np.uint8]:
        try:
            with self.open_slide() as slide:
                return slide.thumbnail(_THUMBNAIL_PX)
        except WsidaskError as error:
            log.warning("the map is drawn without a thumbnail: %s", error)
            return np.full((1, 1, 3), 255, np.uint8)


def outline(cells: NDArray[np.bool_]) -> NDArray[np.int64]:
    """The edges between marked cells and the others, each as two points x, y, in cells."""
    padded = np.pad(cells, 1)
    upright = np.argwhere(padded[1:-1, 1:] != padded[1:-1, :-1])[:, None, ::-1] + np.array([[0, 0], [0, 1]])
    level = np.argwhere(padded[1:, 1:-1] != padded[:-1, 1:-1])[:, None, ::-1] + np.array([[0, 0], [1, 0]])
    return np.concatenate([upright, level])
