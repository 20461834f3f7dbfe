"""A similarity map, as an array and as a picture."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from wsidask.errors import WsidaskError
from wsidask.progress import log

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from wsidask.slides import Slide

_THUMBNAIL_PX = 1024
_QUERY_COLOUR = "#00e5ff"


@dataclass(frozen=True, eq=False, kw_only=True)
class SimilarityMap:
    similarity: NDArray[np.float32] = field(repr=False)
    """From 0 to 1 for each cell of the slide's grid; NaN on glass and on damaged tiles."""
    query_cells: NDArray[np.bool_] = field(repr=False)
    """The cells that made the query. There are none if it comes from another file."""
    cell_px: float
    """The side of a cell in level-0 pixels."""
    width_px: int
    height_px: int
    name: str
    method: str
    notes: tuple[str, ...] = ()
    open_slide: Callable[[], Slide] = field(repr=False)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.similarity, dtype, copy=copy)

    def figure(self) -> Figure:
        """The slide's thumbnail, and beside it the map over the same in grey. Both outline the query."""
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
        low, high = np.percentile(others, [10, 100]) if others.size and np.ptp(others) else (0, 1)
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
        figure.colorbar(shown, ax=[plain, over], extend="both", label=f"similarity ({self.method})")
        edges = [edge * self.cell_px for edge in outline(self.query_cells)]
        for axes in plain, over:
            for colour, width in ("black", 3.5), (_QUERY_COLOUR, 1.5):
                axes.add_collection(LineCollection(edges, color=colour, lw=width, capstyle="projecting"))
            axes.set(xlim=slide[:2], ylim=slide[2:], xlabel="level-0 pixels")
        title = "".join(character if character.isprintable() else " " for character in self.name)
        plain.set_title(title[-70:], parse_math=False, usetex=False)
        over.set_title("Similarity to the outlined query" if edges else "Similarity to the query")
        return figure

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
